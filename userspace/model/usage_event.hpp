#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/decision.hpp"

namespace headgate {

// Whom use is booked to. The first three are subjects, such as "key:k1", or empty.
struct UsageOwner {
  std::string_view key;
  std::string_view user;
  std::string_view tenant;
  std::string_view tier;
  // Names a settlement that the store could not check, so that it counts once if two hosts took it.
  std::string_view ticket;

  // As one text, which tickets and the history store. It ends with `ticket`, as that is.
  void pack(std::string& out) const;
  static std::optional<UsageOwner> unpack(std::string_view packed);
};

// "k1" of "key:k1".
inline std::string_view id_of_subject(std::string_view subject) {
  return subject.substr(subject.find(':') + 1);
}

// What a decision, a report of use or a settlement adds to the history. Valid only during the call
// that delivers it.
struct UsageEvent {
  std::string_view owner;  // packed
  Instant at;              // of the decision, also for its settlement
  bool allowed = false;
  std::span<const std::string_view> refused_by;  // empty unless it was refused
  // A settlement gives the differences, which may be negative.
  std::int64_t cost = 0;
  std::span<const UnitAmount> units;
};

}  // namespace headgate
