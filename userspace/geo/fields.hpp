#pragma once

// The values that lists and tables have in common, as text.

#include <cstdint>
#include <optional>
#include <string_view>

#include "geo/network_table.hpp"
#include "net/address.hpp"

namespace headgate {

// "64500" or "AS64500", in any letter case.
std::optional<std::uint32_t> parse_asn(std::string_view text);

// Two letters, in any case. "ZZ" is the code for an unknown country.
std::optional<Country> parse_country(std::string_view text);

// An address as one number of up to 128 bits, which does not tell its family.
std::optional<Uint128> parse_decimal_address(std::string_view text);

// Throws InputError with no place if the ends are reversed or of two families.
Range checked_range(Address first, Address last);

}  // namespace headgate
