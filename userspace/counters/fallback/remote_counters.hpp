#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/counter_store.hpp"

namespace headgate {

using Deadline = std::chrono::steady_clock::time_point;

// From best to worst.
enum class RemoteOutcome : std::uint8_t {
  kDone,
  kSettledByAnother,
  kRepartitioned,  // not run, since the store has just turned out to have partitions
  kNotRun,
  kUnknown,  // it may have run, or may yet
};

inline bool is_answered(RemoteOutcome outcome) {
  return outcome <= RemoteOutcome::kSettledByAnother;
}

// Adjustments that the store applies once, however often they are sent.
struct IdempotentWrite {
  std::string id;
  std::optional<TicketNumber> ticket;  // nothing is applied if another has settled it
  Instant charged_at;                  // a reset since then voids its refunds
  Instant expires_at;
  std::vector<Adjustment> adjustments;
};

// One thread's connection to a store on other machines: all that the fallback store needs of it.
// Each call first gives the store what it lacks of its subjects' known quotas, and afterwards
// updates the FallbackState with the counters that it saw. Calls on one partition run in order.
// `done` is called by the deadline, and never before the call returns.
class RemoteCounters {
 public:
  using Done = std::function<void(RemoteOutcome)>;
  // The result means something only with kDone.
  using Charged = std::function<void(RemoteOutcome, const ChargeResult&)>;
  struct Connection {
    bool up = false;
    std::string failure;  // empty while it is merely being made
  };
  virtual ~RemoteCounters() = default;

  // The charges of a request below must share a partition.
  [[nodiscard]] virtual bool is_partitioned() const = 0;
  [[nodiscard]] virtual std::uint32_t partition_of(std::string_view subject) const = 0;
  // Whether calls for it now fail at once.
  [[nodiscard]] virtual bool is_down(std::string_view subject) const = 0;
  // Called ten times a second.
  virtual Connection poll() = 0;

  virtual void charge(const ChargeRequest& request, TicketNumber ticket, Deadline deadline,
                      Charged done) = 0;
  virtual void forget_idempotency_key(const ChargeRequest& request, Deadline deadline) = 0;
  virtual void reset(const ChargeRequest& request, Deadline deadline, Done done) = 0;
  // It may span partitions. With nothing in it, it probes whether the store takes writes.
  virtual void write(const std::shared_ptr<IdempotentWrite>& write, Deadline deadline,
                     Done done) = 0;
  // Gives kSettledByAnother if the ticket was settled within the repeat window.
  virtual void find_settlement(const TicketNumber& ticket, Deadline deadline, Done done) = 0;
  // Does only what every call does.
  virtual void verify(std::string_view subject, Deadline deadline, Done done) = 0;
};

}  // namespace headgate
