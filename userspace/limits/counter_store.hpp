#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "policy/limit.hpp"

namespace headgate {

// One limit applied to one subject, and where that counter then stands.
struct Charge {
  const Limit* limit = nullptr;
  // "key:ID", "user:ID", "ip:PREFIX" and so on, with the client's text as it came. A store escapes
  // or hashes it as its medium needs.
  std::string subject;
  // When not empty: the subject under which release 0.1.0 counted this. Its use there carries over.
  std::string former_subject;
  // 0 takes nothing, but is refused when nothing is left.
  std::int64_t amount = 0;

  // Set by the store. The figures include this charge only if it was, or in a dry run would have
  // been, taken.
  bool fits = true;
  bool satisfiable = true;     // false when no wait would make it fit
  std::int64_t remaining = 0;  // never negative
  Micros reset_after{};        // until the counter is back at its full allowance
  Micros retry_after{};        // until this charge fits
  Micros delay{};              // a leaky bucket's spacing
  std::int64_t receipt = 0;    // names the window, log entry or slot, for a later Adjustment
};

// Names a ticket. Each thread numbers its tickets from 1, as an issuer of its own.
struct TicketNumber {
  std::uint64_t issuer = 0;  // random
  std::uint64_t serial = 0;
  bool operator==(const TicketNumber&) const = default;
};

// The charges of one request: all are taken or none. A shadow limit never refuses the request, and
// is charged only when it fits. No two charges name one counter.
struct Transaction {
  std::vector<Charge> charges;
  bool dry_run = false;
  // Use that has already happened: every charge is taken, and may overdraw.
  bool reported = false;
  // A leaky bucket whose delay would be longer refuses, until the delay would be this.
  std::optional<Micros> max_delay;
  // When not empty: a transaction admitted under the same key in the last few seconds is admitted
  // again without being charged, a few times.
  std::string repeat_key;
  // Without it the store keeps no receipts for a repeat.
  bool wants_ticket = true;

  // Set by the store.
  Instant at;  // on the store's clock
  bool admitted = false;
  bool repeated = false;
  // Only with a repeat key. A repeat has these, and the receipts, of the transaction it repeats.
  TicketNumber ticket;
  Instant charged_at;
  bool degraded = false;     // decided without the shared store
  bool unavailable = false;  // degraded, and a limit says on_failure: deny
};

// Corrects an earlier charge. It may overdraw. A refund reaches only the window that was charged,
// and no counter that has been reset since. For a concurrency limit it frees the slot, whatever the
// change.
struct Adjustment {
  const Limit* limit = nullptr;
  std::string subject;
  std::int64_t receipt = 0;
  std::int64_t change = 0;  // negative gives back
};

struct Settlement {
  TicketNumber ticket;  // a settlement counts once for each
  Instant charged_at;
  Instant ticket_expires_at;  // the id need not be remembered beyond this
  std::vector<Adjustment> adjustments;

  // Set by the store.
  enum class Outcome : std::uint8_t { kApplied, kAlreadySettled, kUnavailable };
  Outcome outcome = Outcome::kApplied;
  bool degraded = false;
};

// Counters as one thread sees them. Each call fills in its argument, which the caller keeps alive
// with the limits that it points to, and then calls `done` exactly once on the same thread,
// possibly before it returns.
class CounterStore {
 public:
  using Done = std::function<void()>;
  virtual ~CounterStore() = default;

  virtual void charge(Transaction& transaction, Done done) = 0;
  virtual void settle(Settlement& settlement, Done done) = 0;
  // Empties the counters that the charges name. Sets `unavailable` if it could not.
  virtual void reset(Transaction& transaction, Done done) = 0;
};

}  // namespace headgate
