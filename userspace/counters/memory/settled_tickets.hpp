#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/time.hpp"
#include "counters/memory/counter_keys.hpp"
#include "model/counter_store.hpp"

namespace headgate {

// The tickets that have been settled, at a bit each. When it is full it forgets the oldest, and
// from then on takes every ticket as old as those for settled, so none counts twice. Any thread may
// call.
class SettledTickets {
 public:
  static constexpr std::uint64_t kTicketsPerRange = 8192;

  // Consecutive tickets of one issuer.
  struct RangeKey {
    std::uint64_t issuer = 0;
    std::uint64_t index = 0;
    auto operator<=>(const RangeKey&) const = default;
  };
  struct Range {
    Instant last_charged_at;
    Instant expires_at;
    std::string bits;  // empty: all are set
  };
  using Visitor = std::function<void(const RangeKey&, const Range&)>;
  // Release 0.1.0 saved a keyed hash of each ticket.
  using HashedTickets = std::unordered_map<std::uint64_t, Instant>;

  explicit SettledTickets(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  // False if it has been settled before.
  bool claim(const Settlement& settlement);
  // Only if it is known to have been.
  [[nodiscard]] bool is_settled(const TicketNumber& ticket) const;
  void restore(const RangeKey& key, Range range);
  void sweep(Instant now);
  void take_changes(const Visitor& visit);
  void visit_all(const Visitor& visit) const;

  [[nodiscard]] HashedTickets hashed() const;
  void set_hash_secrets(std::vector<RetiredSecret> secrets);
  void restore_hashed(std::uint64_t hash, Instant expires_at);

  [[nodiscard]] Instant forgotten_through() const;
  void forget_through(Instant charged_at);
  [[nodiscard]] std::size_t bytes() const;

 private:
  struct Entry {
    Range range;
    bool saved = false;
  };
  using Ranges = std::map<RangeKey, Entry>;

  [[nodiscard]] bool is_settled_by_hash(const TicketNumber& ticket) const;
  Ranges::iterator first_of_next_issuer(Ranges::iterator entry);
  Ranges::iterator erase(Ranges::iterator entry);
  void trim();

  std::size_t max_bytes_;
  mutable std::mutex mutex_;
  std::size_t bytes_ = 0;
  Ranges ranges_;
  bool all_saved_ = true;
  HashedTickets hashed_;
  std::vector<RetiredSecret> hash_secrets_;
  Instant hashed_until_;
  Instant forgotten_through_;
};

}  // namespace headgate
