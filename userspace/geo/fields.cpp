#include "geo/fields.hpp"

#include <fmt/core.h>

#include "base/input_error.hpp"
#include "base/number.hpp"
#include "base/text.hpp"

namespace headgate {

std::optional<std::uint32_t> parse_asn(std::string_view text) {
  if (equal_ignoring_case(text.substr(0, 2), "AS")) text = trim(text.substr(2));
  return parse_number<std::uint32_t>(text);
}

std::optional<Country> parse_country(std::string_view text) {
  Country country{};
  if (text.size() != country.size()) return {};
  for (std::size_t i = 0; i < country.size(); ++i) {
    country[i] = static_cast<char>(text[i] & ~('a' - 'A'));
    if (country[i] < 'A' || country[i] > 'Z') return {};
  }
  return country == Country{'Z', 'Z'} ? Country{} : country;
}

std::optional<Uint128> parse_decimal_address(std::string_view text) {
  Uint128 number = 0;
  for (const char digit : text) {
    if (digit < '0' || digit > '9' || __builtin_mul_overflow(number, 10, &number) ||
        __builtin_add_overflow(number, digit - '0', &number)) {
      return {};
    }
  }
  if (text.empty()) return {};
  return number;
}

Range checked_range(Address first, Address last) {
  if (first.is_ipv4() != last.is_ipv4()) {
    throw InputError(fmt::format("the range from {} to {} mixes IPv4 and IPv6", to_string(first),
                                 to_string(last)),
                     "write one range for each family");
  }
  if (last < first) {
    throw InputError(fmt::format("the range from {} to {} ends before it starts", to_string(first),
                                 to_string(last)),
                     "put the lower address first");
  }
  return {first, last};
}

}  // namespace headgate
