#include "replay/aws_logs.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "base/text.hpp"
#include "replay/log_fields.hpp"

namespace headgate::replay {
namespace {

constexpr auto kAlbTypes =
    std::to_array<std::string_view>({"http", "https", "h2", "grpcs", "ws", "wss"});

constexpr auto kCloudFrontNames =
    std::to_array<std::string_view>({"date", "time", "c-ip", "cs-method", "cs-uri-stem",
                                     "sc-status", "time-taken", "x-forwarded-for"});
// For lines that have lost their header.
constexpr std::string_view kCloudFrontDefault =
    "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(Referer) "
    "cs(User-Agent) cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id x-host-header "
    "cs-protocol cs-bytes time-taken x-forwarded-for";

}  // namespace

// TYPE END BALANCER CLIENT:PORT TARGET:PORT SECONDS SECONDS SECONDS STATUS TARGET-STATUS RECEIVED
// SENT "REQUEST" "AGENT" CIPHER PROTOCOL GROUP "TRACE" "DOMAIN" "CERTIFICATE" PRIORITY START ...
std::optional<LineReading> read_alb_line(std::string_view line, TimeReader& times,
                                         LoggedRequest& request) {
  if (std::ranges::count(kAlbTypes, take_word(line)) == 0) return std::nullopt;
  const auto end = times.read(take_word(line));
  if (!end) return std::nullopt;
  take_word(line);
  if (!read_peer(without_port(take_word(line)), request))
    return unreadable("it has no client's address where an ALB writes one");
  skip_words(line, 4);
  const auto status = parse_status(take_word(line));
  skip_words(line, 3);
  const auto request_line = take_request_line(line);
  if (!status || !request_line) return unreadable("it lacks its status or its request");
  request.status = *status;
  take_quoted(line);
  skip_words(line, 7);
  const auto start = parse_log_time(take_word(line));
  request.at =
      start_of_request(*end, std::chrono::duration<double>(*end - start.value_or(*end)).count());
  const LineReading reading = read_request_line(unescaped(*request_line), request);
  request.path = std::string(path_of_url(request.path));
  return reading;
}

CloudFrontLog::CloudFrontLog(bool wants_forwarded_for) : wants_forwarded_for_(wants_forwarded_for) {
  read_field_names(kCloudFrontDefault);
}

void CloudFrontLog::read_field_names(std::string_view names) {
  constexpr std::size_t kMaxFields = 256;
  meanings_.clear();
  while (!(names = trim(names)).empty() && meanings_.size() < kMaxFields) {
    const std::string_view name = names.substr(0, names.find_first_of(" \t"));
    meanings_.push_back(std::ranges::find(kCloudFrontNames, name) - kCloudFrontNames.begin());
    names.remove_prefix(name.size());
  }
}

std::optional<LineReading> CloudFrontLog::read(std::string_view line, LoggedRequest& request) {
  constexpr std::string_view kHeader = "#Fields:";
  constexpr std::size_t kDateBytes = 10;
  if (line.starts_with("#Version:")) return kNoRequest;
  if (line.starts_with(kHeader)) {
    read_field_names(line.substr(kHeader.size()));
    has_header_ = true;
    return kNoRequest;
  }
  const bool starts_with_date =
      line.size() > kDateBytes && line[kDateBytes] == '\t' && line[4] == '-';
  if (!starts_with_date && (!has_header_ || line.find('\t') == kNotFound)) return std::nullopt;

  std::array<std::string_view, kCloudFrontNames.size()> values;
  for (const std::size_t meaning : meanings_) {
    if (line.empty()) return unreadable("it has fewer fields than CloudFront's header names");
    const std::string_view value = line.substr(0, line.find('\t'));
    if (meaning < values.size()) values[meaning] = unless_dash(value);
    line.remove_prefix(std::min(line.size(), value.size() + 1));
  }
  const auto& [date, time, peer, method, path, status, seconds, forwarded_for] = values;
  const auto end = times_.read(std::string(date).append(" ").append(time));
  if (!end) return unreadable("its date and time are not where CloudFront writes them");
  if (!read_peer(peer, request)) return unreadable("its c-ip is not an address");
  // The time has whole seconds.
  request.at = start_of_request(*end, std::floor(parse_number<double>(seconds).value_or(0)));
  request.status = parse_status(status).value_or(0);
  request.method = method;
  request.path = path;
  if (wants_forwarded_for_) {
    request.forwarded_for = forwarded_for;
    for (std::size_t at = 0; (at = request.forwarded_for.find("%20", at)) != kNotFound;)
      request.forwarded_for.replace(at, 3, "   ");
  }
  return LineReading{};
}

}  // namespace headgate::replay
