#include <fmt/format.h>

#include "base/number.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/table.hpp"
#include "config/load_policy.hpp"
#include "edge/compile/plan.hpp"

namespace headgate::cli {
namespace {

Protocol probe_protocol(const Invocation& invocation) {
  const auto given = invocation.value("protocol");
  if (!given)
    return invocation.has("syn") || invocation.has("port") ? Protocol::kTcp : Protocol::kAny;
  const std::string name = lowercase(*given);
  if (name == "tcp") return Protocol::kTcp;
  if (invocation.has("syn")) throw InputError("--syn needs --protocol tcp");
  if (name == "udp") return Protocol::kUdp;
  if (name == "icmp") return Protocol::kIcmp;
  throw InputError("unknown protocol " + quote_unless_secret(*given), "write tcp, udp or icmp");
}

std::optional<std::uint16_t> probe_port(const Invocation& invocation) {
  const auto given = invocation.value("port");
  if (!given) return std::nullopt;
  const auto port = parse_port(*given);
  if (!port)
    throw InputError(quote_unless_secret(*given) + " is not a port",
                     "write a number from 0 to 65535");
  return port;
}

Probe described_probe(const Invocation& invocation) {
  const std::string& text = invocation.operands.front();
  const auto source = parse_address(trim(text));
  if (!source)
    throw InputError(quote_unless_secret(text) + " is not an address",
                     "write 192.0.2.1 or 2001:db8::1");
  return {unmap_nat64(*source), probe_protocol(invocation), probe_port(invocation),
          invocation.has("syn")};
}

}  // namespace

void explain(const Invocation& invocation) {
  const Probe probe = described_probe(invocation);
  LoadedPolicy loaded = load_policy({invocation.paths.config});
  const EdgePlan plan(loaded.policy, loaded.warnings);
  const Explanation found = plan.explain(probe);

  const auto& [asn, country] = found.origin;
  const json::value result{
      {"address", to_string(probe.source)},
      {"asn", asn != 0 ? json::value(asn) : json::value()},
      {"asn_name", text_or_null(found.asn_name)},
      {"country", text_or_null({country.data(), country == Country{} ? 0 : country.size()})},
      {"rule", text_or_null(found.rule != nullptr ? found.rule->name : "")},
      {"verdict", found.verdict}};
  invocation.report(result, [&] {
    for (const auto& member : result.as_object())
      fmt::print("{:<10}{}\n", std::string_view(member.key()), shown(member.value()));
  });
}

}  // namespace headgate::cli
