#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "algorithms/live_counter.hpp"

// Use that was counted in one place, on its way into a counter in another.
namespace headgate {

// Release 0.1.0 counted the users of all tenants under subjects that begin with this.
inline constexpr std::string_view kFormerSubjectPrefix = "user:";

// The id under which that use is set aside, once the subject's own counter moves on.
inline std::uint64_t former_use_id(std::uint64_t counter_id) { return counter_id + (16ULL << 56); }

// What the counters of one quota go by, beside their callers.
struct QuotaKey {
  std::uint64_t counter_id = 0;
  std::string total_subject;  // of a limit per total, since that holds a name too
  bool operator==(const QuotaKey&) const = default;

  [[nodiscard]] std::string_view subject_for(std::string_view caller) const {
    return total_subject.empty() ? caller : total_subject;
  }
  [[nodiscard]] bool covers(std::uint64_t id, std::string_view subject) const {
    return id == counter_id && subject == subject_for(subject);
  }
};

struct QuotaRename {
  QuotaKey from;
  QuotaKey to;
  Instant until;  // when the last use under the old name ends
  // Until then a fleet goes on under the old name, which its hosts know before their reload too.
  Instant switch_at;
  std::vector<std::string> tiers;  // that reach the renamed limit; empty for all
  bool from_is_in_use = false;     // by another limit, which shared its counters
  bool may_stand_in = true;        // false if a request could then be charged twice to one counter
};

struct CarriedUse {
  // The values are stored, and write_back.lua knows them.
  enum class Origin : std::uint8_t {
    kRedis = 0,  // or a former subject: several hosts may bring it
    kMemoryStore = 1,
    kBackup = 2,
    kOldName = 3,
  };
  Counter counter;
  Origin origin = Origin::kRedis;
  Instant as_of;  // a reset from then on voids it

  bool operator==(const CarriedUse& other) const {
    return counter.state == other.counter.state && origin == other.origin && as_of == other.as_of;
  }
};

// Written back, it voids the use from before a reset.
inline Counter snapshot_of_reset(Instant at, Instant forgotten_at) {
  return {.state{.expires_at = forgotten_at, .at = at, .created_at = at}};
}

// Whether `snapshot` is live and holds more use than `counter`, as far as that shows without a
// limit.
bool exceeds(const Counter& snapshot, const Counter& counter, Instant now);

}  // namespace headgate
