#include <fmt/core.h>

#include "base/text.hpp"
#include "geo/fields.hpp"
#include "geo/source_list.hpp"

namespace headgate {
namespace {

Country country_entry(std::string_view code) {
  const auto country = parse_country(code);
  if (!country || *country == Country{}) {
    throw InputError(quote_unless_secret(code) + " is not a country code",
                     "use the two letters of ISO 3166-1, as in \"country:AQ\"");
  }
  // The one well-known abbreviation that is not the country's code would silently match nothing.
  if (*country == Country{'U', 'K'}) {
    throw InputError(quote_unless_secret(code) + " is not a country code",
                     "the United Kingdom is \"country:GB\"");
  }
  return *country;
}

Asn asn_entry(std::string_view text) {
  const auto number = parse_asn(text);
  if (!number || *number == 0) {
    throw InputError(quote_unless_secret(text) + " is not an autonomous system number",
                     "write it as in \"AS64500\"; numbers run from 1 to 4294967295");
  }
  return {*number};
}

std::string hint_for_entry(std::string_view text) {
  if (parse_asn(text) && !may_be_secret(text))
    return fmt::format("for an autonomous system, write \"AS{}\"", text);
  if (parse_country(text)) return fmt::format("for a country, write \"country:{}\"", text);
  if (parse_address(text.substr(0, text.find('/')))) {
    return "a prefix length runs from 0 to 32 for IPv4, and to 128 for IPv6";
  }
  return "write 192.0.2.1, 192.0.2.0/24, 192.0.2.1-192.0.2.9, AS64500 or country:AQ";
}

}  // namespace

SourceEntry parse_source_entry(std::string_view text) {
  constexpr std::string_view kCountryTag = "country:";
  text = trim(text);
  if (const auto prefix = parse_prefix(text)) return unmap_nat64(prefix->range());
  if (equal_ignoring_case(text.substr(0, kCountryTag.size()), kCountryTag)) {
    return country_entry(trim(text.substr(kCountryTag.size())));
  }
  if (text.size() > 2 && equal_ignoring_case(text.substr(0, 2), "AS")) return asn_entry(text);
  if (const std::size_t dash = text.find('-'); dash != std::string_view::npos) {
    const auto first = parse_address(trim(text.substr(0, dash)));
    const auto last = parse_address(trim(text.substr(dash + 1)));
    if (first && last) return unmap_nat64(checked_range(*first, *last));
  }
  throw InputError(quote_unless_secret(text) + " is not an address, a network, an ASN or a country",
                   hint_for_entry(text));
}

// A list is held to what a write that stops early leaves of a length, since feeds do have rows such
// as "10.1.2.3/8". A ban is held to what a slip of the hand gives too.
void refuse_mistyped_length(std::string_view text, ListUse use) {
  const bool is_ban = use == ListUse::kBan;
  const int longest_ipv4 = 96 + (is_ban ? 15 : 3);
  const int longest_ipv6 = is_ban ? 31 : 12;
  text = trim(text);
  const auto prefix = parse_prefix(text);
  if (!prefix || prefix->length > (prefix->base.is_ipv4() ? longest_ipv4 : longest_ipv6) ||
      parse_address(text.substr(0, text.find('/'))) == prefix->base)
    return;
  throw InputError(
      fmt::format("{} looks cut short or mistyped: it would {} all of {}", quote(text),
                  is_ban ? "ban" : "cover", to_string(*prefix)),
      fmt::format("correct the length, or write {} if that is meant", to_string(*prefix)));
}

}  // namespace headgate
