// A pattern in words, and as a tcpdump filter.
#include <fmt/format.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <span>

#include "edge/compile/address_halves.hpp"
#include "edge/patterns/pattern.hpp"

namespace headgate {
namespace {

std::string protocol_word(std::uint32_t protocol) {
  switch (protocol) {
    case IPPROTO_TCP:
      return "tcp";
    case IPPROTO_UDP:
      return "udp";
    case IPPROTO_ICMP:
    case IPPROTO_ICMPV6:
      return "icmp";
    default:
      return std::to_string(protocol);
  }
}

std::string prefix_text(const Condition& condition) {
  const Address host_bits{condition.first ^ condition.last};
  return to_string(
      Prefix{address_of(*condition.field, condition.first),
             128 - std::popcount(high_half(host_bits)) - std::popcount(low_half(host_bits))});
}

// Takes the first condition, with the payload bytes that follow it without a gap.
std::span<const Condition> take_run(std::span<const Condition>& conditions, bool as_one_load) {
  std::size_t count = 1;
  while (count < conditions.size() && conditions[0].field->kind == FieldKind::kPayload &&
         conditions[count].field->kind == FieldKind::kPayload &&
         conditions[count].field == conditions[0].field + count)
    ++count;
  if (as_one_load) count = std::bit_floor(std::min<std::size_t>(count, 4));
  const auto run = conditions.first(count);
  conditions = conditions.subspan(count);
  return run;
}

std::string hex_of(std::span<const Condition> bytes) {
  std::string text = "0x";
  for (const Condition& byte : bytes)
    text += fmt::format("{:02x}", static_cast<unsigned>(byte.first));
  return text;
}

std::string words_for(std::span<const Condition> run) {
  const HeaderField& field = *run[0].field;
  const int shift = field.mask == 0 ? 0 : std::countr_zero(field.mask);
  const auto first = static_cast<std::uint32_t>(run[0].first) >> shift;
  const auto last = static_cast<std::uint32_t>(run[0].last) >> shift;
  switch (field.kind) {
    case FieldKind::kVersion:
      return fmt::format("IPv{}", first);
    case FieldKind::kProtocol:
      return "protocol " + protocol_word(first);
    case FieldKind::kBits:
      return fmt::format("{} {:#x}", field.name, first);
    case FieldKind::kAddress:
      return fmt::format("{} {}", field.name, prefix_text(run[0]));
    case FieldKind::kPayload:
      return fmt::format("{} {} at byte {}", field.name, hex_of(run),
                         field.offset - (field.protocol == IPPROTO_TCP ? 20 : 8));
    case FieldKind::kAsn:
      return fmt::format("AS{}", first);
    case FieldKind::kCountry:
      return fmt::format("country {}{}", static_cast<char>(first >> 8), static_cast<char>(first));
    default:
      return first == last ? fmt::format("{} {}", field.name, first)
                           : fmt::format("{} {} to {}", field.name, first, last);
  }
}

// tcpdump finds the transport header only in IPv4.
std::string load_of(const HeaderField& field, std::size_t bytes) {
  const bool ipv6 = field.version == 6;
  const std::string header = ipv6 ? "ip6" : field.protocol ? protocol_word(*field.protocol) : "ip";
  const std::string load = fmt::format("{}[{}{}]", header, ipv6 ? field.place() : field.offset,
                                       bytes == 1 ? "" : fmt::format(":{}", bytes));
  return field.mask == 0 ? load : fmt::format("{} & {:#x}", load, field.mask);
}

std::string protocol_test(int version, std::uint32_t protocol) {
  if (version == 4 && (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP))
    return protocol_word(protocol);
  return fmt::format("{}[{}] = {}", version == 4 ? "ip" : "ip6", protocol_offset(version),
                     protocol);
}

// Empty if the rest of the filter says it.
std::string test_for(std::span<const Condition> run) {
  const HeaderField& field = *run[0].field;
  // IPv6 states its length without the header.
  const std::uint32_t unstated =
      field.kind == FieldKind::kLength && field.version == 6 ? HG_IPV6_HEADER_BYTES : 0;
  const auto first = std::max(static_cast<std::uint32_t>(run[0].first), unstated) - unstated;
  const auto last = static_cast<std::uint32_t>(run[0].last) - unstated;
  switch (field.kind) {
    case FieldKind::kVersion:
    case FieldKind::kAsn:
    case FieldKind::kCountry:
      return {};
    case FieldKind::kProtocol:
      return protocol_test(field.version, first);
    case FieldKind::kAddress:
      return fmt::format("{} {}", field.primitive, prefix_text(run[0]));
    case FieldKind::kPayload:
      return fmt::format("{} = {}", load_of(field, run.size()), hex_of(run));
    default:
      if (!field.primitive.empty()) return fmt::format("{} {}", field.primitive, first);
      const std::string load = load_of(field, field.bytes);
      return first == last ? fmt::format("{} = {}", load, first)
                           : fmt::format("{0} >= {1} and {0} <= {2}", load, first, last);
  }
}

}  // namespace

std::string Pattern::words() const {
  std::vector<std::string> parts;
  for (std::span rest(conditions); !rest.empty();)
    parts.push_back(words_for(take_run(rest, false)));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string Pattern::tcpdump_filter() const {
  const int version = conditions.front().field->version;
  std::vector<std::string> tests{version == 4 ? "ip" : "ip6"};
  const auto add = [&](std::string test) {
    if (!test.empty() && std::ranges::count(tests, test) == 0) tests.push_back(std::move(test));
  };
  for (std::span rest : {std::span(scope), std::span(conditions)}) {
    while (!rest.empty()) {
      const auto run = take_run(rest, true);
      if (const auto protocol = run[0].field->protocol) add(protocol_test(version, *protocol));
      add(test_for(run));
    }
  }
  std::vector<std::string> sources;
  sources.reserve(networks.size());
  for (const Prefix& network : networks)
    sources.push_back("src net " + to_string(version == 6 ? nat64_form(network) : network));
  if (!sources.empty()) add(fmt::format("({})", fmt::join(sources, " or ")));
  return fmt::format("{}", fmt::join(tests, " and "));
}

}  // namespace headgate
