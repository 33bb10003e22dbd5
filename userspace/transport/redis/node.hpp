#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "transport/redis/call.hpp"
#include "transport/redis/connection.hpp"
#include "transport/stream/backoff.hpp"

namespace headgate::redis {

// One server: it logs in, matches replies to calls, notices when the server stops answering, and
// reconnects for as long as it exists.
class Node : public std::enable_shared_from_this<Node> {
 public:
  enum class Role : std::uint8_t { kPrimary, kClusterMember, kSentinel };
  // Gets every call back exactly once, never from within submit().
  using Finished = std::function<void(Node&, Call, Reply)>;

  Node(EventLoop& loop, RedisPolicy policy, std::shared_ptr<TlsSettings> tls, HostPort server,
       Role role, Finished finished);

  void start();
  // Why it takes no call now. Empty if it does.
  [[nodiscard]] std::string refusal() const;
  void submit(Call call);

  [[nodiscard]] const HostPort& server() const { return server_; }
  [[nodiscard]] bool up() const { return phase_ == Phase::kReady && !down(); }
  [[nodiscard]] bool down() const { return !failure_.empty(); }
  [[nodiscard]] bool idle() const { return waiting_.empty() && sent_.empty(); }
  // Why it is down.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  enum class Phase : std::uint8_t {
    kClosed,
    kGreeting,
    kReady,
    kStalled,   // a reply is overdue; the connection is good again if it comes soon
    kDraining,  // to be closed when the replies that are due have come
  };

  void connect();
  void log_in();
  void greet();
  void ask(std::vector<std::string> words, std::function<void(const Reply&)> answered);
  void check_role(const Reply& reply);
  void become_ready();
  void transmit(Call call);
  void receive(Reply reply);
  void give_up_waiting(std::vector<Client::Replied> overdue);
  void stall(std::vector<Client::Replied> overdue);
  void drop_unless_answering();
  void drain(std::string_view why);
  void drop(const std::string& why);
  void beat();
  void later(Micros delay, std::function<void()> task);
  [[nodiscard]] std::string described(std::string_view why) const;

  EventLoop& loop_;
  RedisPolicy policy_;
  std::shared_ptr<TlsSettings> tls_;
  HostPort server_;
  Role role_;
  Finished finished_;

  std::optional<Connection> connection_;
  Phase phase_ = Phase::kClosed;
  std::string failure_;      // not empty: the server is known to be down
  CallQueue<Call> waiting_;  // for a connection
  CallQueue<Call> sent_;
  std::uint64_t replies_ = 0;
  std::uint64_t replies_at_last_beat_ = 0;
  Deadline ready_at_;
  unsigned attempts_ = 0;
  Backoff backoff_;
  bool tells_role_ = false;
};

}  // namespace headgate::redis
