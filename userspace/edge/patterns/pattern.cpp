#include "edge/patterns/pattern.hpp"

#include <algorithm>

namespace headgate {
namespace {

void require_bits(hg_pattern& pattern, int place, int bytes, Uint128 mask, Uint128 value) {
  auto* masks = reinterpret_cast<std::uint8_t*>(pattern.mask);
  auto* values = reinterpret_cast<std::uint8_t*>(pattern.value);
  for (int i = place + bytes - 1; i >= place; --i, mask >>= 8, value >>= 8) {
    masks[i] |= static_cast<std::uint8_t>(mask);
    values[i] |= static_cast<std::uint8_t>(value & mask);
  }
}

void require_condition(PatternMatcher& matcher, const Condition& condition) {
  const auto& [field, first, last] = condition;
  hg_pattern& pattern = matcher.headers;
  require_bits(pattern, 0, 1, 0xf0, field->version << 4);
  if (field->protocol) {
    require_bits(pattern, protocol_offset(field->version), 1, 0xff, *field->protocol);
    __u32& least = pattern.least[HG_TRANSPORT_BYTES];
    least = std::max<__u32>(least, field->offset + field->bytes);
  }
  if (field->kind == FieldKind::kTtl || field->kind == FieldKind::kLength) {
    const hg_measure measure = field->kind == FieldKind::kTtl ? HG_TTL : HG_LENGTH;
    pattern.least[measure] = static_cast<__u32>(first);
    pattern.span[measure] = static_cast<__u32>(last - first);
  } else if (field->kind == FieldKind::kAsn) {
    matcher.origin.asn = static_cast<std::uint32_t>(first);
  } else if (field->kind == FieldKind::kCountry) {
    matcher.origin.country = {static_cast<char>(first >> 8), static_cast<char>(first)};
  } else {
    require_bits(pattern, field->place(), field->bytes,
                 field->mask != 0 ? field->mask : ~(first ^ last), first);
  }
}

}  // namespace

bool Condition::holds_for(const PacketSample& sample) const {
  const std::optional<Uint128> value = field->value_in(sample);
  return value && first <= *value && *value <= last;
}

bool Pattern::fits(const PacketSample& sample) const {
  return std::ranges::all_of(conditions, [&](const Condition& it) { return it.holds_for(sample); });
}

PatternMatcher Pattern::matcher() const {
  // Longer than any packet, and short of what a measure below the least wraps around to.
  constexpr __u32 kAnySpan = 1 << 20;
  PatternMatcher matcher;
  std::ranges::fill(matcher.headers.span, kAnySpan);
  for (const Condition& condition : conditions) require_condition(matcher, condition);
  return matcher;
}

}  // namespace headgate
