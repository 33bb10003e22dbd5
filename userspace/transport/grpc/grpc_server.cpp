#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <list>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/stream.hpp>

#include "net/acceptor.hpp"
#include "transport/grpc/grpc.hpp"
#include "transport/grpc/grpc_session.hpp"
#include "transport/http/tls_context.hpp"

namespace headgate {
namespace {

namespace asio = boost::asio;
using AsioError = boost::system::error_code;
using Socket =
    asio::basic_stream_socket<asio::generic::stream_protocol, asio::io_context::executor_type>;

constexpr std::size_t kMaxConnections = 10'000;
constexpr std::size_t kReadBytes = 16 * 1024;
constexpr int kLingerTicks = 2;
constexpr auto kLongestShutdown = std::chrono::seconds(5);

int choose_h2(SSL* /*connection*/, const unsigned char** chosen, unsigned char* chosen_size,
              const unsigned char* offered, unsigned offered_size, void* /*unused*/) {
  static constexpr std::array<unsigned char, 3> kOurs{2, 'h', '2'};
  const int outcome = SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size,
                                            kOurs.data(), kOurs.size(), offered, offered_size);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

class Connection;

// The connections of one server on one loop.
struct ConnectionGroup {
  explicit ConnectionGroup(GrpcWorker worker);
  void adopt(FileDescriptor socket, const TlsContext& tls);
  void shut_down();

  EventLoop& loop;
  GrpcThread thread;
  std::list<Connection> connections;
  bool shutting_down = false;
  std::atomic<std::size_t> load = 0;  // includes connections on their way from the acceptor
};

// Moves bytes between a socket and its session. Every wait ends in advance(), which destroys the
// connection once it is closed and nothing refers to it.
class Connection {
 public:
  Connection(ConnectionGroup& group, Socket socket)
      : group_(group), socket_(std::move(socket)), session_(group.thread, [this] { wake(); }) {}

  void start(std::list<Connection>::iterator place, const TlsContext& tls) {
    place_ = place;
    if (group_.shutting_down) session_.shut_down();
    if (!tls) return advance();
    tls_ = std::make_unique<asio::ssl::stream<Socket&>>(socket_, *tls);
    writing_ = true;
    // The context is kept until the handshake ends, though a reload may replace it.
    tls_->async_handshake(asio::ssl::stream_base::server,
                          [this, tls](AsioError error) { on_written(error, 0); });
  }

  void tick() {
    session_.tick();
    const int patience = lingering_ ? kLingerTicks : kGrpcTransferTicks;
    if ((writing_ || lingering_) && ++ticks_waited_ > patience) close();
    wake();
  }

  void shut_down() {
    session_.shut_down();
    wake();
  }

 private:
  // The answers of one turn of the loop go out in one write.
  void wake() {
    if (std::exchange(advance_is_due_, true)) return;
    asio::post(group_.loop.context(), [this] {
      advance_is_due_ = false;
      advance();
    });
  }

  void advance() {
    if (socket_.is_open() && !writing_) write();
    // A client that does not take its answers is not heard, which bounds the output.
    if (socket_.is_open() && !writing_ && !reading_) read();
    if (socket_.is_open() || reading_ || writing_ || advance_is_due_ ||
        session_.has_calls_with_handler())
      return;
    group_.load.fetch_sub(1, std::memory_order_relaxed);
    group_.connections.erase(place_);
  }

  void write() {
    for (session_.produce(output_); !output_.empty(); session_.produce(output_)) {
      // Nearly always the socket takes all at once, which saves a turn of the loop.
      const ssize_t sent =
          tls_ ? 0 : ::send(socket_.native_handle(), output_.data(), output_.size(), MSG_NOSIGNAL);
      output_.erase(0, std::max<ssize_t>(sent, 0));
      if (output_.empty()) continue;
      writing_ = true;
      const auto buffer = asio::buffer(std::as_const(output_));
      auto done = [this](AsioError error, std::size_t bytes) { on_written(error, bytes); };
      return tls_ ? tls_->async_write_some(buffer, done) : socket_.async_write_some(buffer, done);
    }
    if (output_.capacity() > kReadBytes) output_.shrink_to_fit();
    if (!session_.has_ended() || std::exchange(lingering_, true)) return;
    // Closing with bytes unread would reset the connection, and the client could lose answers.
    session_.abandon();
    AsioError ignored;
    std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
  }

