#include "net/acceptor.hpp"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <chrono>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>

namespace headgate {

struct Acceptor::State {
  // A storm of connections must leave time for those that are open.
  static constexpr int kAcceptsPerTurn = 64;
  static constexpr auto kPauseAfterFailure = std::chrono::milliseconds(50);
  static constexpr auto kBetweenWarnings = std::chrono::minutes(1);

  State(EventLoop& its_loop, FileDescriptor socket, std::function<void(FileDescriptor)> handler)
      : loop(its_loop), listener(loop.context(), socket.release()), accepted(std::move(handler)) {}

  EventLoop& loop;
  boost::asio::posix::stream_descriptor listener;
  std::function<void(FileDescriptor)> accepted;
  std::chrono::steady_clock::time_point next_warning{};

  void wait() {
    listener.async_wait(boost::asio::posix::descriptor_base::wait_read,
                        [this](boost::system::error_code error) {
                          if (!error) accept_waiting();
                        });
  }

  void accept_waiting() {
    for (int turn = 0; turn < kAcceptsPerTurn && listener.is_open(); ++turn) {
      FileDescriptor connection(
          ::accept4(listener.native_handle(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (connection) {
        accepted(std::move(connection));
      } else if (errno == EAGAIN) {
        break;
      } else if (errno != ECONNABORTED && errno != EINTR) {
        pause({errno, std::generic_category()});
        return;
      }
    }
    wait();
  }

  // The listener stays readable, so trying again at once would spin.
  void pause(std::error_code error) {
    if (const auto now = std::chrono::steady_clock::now(); now >= next_warning) {
      spdlog::warn("cannot accept connections for now: {}", error.message());
      next_warning = now + kBetweenWarnings;
    }
    loop.after(kPauseAfterFailure, [this] { wait(); });
  }
};

Acceptor::Acceptor(EventLoop& loop, FileDescriptor listener,
                   std::function<void(FileDescriptor)> accepted)
    : state_(std::make_unique<State>(loop, std::move(listener), std::move(accepted))) {
  state_->listener.non_blocking(true);
  state_->wait();
}

Acceptor::~Acceptor() = default;

void Acceptor::close() {
  state_->accept_waiting();
  state_->listener.close();
}

}  // namespace headgate
