#pragma once

#include <bit>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "algorithms/live_counter.hpp"

// The bytes that Redis, its script and the state database hold. See docs/internals/formats.md.
namespace headgate {

static_assert(std::endian::native == std::endian::little, "the stored formats are little-endian");

class MalformedBytes : public std::runtime_error {
 public:
  MalformedBytes() : std::runtime_error("a stored counter is malformed") {}
};

template <typename Number>
void pack(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

// Removes the number from the front of `bytes`.
template <typename Number>
Number unpack(std::string_view& bytes) {
  Number number;
  if (bytes.size() < sizeof number) throw MalformedBytes();
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  bytes.remove_prefix(sizeof number);
  return number;
}

// A whole number in a double, the only kind that Lua has.
inline void pack_number(std::string& bytes, std::int64_t number) {
  pack(bytes, static_cast<double>(number));
}
inline void pack_instant(std::string& bytes, Instant instant) {
  pack_number(bytes, instant.time_since_epoch().count());
}
std::int64_t unpack_number(std::string_view& bytes);
inline Instant unpack_instant(std::string_view& bytes) {
  return Instant(Micros(unpack_number(bytes)));
}

void pack_string(std::string& bytes, std::string_view text);
std::string_view unpack_string(std::string_view& bytes);

// Only what the arithmetic needs.
void pack_limit(std::string& bytes, const Limit& limit);
Limit unpack_limit(std::string_view& bytes);

void pack_counter(std::string& bytes, const Counter& counter);
Counter unpack_counter(std::string_view& bytes);

}  // namespace headgate
