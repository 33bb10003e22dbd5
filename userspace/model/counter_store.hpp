#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <boost/container/small_vector.hpp>

#include "base/time.hpp"
#include "model/limit.hpp"

namespace headgate {

inline constexpr Micros kTicketLifetime = std::chrono::hours(1);

// Names a ticket. Each thread numbers its tickets from 1, so that a settled one takes one bit.
struct TicketNumber {
  std::uint64_t issuer = 0;  // random
  std::uint64_t serial = 0;
  bool operator==(const TicketNumber&) const = default;

  static TicketNumber of_new_issuer();
  TicketNumber next() { return {issuer, ++serial}; }
  // As stored formats write it.
  [[nodiscard]] std::string id() const;
};

// One limit applied to one subject.
struct Charge {
  const Limit* limit = nullptr;
  // "key:ID", "user:ID", "ip:PREFIX" and so on, with the client's text as it came. A store escapes
  // or hashes it as its medium needs.
  std::string subject;
  // When not empty: the subject under which release 0.1.0 counted this. Its use there carries over.
  std::string former_subject;
  // 0 takes nothing, but is refused when nothing is left.
  std::int64_t amount = 0;
};

// The charges of one request: all are taken or none. A shadow limit never refuses the request, and
// is charged only when it fits. No two charges name one counter.
struct ChargeRequest {
  std::vector<Charge> charges;
  bool dry_run = false;
  // Use that has already happened: every charge is taken, and may overdraw.
  bool reported = false;
  // A leaky bucket whose delay would be longer refuses, until the delay would be this.
  std::optional<Micros> max_delay;
  // When not empty: a request admitted under the same key in the last few seconds is admitted again
  // without being charged, a few times.
  std::string idempotency_key;
  // Without it the store keeps no receipts for a repeat.
  bool wants_ticket = true;
};

// Where a counter stands. It includes the charge only if that was, or in a dry run would have been,
// taken.
struct ChargeStatus {
  bool fits = true;
  bool satisfiable = true;     // false when no wait would make it fit
  std::int64_t remaining = 0;  // never negative
  Micros reset_after{};        // until the counter is back at its full allowance
  Micros retry_after{};        // until this charge fits
  Micros delay{};              // a leaky bucket's spacing
  std::int64_t receipt = 0;    // names the window, log entry or slot, for a later Adjustment
  std::int64_t overdraft = 0;  // what is in use beyond the allowance
};

struct ChargeResult {
  boost::container::small_vector<ChargeStatus, 4> statuses;  // of each charge
  Instant at;                                                // on the store's clock
  bool admitted = false;
  bool repeated = false;
  bool degraded = false;     // decided without the remote store
  bool unavailable = false;  // degraded, and a limit says on_failure: deny
  // A repeat has these, and the receipts, of the request that it repeats. The ticket has a serial
  // only if the request had an idempotency key.
  TicketNumber ticket;
  Instant charged_at;
};

// Corrects an earlier charge. It may overdraw. A refund reaches only the window that was charged,
// and no counter that has been reset since. For a concurrency limit it frees the slot, whatever the
// change.
struct Adjustment {
  const Limit* limit = nullptr;
  std::string subject;
  std::int64_t receipt = 0;
  std::int64_t change = 0;  // negative refunds
};

struct Settlement {
  TicketNumber ticket;  // a settlement counts once for each
  Instant charged_at;
  Instant ticket_expires_at;  // the ticket need not be remembered beyond this
  std::vector<Adjustment> adjustments;
};

struct SettlementResult {
  enum class Outcome : std::uint8_t { kApplied, kAlreadySettled, kUnavailable };
  Outcome outcome = Outcome::kApplied;
  bool degraded = false;
};

// Counters as one thread sees them. Each call calls `done` exactly once on the same thread,
// possibly before it returns. Until then the caller keeps the argument alive, with its limits.
class CounterStore {
 public:
  using Charged = std::function<void(const ChargeResult&)>;
  using Settled = std::function<void(SettlementResult)>;
  using Emptied = std::function<void(bool succeeded)>;
  virtual ~CounterStore() = default;

  virtual void charge(const ChargeRequest& request, Charged done) = 0;
  virtual void settle(const Settlement& settlement, Settled done) = 0;
  // Empties the counters that the charges name.
  virtual void reset(const ChargeRequest& request, Emptied done) = 0;
};

}  // namespace headgate
