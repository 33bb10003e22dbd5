#include "replay/json_log.hpp"

#include <fmt/format.h>

#include <algorithm>

#include <boost/json/monotonic_resource.hpp>

#include "base/text.hpp"
#include "replay/log_fields.hpp"

namespace headgate::replay {
namespace {

namespace json = boost::json;

std::optional<double> number_in(const json::value* value) {
  if (value == nullptr) return std::nullopt;
  if (value->is_number()) return value->to_number<double>();
  return value->is_string() ? parse_number<double>(value->get_string()) : std::nullopt;
}

// Caddy has a list of lines for each header. Of an identity, the last line counts.
std::string text_in(const json::value* value, bool joins_lines = false) {
  if (value == nullptr) return {};
  if (value->is_string()) return std::string(unless_dash(value->get_string()));
  if (value->is_int64()) return std::to_string(value->get_int64());
  std::string text;
  if (!value->is_array()) return text;
  for (const json::value& line : value->get_array()) {
    if (!line.is_string()) continue;
    if (!joins_lines) text.clear();
    text.append(text.empty() ? "" : ",").append(std::string_view(line.get_string()));
  }
  return text;
}

// nginx fills in a template. Without escape=json it writes \xHH, and a variable outside quotes can
// be empty, a dash or 000.
std::string repaired_nginx_json(std::string_view line) {
  std::string text;
  bool in_string = false;
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (in_string && line.substr(at, 2) == "\\x") {
      const auto byte = static_cast<unsigned char>(unescaped(line.substr(at, 4)).front());
      text +=
          byte < 0x80 ? fmt::format("\\u{:04x}", byte) : std::string(1, static_cast<char>(byte));
      at += 3;
      continue;
    }
    text += line[at];
    if (in_string && line[at] == '\\') {
      text += line.substr(++at, 1);
    } else if (line[at] == '"') {
      in_string = !in_string;
    } else if (!in_string && line[at] == ':') {
      const std::size_t end = std::min(line.find_first_not_of(" -0", at + 1), line.size());
      if (line.substr(end, 1) != "," && line.substr(end, 1) != "}") continue;
      text += "null";
      at = end - 1;
    }
  }
  return text;
}

// Docker and Fluent Bit; Filebeat, Vector and CloudWatch; the journal; Loki; Google Cloud.
std::string wrapped_line(const json::object& record) {
  for (const char* name : {"log", "message", "MESSAGE", "line", "textPayload"}) {
    const json::value* member = record.if_contains(name);
    if (member != nullptr && member->is_string()) return std::string(trim(member->get_string()));
  }
  return {};
}

void read_caller(const JsonFields& fields, LoggedRequest& request) {
  request.api_key = text_in(fields[kApiKeyField]);
  request.key_id = text_in(fields[kKeyIdField]);
  request.user_is_login = fields[kUserField] == nullptr && fields[kLoginField] != nullptr;
  request.user = text_in(fields[request.user_is_login ? kLoginField : kUserField]);
  request.tenant = text_in(fields[kTenantField]);
  request.tier = text_in(fields[kTierField]);
  request.authorization = text_in(fields[kAuthorizationField]);
}

LineReading read_target(const JsonFields& fields, LoggedRequest& request) {
  const std::string request_line = text_in(fields[kRequestLineField]);
  // Some layouts call the target "request".
  const bool is_target = request_line.find(' ') == kNotFound && request_line.find('/') != kNotFound;
  if (!request_line.empty() && !is_target) return read_request_line(request_line, request);
  request.method = text_in(fields[kMethodField]);
  request.path = path_of_url(is_target ? request_line : text_in(fields[kPathField]));
  return request.method.empty() && request.status == 400 ? kNoRequest : LineReading{};
}

}  // namespace

std::optional<Instant> JsonLog::read_start(const json::object& line) {
  const auto time_in = [&](const json::value* time) -> std::optional<Instant> {
    if (time == nullptr) return std::nullopt;
    if (!time->is_string()) return time_since_epoch(number_in(time).value_or(0));
    const json::value* date =
        time->get_string().find(':') == 2 ? line.if_contains("date") : nullptr;
    return times_.read(date != nullptr ? std::string_view(text_in(date) + " " + text_in(time))
                                       : std::string_view(time->get_string()));
  };
  if (const auto start = time_in(fields_[kStartTimeField])) return start;
  const auto end = time_in(fields_[kEndTimeField]);
  // Seconds always have a fraction; a whole number is in a unit that the line does not state.
  const json::value* duration = fields_[kDurationField];
  const bool in_seconds =
      duration != nullptr &&
      (duration->is_double() ||
       (duration->is_string() && duration->get_string().find('.') != kNotFound));
  return end && in_seconds ? start_of_request(*end, number_in(duration).value_or(0)) : end;
}

LineReading JsonLog::read_record(const json::value& line, LoggedRequest& request,
                                 std::string& wrapped) {
  const json::object& members = line.get_object();
  const bool has_level = members.contains("level");
  // Caddy's other messages share the stream, and its errors repeat their request.
  if (has_level && members.contains("msg") && members.contains("logger") &&
      !text_in(members.if_contains("logger")).starts_with("http.log.access"))
    return kNoRequest;
  fields_.collect(line);
  if (fields_[kStatusField] == nullptr && fields_[kPathField] == nullptr &&
      fields_[kRequestLineField] == nullptr) {
    wrapped = wrapped_line(members);
    if (has_level || text_in(members.if_contains("stream")) == "stderr") {
      if (!wrapped.empty() || fields_[kPeerField] == nullptr) return kNoRequest;
    }
  }

  const auto at = read_start(members);
  if (!at) return unreadable("it has no readable time, such as msec, ts or time_iso8601");
  request.at = *at;
  const std::string forwarded_for = text_in(fields_[kForwardedForField], true);
  const bool has_peer = fields_[kPeerField] != nullptr;
  if (!read_peer(has_peer ? text_in(fields_[kPeerField]) : forwarded_for, request))
    return unreadable("it has no address, such as remote_addr");
  if (has_peer && request.forwarded_for.empty()) request.forwarded_for = forwarded_for;
  if (const double status = number_in(fields_[kStatusField]).value_or(0);
      status > 0 && status < 1000)
    request.status = static_cast<int>(status);
  read_caller(fields_, request);
  request.host = text_in(fields_[kHostField]);
  return read_target(fields_, request);
}

LineReading JsonLog::read(std::string_view line, LoggedRequest& request, std::string& wrapped) {
  json::monotonic_resource memory(arena_.data(), arena_.size());
  json::error_code error;
  parser_.reset(&memory);
  parser_.write(line, error);
  if (error) {
    parser_.reset(&memory);
    parser_.write(repaired_nginx_json(line), error);
  }
  const LineReading reading =
      error ? unreadable("not valid JSON") : read_record(parser_.release(), request, wrapped);
  parser_.reset();  // while its memory still exists
  return reading;
}

}  // namespace headgate::replay
