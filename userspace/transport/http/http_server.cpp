#include <fmt/format.h>
#include <linux/sockios.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <list>
#include <mutex>
#include <utility>

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/stream.hpp>

#include "base/text.hpp"
#include "net/acceptor.hpp"
#include "transport/http/append.hpp"
#include "transport/http/http.hpp"
#include "transport/http/request_reader.hpp"
#include "transport/http/tls_context.hpp"

namespace headgate {
namespace {

namespace asio = boost::asio;
using AsioError = boost::system::error_code;
using Socket =
    asio::basic_stream_socket<asio::generic::stream_protocol, asio::io_context::executor_type>;

// Timeouts are counted in sweeps of a worker's connections. That costs a request no timer and no
// look at the clock, and time stands still while a handler blocks the loop.
constexpr std::int64_t kTransferSweeps = 10;
constexpr std::int64_t kLingerSweeps = 2;
constexpr std::size_t kBytesThatRenewTimeout = 64 * 1024;
constexpr std::size_t kKeptOutputBytes = 16 * 1024;
// Connections over the limit are told so. Beyond this many of them, they are only closed.
constexpr std::size_t kMaxConnectionsBeingRefused = 256;
// Enough for each step's code to stay in the CPU's caches, and too few to delay an answer much.
constexpr std::size_t kAnswersPerTurn = 16;
constexpr std::size_t kTurnsBeforeAsking = 8;  // at most

class Connection;

// The connections of one server on one loop. Those that are ready go through each step together:
// deciding, sending, and asking for more. Taking one through all three would have the kernel's
// network code and ours evict each other from the caches for every request.
struct ConnectionGroup {
  ConnectionGroup(HttpWorker its_worker, const HttpOptions& its_options);
  void adopt(FileDescriptor socket, const TlsContext& tls, bool over_limit);
  void sweep();
  void enqueue(std::deque<Connection*>& queue, Connection& connection);
  void take_turn();

  HttpWorker worker;
  const HttpOptions& options;
  Micros sweep_interval;
  std::int64_t idle_sweeps;
  std::int64_t sweeps = 0;
  std::list<Connection> connections;
  std::deque<Connection*> received;  // have bytes to look at
  std::deque<Connection*> answered;  // have a response to send
  std::deque<Connection*> sent;      // have sent all of one
  std::size_t turns = 0;
  bool turn_is_due = false;
  std::atomic<std::size_t> load = 0;  // includes connections on their way from the acceptor
};

// At every moment a connection waits for exactly one thing: a read, a write, its handler, a
// delay or its turn. So it can destroy itself whenever that wait ends, and needs no reference
// count.
class Connection final : public HttpExchange {
 public:
  Connection(ConnectionGroup& group, Socket socket)
      : group_(group), socket_(std::move(socket)), reader_(group.options) {}

  void start(std::list<Connection>::iterator place, const TlsContext& tls, bool over_limit) {
    place_ = place;
    if (!tls) return greet(over_limit);
    enter(Phase::kHandshake, kTransferSweeps);
    tls_ = std::make_unique<asio::ssl::stream<Socket&>>(socket_, *tls);
    // The context is kept until the handshake ends, though a reload may replace it.
    tls_->async_handshake(asio::ssl::stream_base::server, [this, tls, over_limit](AsioError error) {
      error ? destroy() : greet(over_limit);
    });
  }

  std::string take_body() override {
    request.body = {};
    return reader_.take_body();
  }

  int socket() override { return socket_.native_handle(); }

  void finish(Micros delay) override {
    if (delay > Micros::zero()) {
      group_.worker.loop->after(delay, [this] { finish(Micros::zero()); });
    } else {
      phase_ = Phase::kAnswered;
      group_.enqueue(group_.answered, *this);
    }
  }

