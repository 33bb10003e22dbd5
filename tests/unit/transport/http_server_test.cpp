// The server's timeouts, which in the daemon are too long to wait for, and a handler that fails.
// The integration tests cover the rest of HTTP.

#include <gmock/gmock.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>
#include <tuple>

#include "support/scratch.hpp"
#include "transport/http/http.hpp"

namespace headgate {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::StartsWith;

constexpr Micros kTransferTimeout = 200ms;
constexpr Micros kIdleTimeout = 600ms;
constexpr std::size_t kHugeAnswerBytes = 8 << 20;

class HttpServerTest : public testing::Test {
 public:
  HttpServerTest()
      : server_(open_listener({.unix_path = path_}), {{&loop_, answer}},
                {.idle_timeout = kIdleTimeout, .transfer_timeout = kTransferTimeout}),
        thread_([this] { loop_.run(); }) {}
  ~HttpServerTest() override { loop_.stop(); }

 protected:
  void connect_and_send(std::string_view bytes) {
    client_ = FileDescriptor(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_un where{.sun_family = AF_UNIX};
    path_.copy(where.sun_path, sizeof where.sun_path - 1);
    started_at_ = std::chrono::steady_clock::now();
    ASSERT_EQ(::connect(client_.get(), reinterpret_cast<sockaddr*>(&where), sizeof where), 0);
    send(bytes);
  }

  void send(std::string_view bytes) const {
    ::send(client_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  [[nodiscard]] bool server_hangs_up_within(std::chrono::milliseconds patience) const {
    pollfd watch{.fd = client_.get(), .events = POLLRDHUP};
    return ::poll(&watch, 1, static_cast<int>(patience.count())) == 1;
  }

  // Reads nothing before the server has hung up.
  [[nodiscard]] std::string all_that_was_sent() const {
    EXPECT_TRUE(server_hangs_up_within(30s));
    std::string text;
    std::array<char, 4096> buffer{};
    for (ssize_t bytes = 0;
         (bytes = ::recv(client_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT)) > 0;)
      text.append(buffer.data(), bytes);
    return text;
  }

  void while_the_loop_is_held(std::function<void()> action) {
    const auto task = std::make_shared<std::packaged_task<void()>>(std::move(action));
    const auto done = task->get_future();
    loop_.post([task] { (*task)(); });
    done.wait();
  }

  [[nodiscard]] auto elapsed() const { return std::chrono::steady_clock::now() - started_at_; }

 private:
  static void answer(HttpExchange& exchange) {
    if (exchange.request.path == "/broken") throw std::runtime_error("a detail for the log");
    if (exchange.request.path == "/huge") exchange.response.body.resize(kHugeAnswerBytes, 'x');
    exchange.finish(exchange.request.path == "/slow" ? 3 * kTransferTimeout / 2 : 0us);
  }

  test::Scratch scratch_;
  std::string path_ = scratch_.path() / "http.sock";
  EventLoop loop_;
  HttpServer server_;
  std::jthread thread_;
  FileDescriptor client_;
  std::chrono::steady_clock::time_point started_at_;
};

TEST_F(HttpServerTest, ClosesAConnectionThatNeverSendsARequest) {
  connect_and_send("");
  while (!server_hangs_up_within(20ms) && elapsed() < 30s) send("\r\n");
  EXPECT_GE(elapsed(), kIdleTimeout);
  EXPECT_LT(elapsed(), 30s);
  EXPECT_EQ(all_that_was_sent(), "");
}

TEST_F(HttpServerTest, CountsIdleTimeFromTheAnswerHoweverLongThatTook) {
  connect_and_send("GET /slow HTTP/1.1\r\n\r\n");
  EXPECT_EQ(all_that_was_sent(), "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
  EXPECT_GE(elapsed(), kTransferTimeout + kIdleTimeout);
}

TEST_F(HttpServerTest, RefusesARequestThatTrickles) {
  for (const char* start : {"GET /", "POST / HTTP/1.1\r\nContent-Length: 9999\r\n\r\n"}) {
    connect_and_send(start);
    while (!server_hangs_up_within(5ms) && elapsed() < 30s) send("a");
    EXPECT_GE(elapsed(), kTransferTimeout);
    EXPECT_LT(elapsed(), 30s);
    EXPECT_THAT(all_that_was_sent(),
                AllOf(StartsWith("HTTP/1.1 408 "), HasSubstr("did not arrive within 200ms")));
  }
}

TEST_F(HttpServerTest, RefusesALateRequestWhoseByteArrivesWithTheTimeout) {
  connect_and_send("POST / HTTP/1.1\r\nContent-Length: 9999\r\n\r\n");
  // While the loop is held, a byte and the next look at the timeouts both become due.
  while (!server_hangs_up_within(0ms) && elapsed() < 30s) {
    while_the_loop_is_held([this] {
      send("a");
      std::ignore = server_hangs_up_within(30ms);
    });
  }
  EXPECT_THAT(all_that_was_sent(), StartsWith("HTTP/1.1 408 "));
}

TEST_F(HttpServerTest, DropsAClientThatTakesNothingOfItsAnswer) {
  connect_and_send("GET /huge HTTP/1.1\r\n\r\n");
  EXPECT_LT(all_that_was_sent().size(), kHugeAnswerBytes);
  EXPECT_GE(elapsed(), kTransferTimeout);
}

TEST_F(HttpServerTest, AnswersForAHandlerThatThrowsAndGoesOn) {
  connect_and_send("GET /broken HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n");
  EXPECT_THAT(all_that_was_sent(), AllOf(StartsWith("HTTP/1.1 500 "), HasSubstr("HTTP/1.1 200 "),
                                         Not(HasSubstr("a detail for the log"))));
}

}  // namespace
}  // namespace headgate
