#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "limits/decision_hub.hpp"

namespace headgate {

// Bans and promotions that decisions have earned, on their way to the registry. Deciders only
// report them, since storing one may block.
class Findings {
 public:
  // Only the packets of an abuser that is alone at its address can be dropped.
  enum class Position : std::uint8_t { kAlone, kBehindProxy, kBesideKnownCaller };

  Findings(const Directory& directory, Registry& registry, DecisionHub::Hooks hooks);

  // From any thread. A report is dropped, and false returned, while too many are waiting.
  bool report_abuser(const Prefix& client, Position position);
  bool report_customer(Promotion promotion);

  // From one thread at a time.
  void store(const Policy& policy, Instant now);

  [[nodiscard]] std::uint64_t bans_issued() const { return bans_issued_; }

 private:
  struct Waiting {
    std::map<Prefix, Position> abusers;
    std::vector<Promotion> customers;
  };
  template <typename Add>
  bool report(const Add& add);
  void promote(std::vector<Promotion> customers, const PromotionPolicy& policy, Instant now);
  void ban(const std::map<Prefix, Position>& abusers, const Policy& policy, Instant now);
  [[nodiscard]] bool is_protected(const Prefix& client, const Policy& policy, Instant now) const;

  const Directory& directory_;
  Registry& registry_;
  DecisionHub::Hooks hooks_;
  std::mutex mutex_;
  Waiting waiting_;
  std::atomic<std::uint64_t> bans_issued_ = 0;
  Instant complained_at_;
};

// A promotion in use is extended when this much of it has passed.
inline Micros renewal_interval(const PromotionPolicy& policy) { return policy.lasts / 10; }

}  // namespace headgate