  // Hands the next request to the handler, or waits for one.
  void serve() {
    using Progress = RequestReader::Progress;
    Progress progress{};
    try {
      progress = reader_.read(request);
    } catch (const HttpError& unreadable) {
      response.fields = unreadable.fields;
      return refuse(unreadable.status, unreadable.code, unreadable.what());
    }
    switch (progress) {
      case Progress::kIdle:
        if (phase_ != Phase::kIdle) enter(Phase::kIdle, group_.idle_sweeps);
        return receive();
      case Progress::kPartial:
        if (phase_ != Phase::kReceiving || bytes_in_phase_ >= kBytesThatRenewTimeout) {
          enter(Phase::kReceiving, kTransferSweeps);
        }
        // The timeout finds no read to cancel when one has just ended.
        return timed_out_ ? refuse_as_late() : receive();
      case Progress::kExpectContinue:
        output_ = "HTTP/1.1 100 Continue\r\n\r\n";
        if_undelivered = nullptr;
        return send_from(0);
      case Progress::kLast:
      case Progress::kComplete:
        closing_ = progress == Progress::kLast;
        return call_handler();
    }
  }

  void send_response() {
    compose_response();
    // Nearly always the socket takes a small answer at once, which saves a turn of the loop.
    if (tls_ || closing_ || output_.size() > kKeptOutputBytes) return send_from(0);
    const ssize_t sent =
        ::send(socket_.native_handle(), output_.data(), output_.size(), MSG_NOSIGNAL);
    if (std::cmp_equal(sent, output_.size())) return group_.enqueue(group_.sent, *this);
    send_from(static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
  }

  void expire_if_late() {
    const bool waits_for_us = phase_ == Phase::kAwaitingAnswer || phase_ == Phase::kAnswered;
    if (waits_for_us || group_.sweeps <= deadline_) return;
    AsioError ignored;
    if (phase_ == Phase::kReceiving && !timed_out_) {
      timed_out_ = true;
      std::ignore = socket_.cancel(ignored);
    } else {
      std::ignore = socket_.close(ignored);
    }
  }

 private:
  enum class Phase : std::uint8_t {
    kHandshake,
    kIdle,
    kReceiving,
    kAwaitingAnswer,
    kAnswered,
    kSending,
    kLingering,
  };

  void enter(Phase phase, std::int64_t sweeps_allowed) {
    phase_ = phase;
    deadline_ = group_.sweeps + sweeps_allowed;
    bytes_in_phase_ = 0;
    timed_out_ = false;
  }

  void destroy() {
    group_.load.fetch_sub(1, std::memory_order_relaxed);
    group_.connections.erase(place_);
  }

  void greet(bool over_limit) {
    if (!over_limit) return serve();
    refuse(503, "too_many_connections",
           fmt::format("This listener is at its limit of {} connections.",
                       group_.options.max_connections));
  }

  void receive() {
    const auto space = reader_.space();
    const auto buffer = asio::buffer(space.data(), space.size());
    auto done = [this](AsioError error, std::size_t bytes) { on_received(error, bytes); };
    tls_ ? tls_->async_read_some(buffer, done) : socket_.async_read_some(buffer, done);
  }

  void on_received(AsioError error, std::size_t bytes) {
    if (!error) {
      reader_.received(bytes);
      bytes_in_phase_ += bytes;
      group_.enqueue(group_.received, *this);
    } else if (timed_out_) {
      refuse_as_late();
    } else if (error == asio::error::eof && phase_ == Phase::kReceiving) {
      refuse(400, "malformed_request", "The connection ended in the middle of the request.");
    } else {
      end_after_hang_up();
    }
  }

  // A client may have closed only its own direction, and still read. If it has closed both before
  // the response came, its kernel resets the connection and never acknowledges those bytes.
  void end_after_hang_up() {
    int unacknowledged_bytes = 0;
    if (if_undelivered) ::ioctl(socket(), SIOCOUTQ, &unacknowledged_bytes);
    if (unacknowledged_bytes == 0) return destroy();
    enter(Phase::kLingering, kLingerSweeps);
    ::shutdown(socket(), SHUT_WR);
    socket_.async_wait(Socket::wait_error, [this](AsioError) {
      int error = 0;
      socklen_t size = sizeof error;
      ::getsockopt(socket(), SOL_SOCKET, SO_ERROR, &error, &size);
      error != 0 ? end_undelivered() : destroy();
    });
  }

  void end_undelivered() {
    const std::function<void()> tell = std::move(if_undelivered);
    destroy();
    if (tell) tell();
  }

  void call_handler() {
    phase_ = Phase::kAwaitingAnswer;
    if_undelivered = nullptr;
    try {
      group_.worker.handle(*this);
    } catch (const std::exception& failure) {
      spdlog::error("cannot answer a request for {}: {}", quote(request.path),
                    printable(failure.what()));
      if (phase_ == Phase::kAnswered) return;
      response.clear();
      response.set_problem(500, "internal_error", "The request failed. The daemon's log says why.");
      finish(Micros::zero());
    }
  }

  void refuse(int status, std::string_view error, std::string_view detail) {
    closing_ = true;
    if_undelivered = nullptr;
    request.method = {};
    response.set_problem(status, error, detail);
    send_response();
  }

  void refuse_as_late() {
    refuse(408, "request_timeout",
           fmt::format("The request did not arrive within {}.",
                       format_span(group_.options.transfer_timeout)));
  }

  void compose_response() {
    output_.clear();
    append(output_, "HTTP/1.1 ", response.status, " ", status_title(response.status), "\r\n",
           response.fields);
    if (!response.content_type.empty()) {
      append(output_, "Content-Type: ", response.content_type, "\r\n");
    }
    if (response.status != 204) append(output_, "Content-Length: ", response.body.size(), "\r\n");
    if (closing_) {
      output_ += "Connection: close\r\n";
    } else if (reader_.is_http_1_0()) {
      output_ += "Connection: keep-alive\r\n";
    }
    output_ += "\r\n";
    if (response.status != 204 && request.method != "HEAD") output_ += response.body;
    response.clear();
    if (response.body.capacity() > kKeptOutputBytes) response.body.shrink_to_fit();
  }

  void send_from(std::size_t offset) {
    enter(Phase::kSending, kTransferSweeps);
    const auto buffer = asio::buffer(std::as_const(output_)) + offset;
    auto done = [this, offset](AsioError error, std::size_t bytes) {
      error ? end_undelivered() : on_sent(offset + bytes);
    };
    tls_ ? tls_->async_write_some(buffer, done) : socket_.async_write_some(buffer, done);
  }

  void on_sent(std::size_t offset) {
    if (offset < output_.size()) return send_from(offset);
    output_.clear();
    if (output_.capacity() > kKeptOutputBytes) output_.shrink_to_fit();
    if (!closing_) return serve();
    enter(Phase::kLingering, kLingerSweeps);
    AsioError ignored;
    std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
    output_.resize(kKeptOutputBytes);
    linger();
  }

  // Closing with bytes unread would reset the connection, and the client could lose the answer.
  void linger() {
    socket_.async_read_some(asio::buffer(output_), [this](AsioError error, std::size_t /*bytes*/) {
      error ? end_after_hang_up() : linger();
    });
  }

  ConnectionGroup& group_;
  std::list<Connection>::iterator place_;
  Socket socket_;
  std::unique_ptr<asio::ssl::stream<Socket&>> tls_;
  RequestReader reader_;
  std::string output_;
  std::int64_t deadline_ = 0;
  std::size_t bytes_in_phase_ = 0;
  Phase phase_ = Phase::kHandshake;
  bool timed_out_ = false;
  bool closing_ = false;
};

ConnectionGroup::ConnectionGroup(HttpWorker its_worker, const HttpOptions& its_options)
    : worker(std::move(its_worker)),
      options(its_options),
      sweep_interval(options.transfer_timeout / kTransferSweeps),
      idle_sweeps(options.idle_timeout / sweep_interval) {
  worker.loop->every(sweep_interval, [this] { sweep(); });
}

void ConnectionGroup::adopt(FileDescriptor socket, const TlsContext& tls, bool over_limit) {
  Socket stream(worker.loop->context());
  AsioError error;
  if (stream.assign({AF_UNSPEC, 0}, socket.get(), error)) {
    load.fetch_sub(1, std::memory_order_relaxed);
    return;
  }
  std::ignore = socket.release();
  connections.emplace_front(*this, std::move(stream)).start(connections.begin(), tls, over_limit);
}

void ConnectionGroup::enqueue(std::deque<Connection*>& queue, Connection& connection) {
  queue.push_back(&connection);
  if (!std::exchange(turn_is_due, true)) worker.loop->post([this] { take_turn(); });
}

void ConnectionGroup::take_turn() {
  const auto next = [](std::deque<Connection*>& queue) {
    Connection* first = queue.front();
    queue.pop_front();
    return first;
  };
  const auto end_turn = [this] {
    turn_is_due = !received.empty() || !answered.empty() || !sent.empty();
    if (turn_is_due) worker.loop->post([this] { take_turn(); });
  };
  try {
    // Requests that wait for Redis do not end the step, so that they share one call.
    while (!received.empty() && answered.size() < kAnswersPerTurn) next(received)->serve();
    for (auto left = kAnswersPerTurn; left > 0 && !answered.empty(); --left)
      next(answered)->send_response();
    // Asking comes last: by then a busy client has sent its next request, and the read finds it.
    if ((received.empty() && answered.empty()) || ++turns % kTurnsBeforeAsking == 0) {
      while (!sent.empty()) next(sent)->serve();
    }
  } catch (...) {
    end_turn();
    throw;
  }
  end_turn();
}

void ConnectionGroup::sweep() {
  ++sweeps;
  for (Connection& connection : connections) connection.expire_if_late();
}

}  // namespace

void validate_tls(const TlsIdentity& identity) { make_tls_context(identity); }

struct HttpServer::State {
  HttpOptions options;
  std::mutex tls_mutex;
  TlsContext tls;
  std::list<ConnectionGroup> groups;
  std::optional<Acceptor> acceptor;

