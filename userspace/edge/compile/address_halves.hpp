#pragma once

#include <cstdint>

#include "net/address.hpp"

namespace headgate {

// An address as the XDP program holds it.
constexpr std::uint64_t high_half(Address address) {
  return static_cast<std::uint64_t>(address.bits >> 64);
}
constexpr std::uint64_t low_half(Address address) {
  return static_cast<std::uint64_t>(address.bits);
}
constexpr Address join_halves(std::uint64_t high, std::uint64_t low) {
  return {Uint128{high} << 64 | low};
}

}  // namespace headgate
