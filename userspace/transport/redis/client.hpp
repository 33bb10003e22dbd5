#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/event_loop.hpp"
#include "net/redis_options.hpp"

namespace headgate::redis {

struct Reply {
  enum class Kind : std::uint8_t {
    kNil,
    kInteger,
    kText,
    kArray,
    kError,    // Redis refused the command; `text` is its message
    kNotSent,  // the command certainly did not run; `text` says why
    kUnknown,  // it was sent, and the deadline passed or the connection broke: it may have run
  };
  Kind kind = Kind::kNil;
  std::int64_t integer = 0;
  std::string text;
  std::vector<Reply> elements;

  [[nodiscard]] bool failed() const { return kind >= Kind::kError; }
  // Why it has failed, fit to be printed.
  [[nodiscard]] std::string failure() const;
  // Whether it is an error with this first word, such as "OOM".
  [[nodiscard]] bool is_error(std::string_view code) const;
};

class Script {
 public:
  explicit Script(std::string source);
  [[nodiscard]] const std::string& source() const { return source_; }
  [[nodiscard]] const std::string& sha1() const { return sha1_; }

 private:
  std::string source_;
  std::string sha1_;
};

// The cluster slot of a key, honouring {hash tags}.
std::uint16_t slot_of(std::string_view key);

// A pipelined client of one server, Sentinel's primary or a cluster, on one loop. It connects and
// reconnects by itself. It resends only what Redis says did not run (NOSCRIPT, MOVED, ASK,
// TRYAGAIN). Every call gets one callback, within its timeout and never before the call returns.
// While a server is known to be down, calls to it fail at once with kNotSent; otherwise they wait
// for a connection that is being made. Destroying the client drops the callbacks still due. It must
// not outlive the loop, and all of it belongs to the loop's thread.
class Client {
 public:
  using Replied = std::function<void(Reply)>;

  Client(EventLoop& loop, const RedisPolicy& policy);
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  // `key` chooses the node of a cluster.
  void command(std::string_view key, std::vector<std::string> words, Micros timeout, Replied done);
  // A slot of each primary that is known, for a command that each has to be sent.
  [[nodiscard]] std::vector<std::uint16_t> slots_of_primaries() const;
  void command_at_slot(std::uint16_t slot, std::vector<std::string> words, Micros timeout,
                       Replied done);
  // The script must outlive the call. On a cluster the keys must share a slot.
  void run(const Script& script, std::vector<std::string> keys, std::vector<std::string> arguments,
           Micros timeout, Replied done);

  // Whether every server in use is connected and answering; and what has failed, which is empty
  // while a connection is merely being made. No text holds a password.
  [[nodiscard]] bool up() const;
  [[nodiscard]] std::string last_failure() const;
  // Whether calls for this slot, which means nothing outside a cluster, now fail at once.
  [[nodiscard]] bool down(std::uint16_t slot) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace headgate::redis
