#include "replay/combined_log.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "base/text.hpp"
#include "identity/client_address.hpp"
#include "replay/log_fields.hpp"

namespace headgate::replay {
namespace {

// A field that may hold addresses: a word, a list with commas, or either in quotes or parentheses.
struct AddressField {
  std::string_view text;
  bool is_quoted = false;
  bool is_enclosed = false;

  [[nodiscard]] bool is_list() const { return text.find(',') != kNotFound; }
  [[nodiscard]] bool has_address() const {
    return parse_hop(text.substr(text.rfind(',') + 1)).has_value();
  }
  [[nodiscard]] bool has_port() const {
    return !is_list() && text.find(':') != kNotFound && !parse_address(text) &&
           parse_port(text.substr(text.rfind(':') + 1));
  }
  // The peer is one address, and is always there.
  [[nodiscard]] bool is_header() const {
    return is_list() || is_quoted || (is_enclosed && unless_dash(text).empty());
  }
};

AddressField take_address_field(std::string_view& head) {
  if (const auto quoted = take_quoted(head)) return {*quoted, true, true};
  if (const std::size_t close = head.starts_with('(') ? head.find(')') : kNotFound;
      close != kNotFound) {
    const std::string_view text = head.substr(1, close - 1);
    head = trim(head.substr(close + 1));
    return {text, false, true};
  }
  std::size_t end = head.find(' ');
  while (end != kNotFound && end != 0 && head[end - 1] == ',') end = head.find(' ', end + 1);
  const std::string_view text = head.substr(0, end);
  head = trim(head.substr(text.size()));
  return {text};
}

bool is_host_name(std::string_view text) {
  text = without_port(text);
  const bool ends_in_letter = !text.empty() && text.back() >= 'a' && text.back() <= 'z';
  return text == "_" || text == "localhost" || (ends_in_letter && text.find('.') != kNotFound);
}

// IDENT USER, after the addresses. False if further fields make it unclear which is the user.
bool read_user(std::string_view head, LoggedRequest& request) {
  if (head == "- -") return true;
  const std::string_view ident = take_word(head);
  if (head.empty()) return unless_dash(ident).empty() || is_host_name(ident);
  // ingress-nginx up to 0.25 repeats the client: ADDRESS - [ADDRESS] - USER
  if (const std::size_t end = head.find("] - "); head.starts_with('[') && end != kNotFound) {
    request.forwarded_for = head.substr(1, end - 1);
    head.remove_prefix(end + 4);
  } else if (ident != "-" && head.starts_with("- ")) {
    head.remove_prefix(2);  // that was a host or a port, and this is the ident
  }
  if (head == "\"\"" || head.find_first_not_of("- ") == kNotFound) return true;
  std::string_view rest = head;
  const AddressField first = take_address_field(rest);
  if (first.text == "-" || first.is_quoted || head.ends_with(" -") ||
      parse_hop(first.text.substr(0, first.text.find(','))))
    return false;
  request.user = unescaped(head);
  request.user_is_login = true;
  return true;
}

// As nginx writes $upstream_addr. A load balancer that forwards a port has clients on the Internet.
bool is_upstream_address(const AddressField& field) {
  const AddressField last{trim(field.text.substr(field.text.rfind(',') + 1))};
  if (last.text.starts_with("unix:")) return true;
  const auto address = last.has_port() ? parse_hop(last.text) : std::nullopt;
  if (!address) return false;
  if (!address->is_ipv4()) return address->bits == 1 || address->bits >> 121 == 0x7e;
  const std::uint32_t bits = address->ipv4();
  return bits >> 24 == 10 || bits >> 24 == 127 || bits >> 20 == 0xac1 || bits >> 16 == 0xc0a8;
}

// COUNT "ROUTER" "SERVER" 12ms
bool is_traefik_tail(std::string_view tail) {
  if (!tail.ends_with("ms")) return false;
  for (int word = 0; word < 3; ++word) tail = tail.substr(0, tail.rfind(' '));
  const std::size_t space = tail.rfind(' ');
  return space != kNotFound && parse_number<std::uint64_t>(tail.substr(space + 1));
}

// LENGTH SECONDS [UPSTREAM] from ingress-nginx, or rt=SECONDS as nginx's own guides have it.
std::optional<double> duration_in(std::string_view tail) {
  const std::string_view first = take_word(tail);
  if (first.starts_with("rt=")) return parse_number<double>(first.substr(3));
  const std::string_view second = take_word(tail);
  return tail.starts_with('[') ? parse_number<double>(second) : std::nullopt;
}

}  // namespace

std::string_view CombinedLog::read_addresses(std::string_view& head, LoggedRequest& request) {
  constexpr std::string_view kNoAddress = "it does not start with the client's address";
  // A host may come first, and with it a port or a request's id.
  constexpr int kMaxLeadingFields = 2;
  AddressField first = take_address_field(head);
  AddressField leading;
  for (int skipped = 0; !first.has_address(); ++skipped) {
    if (skipped == kMaxLeadingFields || (skipped > 0 && first.text == "-")) return kNoAddress;
    leading = first;
    first = take_address_field(head);
  }

  std::string_view rest = head;
  const AddressField second = head.starts_with("- ") ? AddressField{} : take_address_field(rest);
  if (!second.has_address() && !second.is_header()) {
    // With a dash or a name where the client would follow it, this may be a virtual host.
    const bool has_third_field =
        head.substr(std::min(head.find(' '), head.size())).starts_with(" - ");
    if (has_third_field && leading.text.empty() && (first.has_port() || seen_host_first_))
      return "it starts with an address that could be the server's";
    seen_host_first_ = seen_host_first_ || is_host_name(leading.text);
    return read_peer(first.text, request) ? "" : kNoAddress;
  }
  head = rest;

  // Apache's vhost_combined starts with HOST:PORT.
  bool host_first = first.has_port() && !second.has_port() && !second.is_enclosed;
  bool forwarded_first = !host_first && first.is_header();
  bool forwarded_second = !host_first && second.is_header();
  if (!host_first && !forwarded_first && !forwarded_second && !second.has_port()) {
    host_first = seen_host_first_ && leading.text.empty();
    forwarded_first = seen_forwarded_first_;
    forwarded_second = seen_forwarded_second_;
  }
  if (std::ranges::count(std::array{host_first, forwarded_first, forwarded_second}, true) != 1)
    return "it starts with two addresses, and either could be the client's";
  seen_forwarded_first_ = seen_forwarded_first_ || forwarded_first;
  seen_forwarded_second_ = seen_forwarded_second_ || forwarded_second;
  if (!host_first) request.forwarded_for = unless_dash((forwarded_first ? first : second).text);
  return read_peer((forwarded_second ? first : second).text, request) ? "" : kNoAddress;
}

void CombinedLog::read_tail(std::string_view tail, LoggedRequest& request) const {
  take_word(tail);
  // A client could forge the fields after its agent there, since quotes are not escaped.
  if (is_traefik_tail(tail) || !take_quoted(tail) || !take_quoted(tail)) return;
  if (const auto field = take_quoted(tail)) {
    if (wants_forwarded_for_ && request.forwarded_for.empty() && !is_upstream_address({*field}))
      request.forwarded_for = unless_dash(*field);
  }
  // The time has whole seconds, so a fraction would move a request into the second before.
  if (!tail.empty())
    request.at = start_of_request(request.at, std::floor(duration_in(tail).value_or(0)));
}

std::optional<LineReading> CombinedLog::read(std::string_view line, LoggedRequest& request) {
  // A user's name can hold spaces and brackets, but no bare quote.
  std::size_t time_end = line.rfind("] ", line.find(" \""));
  if (time_end == kNotFound) time_end = line.find("] \"");  // after a quoted field
  const std::size_t time_start = time_end == kNotFound ? kNotFound : line.rfind('[', time_end);
  if (time_start == kNotFound || line.find('"', time_end) == kNotFound) return std::nullopt;
  const auto at = times_.read(line.substr(time_start + 1, time_end - time_start - 1));
  if (!at) return unreadable("its time is not a date");
  request.at = *at;

  std::string_view head = trim(line.substr(0, time_start));
  if (const auto problem = read_addresses(head, request); !problem.empty())
    return unreadable(problem);
  if (!read_user(head, request))
    return unreadable("it has further fields before its time, so its user is unclear");

  // A host or the status may stand before the request.
  std::string_view tail = trim(line.substr(time_end + 1));
  const auto early_status =
      tail.starts_with('"') ? std::nullopt : parse_status(unless_dash(take_word(tail)));
  auto request_line = take_request_line(tail);
  if (request_line && request_line->find(' ') == kNotFound && !early_status &&
      tail.starts_with('"') && tail.find(' ') < tail.find('"', 1))
    request_line = take_request_line(tail);
  const auto status =
      early_status
          ? early_status
          : parse_status(tail.starts_with('"') ? take_quoted(tail).value_or("") : take_word(tail));
  if (!request_line || !status) return unreadable("it has no status after the request");
  request.status = *status;
  read_tail(tail, request);
  return read_request_line(unescaped(*request_line), request);
}

}  // namespace headgate::replay
