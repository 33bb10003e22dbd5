#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace headgate {

// Microseconds since the epoch stay below 2^53, so Lua's doubles hold them exactly.
using Micros = std::chrono::microseconds;
using Instant = std::chrono::sys_time<Micros>;
using Clock = std::function<Instant()>;

// The wall clock, but a step of it counts only once it has lasted. See wall_clock.hpp.
Instant system_now();

// Rounds up, so that whoever waits this long has waited enough.
inline std::int64_t ceil_seconds(Micros span) {
  return std::chrono::ceil<std::chrono::seconds>(span).count();
}

// "2026-12-25T18:01:27Z", rounded up to the second.
std::string format_instant(Instant instant);

// The two largest units, for people: "250ms", "45s", "9min 58s", "3d 4h".
std::string format_span(Micros span);

}  // namespace headgate
