#pragma once

// The pieces that the formats of access logs have in common.

#include <optional>
#include <string>
#include <string_view>

#include "base/number.hpp"
#include "replay/log_line.hpp"

namespace headgate::replay {

inline constexpr auto kNotFound = std::string_view::npos;

inline LineReading unreadable(std::string_view problem) {
  return {LineReading::Kind::kUnreadable, problem};
}
inline constexpr LineReading kNoRequest{LineReading::Kind::kOther};

// Servers write "-" for what is absent.
inline std::string_view unless_dash(std::string_view text) { return text == "-" ? "" : text; }

// Each of these removes what it returns from the start of the text, and the spaces after it.
std::string_view take_word(std::string_view& text);
void skip_words(std::string_view& text, int count);
// Absent unless the text starts with a whole field in double quotes.
std::optional<std::string_view> take_quoted(std::string_view& text);
// Likewise, but it may hold bare quotes, which Traefik and Envoy do not escape.
std::optional<std::string_view> take_request_line(std::string_view& text);

// 0 for a request that got no answer.
std::optional<int> parse_status(std::string_view text);

// nginx writes \xHH, and Apache also \" and \\.
std::string unescaped(std::string_view text);

// Where a port is always written, so that 2001:db8::1:443 is 2001:db8::1.
inline std::string_view without_port(std::string_view text) {
  return text.substr(0, text.rfind(':'));
}

// Of "https://example.com/a" or "example.com/a"; other text stays as it is.
std::string_view path_of_url(std::string_view url);

// From an address, or a chain of them as in X-Forwarded-For, whose last hop stands for the peer.
// False if that is no address.
bool read_peer(std::string_view hops, LoggedRequest& request);

// Scanners and TLS handshakes on a plain port are logged too, but never reach a limiter.
LineReading read_request_line(std::string_view line, LoggedRequest& request);

}  // namespace headgate::replay
