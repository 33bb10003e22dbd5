#include <arpa/inet.h>

#include <algorithm>

#include "fuzz/targets.hpp"
#include "geo/source_list.hpp"
#include "identity/client_address.hpp"

namespace headgate::fuzz {
namespace {

void check_spelling(Address address) {
  require(parse_address(to_string(address)) == address, "an address round-trips");
  std::array<char, INET6_ADDRSTRLEN> theirs{};
  inet_ntop(AF_INET6, address.bytes().data(), theirs.data(), theirs.size());
  // The C library writes the end of some addresses with dots.
  if (std::ranges::count(theirs, '.') == 0)
    require(to_string(address) == theirs.data(), "an address is spelled as inet_ntop spells it");
}

bool check_address(std::string_view text) {
  std::array<std::uint8_t, 16> bytes{};
  std::ranges::copy(text.substr(0, bytes.size()), bytes.begin());
  check_spelling(Address::from_bytes(bytes));

  const auto prefix = parse_prefix(text);
  if (const auto address = parse_address(text)) {
    check_spelling(*address);
    require(prefix == Prefix{*address}, "an address is a prefix of itself alone");
    require(client_prefix(*address, 64).contains(*address), "a client holds its address");
  }
  if (prefix) {
    require(parse_prefix(to_string(*prefix)) == prefix, "a prefix round-trips");
    require(prefix->contains(prefix->base), "a prefix holds its base");
    require(std::get<Range>(parse_source_entry(text)) == prefix->range(), "a list takes a prefix");
  }
  const auto entry = unless_refused([&] { return parse_source_entry(text); });
  if (const Range* range = entry ? std::get_if<Range>(&*entry) : nullptr)
    require(range->first <= range->last, "a range ascends");
  return entry.has_value();
}

bool check_forwarding(std::string_view header) {
  static const AddressSet kProxies(
      {parse_prefix("10.0.0.0/8")->range(), parse_prefix("fd00::/8")->range()});
  const Address proxy = *parse_address("10.0.0.1");
  const Address stranger = *parse_address("198.51.100.7");
  const std::string text(header);

  if (const auto hop = parse_hop(header)) {
    const std::string bare = to_string(*hop);
    const std::string with_port = hop->is_ipv4() ? bare + ":443" : "[" + bare + "]:443";
    for (const std::string& spelling : {bare, with_port, "for=\"" + with_port + "\";proto=https"})
      require(parse_hop(spelling) == hop, "each spelling of a hop is one address");
  }
  const ClientAddress direct = find_client(stranger, header, kProxies);
  require(direct.address == stranger && !direct.behind_proxy, "only a proxy is believed");
  require(find_client(proxy, text + ", 198.51.100.7", kProxies).address == stranger,
          "nothing that a client writes outweighs what its proxy adds");

  const ClientAddress client = find_client(proxy, header, kProxies);
  require(find_client(proxy, text + ",10.0.0.1", kProxies).address == client.address,
          "one more proxy on the way changes nothing");
  if (!kProxies.contains(client.address)) {
    require(find_client(proxy, "203.0.113.9," + text, kProxies).address == client.address,
            "nothing left of the client counts");
  }
  return client.behind_proxy;
}

}  // namespace

Target addresses() {
  return {"addresses",
          check_address,
          {"192.0.2.1", "192.0.2.0/24", "2001:db8::1", "2001:db8:0:0:1::/80",
           "::ffff:192.0.2.1/120", "192.0.2.1 - 192.0.2.9", "AS64500", "country:AQ", "::/0"},
          {"::", ":0", "ffff:", "/128", "/32", "/0", "255", ".0", "-", "AS", "country:"}};
}

Target forwarding() {
  return {"forwarding",
          check_forwarding,
          {"192.0.2.1", "192.0.2.1, 10.1.1.1,fd00::2", "[2001:db8::1]:443, 10.0.0.2:80",
           R"(for="[2001:db8::1%eth0]:4711";proto=https, for=10.0.0.3)", "unknown, unix:"},
          {",", ", 10.0.0.9", "for=", "\"", "[", "]", ":80", "%", ";", "::ffff:", "unix:"}};
}

}  // namespace headgate::fuzz
