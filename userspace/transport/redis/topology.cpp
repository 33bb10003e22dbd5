#include "transport/redis/topology.hpp"

#include <boost/crc.hpp>

#include "base/number.hpp"

namespace headgate::redis {
namespace {

std::string host_or_asked(std::string_view host, const HostPort& asked) {
  return host.empty() ? asked.host : std::string(host);
}

}  // namespace

std::uint16_t slot_of(std::string_view key) {
  if (const auto open = key.find('{'); open != std::string_view::npos) {
    const auto close = key.find('}', open);
    if (close != std::string_view::npos && close > open + 1)
      key = key.substr(open + 1, close - open - 1);
  }
  boost::crc_xmodem_t crc;
  crc.process_bytes(key.data(), key.size());
  return static_cast<std::uint16_t>(crc.checksum() % kSlots);
}

std::vector<SlotRange> parse_cluster_slots(const Reply& reply, const HostPort& asked) {
  std::vector<SlotRange> ranges;
  for (const Reply& entry : reply.elements) {
    if (entry.elements.size() < 3 || entry.elements[2].elements.size() < 2) return {};
    const std::int64_t first = entry.elements[0].integer;
    const std::int64_t last = entry.elements[1].integer;
    if (first < 0 || last < first || last >= kSlots) return {};
    const std::vector<Reply>& owner = entry.elements[2].elements;
    if (owner[1].integer < 1 || owner[1].integer > UINT16_MAX) return {};
    ranges.push_back(
        {static_cast<std::uint16_t>(first),
         static_cast<std::uint16_t>(last),
         {host_or_asked(owner[0].text, asked), static_cast<std::uint16_t>(owner[1].integer)}});
  }
  return ranges;
}

std::vector<SlotRange> parse_sentinel_primary(const Reply& reply) {
  if (reply.elements.size() != 2) return {};
  const auto port = parse_port(reply.elements[1].text);
  if (port.value_or(0) == 0 || reply.elements[0].text.empty()) return {};
  return {{0, kSlots - 1, {reply.elements[0].text, *port}}};
}

std::optional<HostPort> parse_redirection(std::string_view error, const HostPort& asked) {
  const std::string_view target = error.substr(error.rfind(' ') + 1);
  const auto colon = target.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const auto port = parse_port(target.substr(colon + 1));
  if (port.value_or(0) == 0) return std::nullopt;
  return HostPort{host_or_asked(target.substr(0, colon), asked), *port};
}

}  // namespace headgate::redis
