#pragma once

#include <cstdint>
#include <string_view>

#include "base/time.hpp"

namespace headgate {

struct Rate {
  enum class Of : std::uint8_t { kUnstated, kRequests, kPackets, kBytes };
  enum class Calendar : std::uint8_t { kNone, kDay, kMonth };

  std::int64_t count = 0;
  Of of = Of::kUnstated;
  Micros period{};
  Calendar calendar = Calendar::kNone;  // whether the period was written as one day or one month
};

// All of these throw InputError with no place.

// "50ms", "10min", "1h30m", "2 days". Above zero, and at most ten years.
Micros parse_duration(std::string_view text);
// Zero needs no unit.
Micros parse_duration_or_zero(std::string_view text);

// "1000", "1,000", "10k", "1.5M". At most kMaxAmount.
std::int64_t parse_count(std::string_view text);

// "256MB", "64 KiB". The unit is required.
std::int64_t parse_size_bytes(std::string_view text);

// "60/min", "5 per 15 minutes", "200pps", "50Mbit/s". Bits become bytes.
Rate parse_rate(std::string_view text);

}  // namespace headgate