  void hand_to_least_loaded(FileDescriptor socket) {
    std::size_t open = 0;
    ConnectionGroup* least = &groups.front();
    for (ConnectionGroup& group : groups) {
      open += group.load;
      if (group.load < least->load) least = &group;
    }
    if (open >= options.max_connections + kMaxConnectionsBeingRefused) return;
    const bool over_limit = open >= options.max_connections;
    least->load.fetch_add(1, std::memory_order_relaxed);
    const std::lock_guard lock(tls_mutex);
    asio::post(least->worker.loop->context(),
               [least, socket = std::move(socket), context = tls, over_limit]() mutable {
                 least->adopt(std::move(socket), context, over_limit);
               });
  }
};

HttpServer::HttpServer(FileDescriptor listener, std::vector<HttpWorker> workers,
                       const HttpOptions& options)
    : state_(std::make_unique<State>()) {
  state_->options = options;
  if (options.tls) set_tls(*options.tls);
  for (HttpWorker& worker : workers)
    state_->groups.emplace_back(std::move(worker), state_->options);
  state_->acceptor.emplace(*state_->groups.front().worker.loop, std::move(listener),
                           [state = state_.get()](FileDescriptor socket) {
                             state->hand_to_least_loaded(std::move(socket));
                           });
}

HttpServer::~HttpServer() = default;

void HttpServer::set_tls(const TlsIdentity& identity) {
  TlsContext context = make_tls_context(identity);
  const std::lock_guard lock(state_->tls_mutex);
  state_->tls = std::move(context);
}

}  // namespace headgate
