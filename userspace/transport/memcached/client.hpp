#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transport/memcached/protocol.hpp"
#include "transport/stream/backoff.hpp"
#include "transport/stream/byte_stream.hpp"
#include "transport/stream/call_queue.hpp"

namespace headgate::memcached {

struct Response {
  enum class Outcome : std::uint8_t {
    kAnswered,
    kNotSent,
    kUnknown,  // sent, and the deadline passed or the connection broke: any command may have run
  };
  Outcome outcome = Outcome::kAnswered;
  std::vector<Reply> replies;  // when answered, one for each command
  std::string failure;         // otherwise
};

// A pipelined client of one server, on one loop. It connects and reconnects by itself, and resends
// nothing. Every call gets one callback, by its deadline and never before the call returns. While
// the server is known to be down, calls fail at once. Destroying the client, which no callback may
// do, drops the callbacks still due.
class Client {
 public:
  using Answered = std::function<void(Response)>;
  // Called before the first call is sent, and then once a minute. It has whole seconds.
  using ClockRead = std::function<void(Instant server_time)>;

  Client(EventLoop& loop, HostPort server, ClockRead clock_read);

  void send(Commands commands, Deadline deadline, Answered done);

  [[nodiscard]] bool up() const { return is_ready_ && failure_.empty(); }
  // Why it is down; empty while a connection is merely being made.
  [[nodiscard]] const std::string& failure() const { return failure_; }
  // "Memcached at HOST:PORT: why".
  [[nodiscard]] std::string described(std::string_view why) const;

 private:
  struct Call {
    Commands commands;
    Deadline deadline;
    Answered done;
    std::vector<Reply> replies;
  };

  void connect();
  void greet();
  void read_clock(const Reply& stats);
  void transmit(Call call);
  std::string receive(std::string_view bytes);
  void fail(const std::vector<Answered>& calls, Response::Outcome outcome, std::string_view why);
  void drop(std::string_view why);
  void beat();
  void later(Micros delay, std::function<void()> task);

  EventLoop& loop_;
  HostPort server_;
  ClockRead clock_read_;

  std::optional<ByteStream> stream_;
  ReplyReader reader_;
  bool is_ready_ = false;
  std::string failure_;
  CallQueue<Call> waiting_;  // for a connection
  CallQueue<Call> sent_;
  bool heard_since_beat_ = false;
  Deadline ready_at_;
  Deadline clock_read_at_;
  unsigned attempts_ = 0;
  Backoff backoff_;
  // Timers hold it weakly, since the loop may outlive this object.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace headgate::memcached
