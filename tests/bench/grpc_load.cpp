// A load on Envoy's rate limit service that costs far less than any server does: it writes HTTP/2
// frames that it has prepared, and decodes no header.
//
// Usage: grpc_load PORT SECONDS KEYS CONNECTIONS CALLS_PER_CONNECTION
//
// Each call has the domain "bench" and the one entry user=NUMBER. It prints JSON, in which
// `counted` is the answers that were OK and showed a limit.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace {

using namespace std::literals;
using Clock = std::chrono::steady_clock;

enum Frame : std::uint8_t { kData, kHeaders, kReset = 3, kSettings, kPing = 6, kGoAway, kWindow };
constexpr std::uint8_t kEndStream = 1;
constexpr std::uint8_t kAck = 1;
constexpr std::uint8_t kEndHeaders = 4;
constexpr std::size_t kFrameHeadBytes = 9;
constexpr std::size_t kPrefixBytes = 5;
constexpr std::size_t kStride = 618'031;  // shares no factor with a power of ten

void append_number(std::string& out, std::size_t number, int bytes) {
  while (bytes-- > 0) out += static_cast<char>(number >> (8 * bytes));
}

std::uint32_t number_in(std::string_view bytes) {
  std::uint32_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<std::uint8_t>(byte);
  return number;
}

// Both HPACK and protobuf write short text so.
std::string with_length(const std::string& text) { return static_cast<char>(text.size()) + text; }

std::string message_for(std::size_t key) {
  const std::string entry = "\x0a\x04user\x12" + with_length(std::to_string(1'000'000 + key));
  const std::string request =
      '\x0a' + with_length("bench") + '\x12' + with_length('\x0a' + with_length(entry));
  return "\0\0\0\0"s + with_length(request);
}

struct Run {
  std::vector<std::string> messages;
  std::size_t next_message = 0;
  Clock::time_point ends_at;
  std::vector<Clock::duration> latencies;
  std::size_t counted = 0;
  std::size_t open_calls = 0;
};

class Connection {
 public:
  Connection(Run& run, int port, int calls) : run_(run), socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{.sin_family = AF_INET,
                              .sin_port = htons(static_cast<std::uint16_t>(port)),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int on = 1;
    if (setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
      throw std::runtime_error("cannot connect");
    add_frame(kSettings, 0, 0, "");
    add_frame(kWindow, 0, 0, "\x7f\0\0\0"sv);  // enough for any run
    while (calls-- > 0) start_call(Clock::now());
    flush();
  }

  [[nodiscard]] int descriptor() const { return socket_; }

  void receive() {
    std::array<char, 65'536> bytes;
    const ssize_t size = read(socket_, bytes.data(), bytes.size());
    if (size <= 0) throw std::runtime_error("the server closed a connection");
    const Clock::time_point now = Clock::now();
    std::string_view rest = input_.append(bytes.data(), size);
    while (rest.size() >= kFrameHeadBytes) {
      const std::size_t length = number_in(rest.substr(0, 3));
      if (rest.size() < kFrameHeadBytes + length) break;
      on_frame(rest[3], rest[4], number_in(rest.substr(5, 4)), rest.substr(kFrameHeadBytes, length),
               now);
      rest.remove_prefix(kFrameHeadBytes + length);
    }
    input_.erase(0, input_.size() - rest.size());
    flush();
  }

 private:
  void on_frame(int type, int flags, std::uint32_t stream, std::string_view payload,
                Clock::time_point now) {
    if (type == kReset || type == kGoAway) throw std::runtime_error("the server refused a call");
    if (type == kSettings && (flags & kAck) == 0) add_frame(kSettings, kAck, 0, "");
    if (type == kPing && (flags & kAck) == 0) add_frame(kPing, kAck, 0, payload);
    // overall_code is OK, and the first status begins with OK and a current_limit.
    if (type == kData && payload.size() > kPrefixBytes + 6 &&
        payload.substr(kPrefixBytes, 3) == "\x08\x01\x12" &&
        payload.substr(kPrefixBytes + 4, 3) == "\x08\x01\x12")
      ++run_.counted;
    if (type != kHeaders || (flags & kEndStream) == 0) return;
    run_.latencies.push_back(now - started_at_.extract(stream).mapped());
    --run_.open_calls;
    if (now < run_.ends_at) start_call(now);
  }

  // The first head enters its five fields into HPACK's table, and the others refer to them.
  void start_call(Clock::time_point now) {
    const auto field = [](const std::string& name, const std::string& value) {
      return '\x40' + with_length(name) + with_length(value);
    };
    if (next_stream_ == 1) {
      add_frame(kHeaders, kEndHeaders, next_stream_,
                "\x83\x86" +
                    field(":path", "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit") +
                    field(":authority", "ratelimit") + field("te", "trailers") +
                    field("grpc-timeout", "10000m") + field("content-type", "application/grpc"));
    } else {
      add_frame(kHeaders, kEndHeaders, next_stream_, "\x83\x86\xc2\xc1\xc0\xbf\xbe");
    }
    run_.next_message = (run_.next_message + kStride) % run_.messages.size();
    add_frame(kData, kEndStream, next_stream_, run_.messages[run_.next_message]);
    started_at_[next_stream_] = now;
    next_stream_ += 2;
    ++run_.open_calls;
  }

  void add_frame(Frame type, std::uint8_t flags, std::uint32_t stream, std::string_view payload) {
    append_number(output_, payload.size(), 3);
    append_number(output_, type << 8 | flags, 2);
    append_number(output_, stream, 4);
    output_ += payload;
  }

  void flush() {
    if (!output_.empty() && write(socket_, output_.data(), output_.size()) != std::ssize(output_))
      throw std::runtime_error("cannot send");
    output_.clear();
  }

  Run& run_;
  int socket_;
  std::string input_;
  std::string output_ = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
  std::uint32_t next_stream_ = 1;
  std::unordered_map<std::uint32_t, Clock::time_point> started_at_;
};

long long microseconds(Clock::duration span) { return span / 1us; }

void measure(int port, int seconds, int keys, int connection_count, int calls) {
  constexpr int kPatienceMs = 20'000;
  Run run;
  for (int key = 0; key < keys; ++key) run.messages.push_back(message_for(key));
  run.latencies.reserve(std::size_t{1'000'000} * seconds);
  const Clock::time_point began_at = Clock::now();
  run.ends_at = began_at + std::chrono::seconds(seconds);
  std::vector<Connection> connections;
  std::vector<pollfd> polled;
  while (std::ssize(connections) < connection_count)
    polled.push_back({connections.emplace_back(run, port, calls).descriptor(), POLLIN});
  while (run.open_calls != 0) {
    if (poll(polled.data(), polled.size(), kPatienceMs) <= 0) throw std::runtime_error("no answer");
    for (std::size_t index = 0; index < polled.size(); ++index) {
      if (polled[index].revents != 0) connections[index].receive();
    }
  }
  const Clock::duration took = Clock::now() - began_at;
  std::ranges::sort(run.latencies);
  std::printf("{\"calls\": %zu, \"counted\": %zu, \"us\": %lld, \"p99_us\": %lld}\n",
              run.latencies.size(), run.counted, microseconds(took),
              microseconds(run.latencies.at(run.latencies.size() * 99 / 100)));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 6) throw std::runtime_error("give PORT SECONDS KEYS CONNECTIONS CALLS");
  measure(std::stoi(argv[1]), std::stoi(argv[2]), std::stoi(argv[3]), std::stoi(argv[4]),
          std::stoi(argv[5]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "grpc_load: %s\n", error.what());
  return 1;
}