  void on_written(AsioError error, std::size_t bytes) {
    writing_ = false;
    ticks_waited_ = 0;
    output_.erase(0, bytes);
    if (error) close();
    advance();
  }

  void read() {
    reading_ = true;
    auto done = [this](AsioError error, std::size_t bytes) {
      reading_ = false;
      // What is answered at once needs no turn of its own.
      const bool was_due = std::exchange(advance_is_due_, true);
      error ? close() : session_.receive({input_.data(), bytes});
      advance_is_due_ = was_due;
      advance();
    };
    const auto buffer = asio::buffer(input_);
    tls_ ? tls_->async_read_some(buffer, done) : socket_.async_read_some(buffer, done);
  }

  void close() {
    session_.abandon();
    AsioError ignored;
    std::ignore = socket_.close(ignored);
  }

  ConnectionGroup& group_;
  std::list<Connection>::iterator place_;
  Socket socket_;
  std::unique_ptr<asio::ssl::stream<Socket&>> tls_;
  GrpcSession session_;
  std::string output_;
  int ticks_waited_ = 0;
  bool reading_ = false;
  bool writing_ = false;  // or shaking hands
  bool lingering_ = false;
  bool advance_is_due_ = false;
  std::array<char, kReadBytes> input_;
};

ConnectionGroup::ConnectionGroup(GrpcWorker worker)
    : loop(*worker.loop), thread{.handle = std::move(worker.handle)} {
  loop.every(kGrpcTick, [this] {
    for (Connection& connection : connections) connection.tick();
  });
}

void ConnectionGroup::adopt(FileDescriptor socket, const TlsContext& tls) {
  Socket stream(loop.context());
  AsioError error;
  if (stream.assign({AF_UNSPEC, 0}, socket.get(), error)) {
    load.fetch_sub(1, std::memory_order_relaxed);
    return;
  }
  std::ignore = socket.release();
  Connection& connection = connections.emplace_front(*this, std::move(stream));
  connection.start(connections.begin(), tls);
}

void ConnectionGroup::shut_down() {
  shutting_down = true;
  for (Connection& connection : connections) connection.shut_down();
}

}  // namespace

struct GrpcServer::State {
  std::mutex tls_mutex;
  TlsContext tls;
  std::list<ConnectionGroup> groups;
  std::optional<Acceptor> acceptor;
  std::atomic<bool> listening = true;

  [[nodiscard]] std::size_t open_connections() const {
    std::size_t open = 0;
    for (const ConnectionGroup& group : groups) open += group.load;
    return open;
  }

  void hand_to_least_loaded(FileDescriptor socket) {
    if (open_connections() >= kMaxConnections) return;
    ConnectionGroup& least = *std::ranges::min_element(
        groups, {}, [](const ConnectionGroup& group) { return group.load.load(); });
    least.load.fetch_add(1, std::memory_order_relaxed);
    const std::lock_guard lock(tls_mutex);
    asio::post(least.loop.context(), [&least, socket = std::move(socket), context = tls]() mutable {
      least.adopt(std::move(socket), context);
    });
  }
};

GrpcServer::GrpcServer(FileDescriptor listener, std::vector<GrpcWorker> workers,
                       const std::optional<TlsIdentity>& tls)
    : state_(std::make_unique<State>()) {
  if (tls) set_tls(*tls);
  for (GrpcWorker& worker : workers) state_->groups.emplace_back(std::move(worker));
  state_->acceptor.emplace(state_->groups.front().loop, std::move(listener),
                           [state = state_.get()](FileDescriptor socket) {
                             state->hand_to_least_loaded(std::move(socket));
                           });
}

GrpcServer::~GrpcServer() = default;

void GrpcServer::set_tls(const TlsIdentity& identity) {
  TlsContext context = make_tls_context(identity);
  SSL_CTX_set_alpn_select_cb(context->native_handle(), choose_h2, nullptr);
  const std::lock_guard lock(state_->tls_mutex);
  state_->tls = std::move(context);
}

void GrpcServer::shut_down() {
  State& state = *state_;
  state.groups.front().loop.post([&state] {
    state.acceptor->close();
    state.listening = false;
    for (ConnectionGroup& group : state.groups) group.loop.post([&group] { group.shut_down(); });
  });
  const auto deadline = std::chrono::steady_clock::now() + kLongestShutdown;
  while ((state.listening || state.open_connections() != 0) &&
         std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

}  // namespace headgate
