#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "store/counters/batcher.hpp"
#include "store/counters/redis_shared.hpp"

namespace headgate {

// Takes settlements, debts and refunds to Redis, each exactly once, from one thread.
class Courier {
 public:
  using Delivered = std::function<void(RedisOutcome)>;

  Courier(Batcher& batcher, RedisShared& shared);

  // With an id of its own, and nothing in it.
  [[nodiscard]] std::shared_ptr<Delivery> new_delivery();
  // One attempt.
  void deliver(const std::shared_ptr<Delivery>& delivery, Deadline deadline, Delivered done);
  // Leaves it in the backlog if the attempt fails.
  void deliver_eventually(const std::shared_ptr<Delivery>& delivery);

  // Sends what the subject used without Redis, ahead of whatever is submitted next.
  void pay_debts(std::string_view subject, Deadline deadline);
  // Works through the backlog for as long as Redis takes it.
  void drain_backlog();
  // Writes a key that soon expires.
  void probe(Delivered done);

 private:
  void submit(const std::shared_ptr<Delivery>& delivery, std::span<const Adjustment> adjustments,
              std::string marker_key, Deadline deadline, Delivered done);
  void deliver_by_slot(const std::shared_ptr<Delivery>& delivery, Deadline deadline,
                       Delivered done);
  // False if there was nothing to pay or its server is away, and then `done` is not called.
  bool pay(std::string_view subject, Deadline deadline, Delivered done);
  Arrears still_owed(Arrears arrears, std::string_view subject);
  void note_drained(RedisOutcome outcome);

  Batcher& batcher_;
  RedisShared& shared_;
  std::string id_prefix_;
  std::uint64_t deliveries_made_ = 0;
  std::size_t draining_ = 0;  // unanswered in this round
  bool drained_any_ = false;
};

}  // namespace headgate
