#include "identity/client_address.hpp"

#include <string>

#include "base/number.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

// Where the quoted string that ends at `close` begins. Within one, a backslash escapes each quote.
std::size_t opening_quote(std::string_view text, std::size_t close) {
  for (std::size_t at = close; at-- > 0;) {
    if (text[at] == '"' && (at == 0 || text[at - 1] != '\\')) return at;
  }
  return std::string_view::npos;
}

// Removes and returns what follows the last separator outside a quoted string. Reading from the
// right keeps a stray quote of the client's from hiding what its proxy added.
std::string_view take_last_item(std::string_view& list, char separator) {
  std::size_t start = list.size();
  for (; start > 0 && list[start - 1] != separator; --start) {
    if (list[start - 1] != '"') continue;
    const std::size_t open = opening_quote(list, start - 1);
    if (open == std::string_view::npos) {
      start = list.rfind(separator, start - 1) + 1;
      break;
    }
    start = open + 1;
  }
  const std::string_view item = list.substr(start);
  list = list.substr(0, start == 0 ? 0 : start - 1);
  return trim(item);
}

// RFC 7239: for=192.0.2.1;proto=https
std::string_view for_parameter(std::string_view element) {
  constexpr std::string_view kName = "for=";
  // The bound keeps a run of stray quotes from taking quadratic time.
  constexpr int kMaxParameters = 16;
  for (int parameter = 0; parameter < kMaxParameters && !element.empty(); ++parameter) {
    const std::string_view pair = take_last_item(element, ';');
    if (equal_ignoring_case(pair.substr(0, kName.size()), kName)) return pair.substr(kName.size());
  }
  return {};
}

std::string_view without_enclosing(std::string_view text, char open, char close) {
  const bool enclosed = text.size() >= 2 && text.front() == open && text.back() == close;
  return enclosed ? text.substr(1, text.size() - 2) : text;
}

std::optional<Address> parse_host(std::string_view text) {
  text = without_enclosing(text, '[', ']');
  return parse_address(text.substr(0, text.find('%')));
}

// RFC 7239 lets a proxy obfuscate the port, as "_name".
bool is_port(std::string_view text) { return text.starts_with('_') || parse_port(text); }

}  // namespace

std::optional<Address> parse_hop(std::string_view text) {
  if (const auto bare = parse_address(text)) return bare;
  text = trim(text);
  if (text.starts_with("unix:")) return Address::from_ipv4(0x7f000001);
  if (text.find('=') != std::string_view::npos) text = for_parameter(text);
  text = without_enclosing(text, '"', '"');
  std::string unescaped;
  if (text.find('\\') != std::string_view::npos) {
    std::erase(unescaped = text, '\\');
    text = unescaped;
  }
  if (const auto host = parse_host(text)) return host;
  // CloudFront appends a port even to an IPv6 address without brackets.
  if (!is_port(take_last_item(text, ':'))) return std::nullopt;
  return parse_host(text);
}

ClientAddress find_client(Address peer, std::string_view forwarded_for, const AddressSet& proxies) {
  const auto client_at = [](Address address, bool behind_proxy) {
    const Address own = unmap_nat64(address);
    return ClientAddress{
        .address = own, .behind_proxy = behind_proxy, .behind_nat64 = own != address};
  };
  ClientAddress client = client_at(peer, false);
  while (!forwarded_for.empty() && proxies.contains(client.address)) {
    const std::string_view entry = take_last_item(forwarded_for, ',');
    if (entry.empty()) continue;
    const auto hop = parse_hop(entry);
    if (!hop) return client;
    client = client_at(*hop, true);
  }
  if (const std::string_view claimed = take_last_item(forwarded_for, ','); !claimed.empty())
    client.claimed_client_hash = std::hash<std::string_view>()(claimed);
  return client;
}

}  // namespace headgate
