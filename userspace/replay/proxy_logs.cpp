#include "replay/proxy_logs.hpp"

#include <algorithm>
#include <string>

#include "identity/client_address.hpp"
#include "replay/log_fields.hpp"

namespace headgate::replay {
namespace {

std::optional<Instant> bracketed_time(std::string_view word, TimeReader& times) {
  if (word.size() < 2 || !word.starts_with('[') || !word.ends_with(']')) return std::nullopt;
  return times.read(word.substr(1, word.size() - 2));
}

int skip_words_before_quote(std::string_view& text) {
  int count = 0;
  for (; !text.empty() && !text.starts_with('"'); ++count) take_word(text);
  return count;
}

// HAProxy writes #HH where nginx writes \xHH.
std::string haproxy_unescaped(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '#')
      escaped += "\\x";
    else
      escaped.append(c == '\\' ? 2 : 1, c);
  }
  return unescaped(escaped);
}

}  // namespace

// [START] "REQUEST" STATUS FLAGS RECEIVED SENT DURATION UPSTREAM-TIME "FORWARDED-FOR" "AGENT" ...
// Istio adds DETAILS TERMINATION "FAILURE" after the flags, and ends in LOCAL PEER SNI ROUTE.
std::optional<LineReading> read_envoy_line(std::string_view line, TimeReader& times,
                                           LoggedRequest& request) {
  constexpr int kEnvoyWords = 5;
  constexpr int kIstioWords = 3;
  if (!line.starts_with('[')) return std::nullopt;
  const auto at = bracketed_time(take_word(line), times);
  if (!at || !line.starts_with('"')) return std::nullopt;
  request.at = *at;
  const auto request_line = take_request_line(line);
  const auto status = parse_status(take_word(line));
  if (!request_line || !status) return unreadable("it has no status after the request");
  request.status = *status;
  if (const LineReading reading = read_request_line(*request_line, request);
      reading.kind != LineReading::Kind::kRequest)
    return reading;

  const int words = skip_words_before_quote(line);
  const bool is_istio =
      words == kIstioWords && take_quoted(line) && skip_words_before_quote(line) == kEnvoyWords - 1;
  const auto forwarded_for = take_quoted(line);
  if (!forwarded_for || (!is_istio && words != kEnvoyWords))
    return unreadable("it starts as Envoy's lines do, but is not in Envoy's or Istio's format");
  if (!is_istio) {
    if (read_peer(*forwarded_for, request)) return LineReading{};
    return unreadable("it has no address: Envoy logs one with use_remote_address");
  }
  request.forwarded_for = unless_dash(*forwarded_for);
  for (int word = 0; word < 2; ++word) line = line.substr(0, line.rfind(' '));
  const std::string_view peer = line.substr(line.rfind(' ') + 1);
  line = line.substr(0, line.rfind(' '));
  if (parse_hop(line.substr(line.rfind(' ') + 1)) && read_peer(peer, request)) return LineReading{};
  return unreadable("it has no peer's address where Istio writes one");
}

// ADDRESS:PORT [START] FRONTEND BACKEND/SERVER 0/0/0/0/0 STATUS ... {CAPTURES} "REQUEST"
std::optional<LineReading> read_haproxy_line(std::string_view line, TimeReader& times,
                                             LoggedRequest& request) {
  const std::string_view peer = take_word(line);
  const auto at = line.starts_with('[') ? bracketed_time(take_word(line), times) : std::nullopt;
  if (!at || line.starts_with('"') || peer.find(':') == kNotFound) return std::nullopt;
  // Such as "web/1: SSL handshake failure".
  if (take_word(line).ends_with(':')) return kNoRequest;
  take_word(line);
  if (std::ranges::count(take_word(line), '/') != 4)
    return unreadable("it starts as HAProxy's lines do, but is not in the format of httplog");
  const auto status = parse_status(take_word(line));
  const std::size_t quote = line.find('"');
  if (!status || quote == kNotFound) return unreadable("it lacks its status or its request");
  if (!read_peer(peer.starts_with("unix:") ? peer : without_port(peer), request))
    return unreadable("it does not start with the client's address");
  request.at = *at;
  request.status = *status;
  // A long line is cut short before its closing quote.
  line.remove_prefix(quote + 1);
  return read_request_line(haproxy_unescaped(line.substr(0, line.find('"'))), request);
}

}  // namespace headgate::replay
