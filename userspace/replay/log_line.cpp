#include "replay/log_line.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <ctime>
#include <vector>

#include <boost/json/monotonic_resource.hpp>
#include <boost/json/parser.hpp>

#include "base/text.hpp"
#include "limits/client_address.hpp"
#include "replay/log_time.hpp"

namespace headgate::replay {
namespace {

namespace json = boost::json;
using namespace std::chrono_literals;

constexpr auto kNotFound = std::string_view::npos;

LineReading unreadable(std::string_view problem) {
  return {LineReading::Kind::kUnreadable, problem};
}

template <typename Number>
std::optional<Number> whole_text_as(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// Most lines have the time of the one before, and strptime() is slow.
class TimeReader {
 public:
  std::optional<Instant> read(std::string_view text) {
    if (text != last_text_) last_ = parse_log_time(last_text_ = text);
    return last_;
  }

 private:
  std::string last_text_;
  std::optional<Instant> last_;
};

// Servers write "-" for what is absent.
std::string_view unless_dash(std::string_view text) { return text == "-" ? "" : text; }

std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find(' '));
  text = trim(text.substr(word.size()));
  return word;
}

// Absent unless the text starts with a whole field in double quotes.
std::optional<std::string_view> take_quoted(std::string_view& text) {
  if (!text.starts_with('"')) return std::nullopt;
  const auto is_escaped = [&](std::size_t at) {
    return (at - text.find_last_not_of('\\', at - 1)) % 2 == 0;
  };
  std::size_t end = text.find('"', 1);
  while (end != kNotFound && is_escaped(end)) end = text.find('"', end + 1);
  if (end == kNotFound) return std::nullopt;
  const std::string_view field = text.substr(1, end - 1);
  text = trim(text.substr(end + 1));
  return field;
}

// nginx writes \xHH, and Apache also \" and \\.
std::string unescaped(std::string_view text) {
  std::string plain;
  for (std::size_t mark = 0; (mark = text.find('\\')) != kNotFound && mark + 1 < text.size();) {
    plain += text.substr(0, mark);
    text.remove_prefix(mark + 1);
    std::uint8_t byte = 0;
    const bool is_hex = text.size() >= 3 && text[0] == 'x' &&
                        std::from_chars(&text[1], text.data() + 3, byte, 16).ptr == text.data() + 3;
    plain += is_hex ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_hex ? 3 : 1);
  }
  return plain += text;
}

// Scanners and TLS handshakes on a plain port are logged too, but never reach a limiter.
LineReading read_request_line(std::string_view line, LoggedRequest& request) {
  line = trim(line);
  const std::string_view method = take_word(line);
  const std::string_view target = line.substr(0, line.rfind(" HTTP/"));
  const auto in_method = [](char c) { return (c >= 'A' && c <= 'Z') || c == '-' || c == '_'; };
  if (target.empty() || !std::ranges::all_of(method, in_method)) return {LineReading::Kind::kOther};
  request.method = method;
  request.path = target;
  return {};
}

// [HOST] ADDRESS IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "AGENT" ["FORWARDED-FOR"]]
LineReading read_combined(std::string_view line, bool wants_forwarded_for, TimeReader& times,
                          LoggedRequest& request) {
  // A user's name can hold spaces and brackets, but no bare quote.
  const std::size_t time_end = line.find("] \"");
  const std::size_t time_start = time_end == kNotFound ? kNotFound : line.rfind('[', time_end);
  if (time_start == kNotFound) return unreadable("neither JSON nor the combined format");
  const auto at = times.read(line.substr(time_start + 1, time_end - time_start - 1));
  if (!at) return unreadable("its time is not a date");
  request.at = *at;

  std::string_view before = trim(line.substr(0, time_start));
  std::string_view address = take_word(before);
  if (!address.ends_with(',') && !parse_hop(address)) address = take_word(before);
  if (!parse_hop(address)) return unreadable("it does not start with the client's address");
  request.ip = address;
  take_word(before);
  if (before != "\"\"") request.user = unescaped(unless_dash(before));

  std::string_view after = line.substr(time_end + 2);
  const auto request_line = take_quoted(after);
  const std::string_view status = take_word(after);
  if (!request_line || status.size() != 3 || !whole_text_as<unsigned>(status))
    return unreadable("it has no status after the request");
  request.status = *whole_text_as<int>(status);
  take_word(after);
  if (wants_forwarded_for && take_quoted(after) && take_quoted(after))
    request.forwarded_for = unless_dash(take_quoted(after).value_or(""));
  return read_request_line(unescaped(*request_line), request);
}

// What a member of a JSON line can tell. kLoggedMembers lists the texts in this order.
enum LogField : std::uint8_t {
  kIpField,
  kForwardedForField,
  kMethodField,
  kPathField,
  kApiKeyField,
  kKeyIdField,
  kUserField,
  kTenantField,
  kTierField,
  kTimeField,
  kDurationField,
  kStatusField,
  kAuthorizationField,
  kLogFields,
};
constexpr std::array kLoggedMembers{
    &LoggedRequest::ip,   &LoggedRequest::forwarded_for, &LoggedRequest::method,
    &LoggedRequest::path, &LoggedRequest::api_key,       &LoggedRequest::key_id,
    &LoggedRequest::user, &LoggedRequest::tenant,        &LoggedRequest::tier};
static_assert(kLoggedMembers.size() == kTimeField);

// By field, the better first: nginx's variables, Caddy's members, and what people rename them to.
using FieldNames = std::array<std::vector<std::string>, kLogFields>;
FieldNames usual_field_names() {
  return {{{"remote_addr", "remote_ip", "client_ip", "ip"},
           {},
           {"request_method", "method"},
           {"request_uri", "uri", "path"},
           {"api_key"},
           {"key_id"},
           {"user", "user_id", "remote_user"},
           {"tenant"},
           {"tier"},
           {"msec", "ts", "time_iso8601", "time_local", "time", "timestamp", "@timestamp"},
           {"request_time", "duration"},
           {"status"},
           {}}};
}

std::optional<double> number_in(const json::value* value) {
  if (value == nullptr) return std::nullopt;
  if (value->is_number()) return value->to_number<double>();
  return value->is_string() ? whole_text_as<double>(value->get_string()) : std::nullopt;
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

const json::object* object_in(const json::object* parent, std::string_view name) {
  const json::value* member = parent != nullptr ? parent->if_contains(name) : nullptr;
  return member != nullptr ? member->if_object() : nullptr;
}

// The members of one JSON line, by what they tell.
class JsonFields {
 public:
  explicit JsonFields(const ApiPolicy& policy) {
    FieldNames names = usual_field_names();
    for (const auto& [field, header] : {std::pair{kForwardedForField, policy.ip_header},
                                        {kApiKeyField, policy.key_header},
                                        {kUserField, policy.user_header},
                                        {kTenantField, policy.tenant_header},
                                        {kTierField, policy.tier_header},
                                        {kAuthorizationField, "Authorization"}}) {
      if (header.empty()) continue;
      headers_.push_back({header, field});
      std::string variable = lowercase(header);
      std::ranges::replace(variable, '-', '_');
      names[field].insert(names[field].begin(), {"http_" + variable, variable});
    }
    for (std::size_t field = 0; field < names.size(); ++field) {
      for (std::size_t rank = 0; rank < names[field].size(); ++rank) {
        const std::string& name = names[field][rank];
        members_by_size_.resize(std::max(members_by_size_.size(), name.size() + 1));
        members_by_size_[name.size()].push_back({name, static_cast<LogField>(field), rank});
      }
    }
  }

  void collect(const json::object& line) {
    found_ = {};
    const json::object* request = object_in(&line, "request");
    if (request != nullptr) collect_members(*request);
    collect_members(line);
    const json::object* headers = object_in(request, "headers");
    if (headers == nullptr) return;
    for (const auto& header : *headers) {
      for (const Name& known : headers_) {
        if (equal_ignoring_case(header.key(), known.name)) found_[known.field] = &header.value();
      }
    }
  }

  const json::value* operator[](std::size_t field) const { return found_[field]; }

 private:
  struct Name {
    std::string name;
    LogField field;
    std::size_t rank = 0;  // the lowest wins
  };

  void collect_members(const json::object& holder) {
    for (const auto& member : holder) {
      const std::string_view key = member.key();
      const json::value& value = member.value();
      if (key.size() >= members_by_size_.size() || value.is_null() || value.is_object() ||
          (value.is_string() && unless_dash(value.get_string()).empty()))
        continue;
      for (const auto& [name, field, rank] : members_by_size_[key.size()]) {
        if (key != name || (found_[field] != nullptr && ranks_[field] <= rank)) continue;
        found_[field] = &value;
        ranks_[field] = rank;
      }
    }
  }

  std::vector<Name> headers_;
  std::vector<std::vector<Name>> members_by_size_;
  std::array<std::size_t, kLogFields> ranks_{};
  std::array<const json::value*, kLogFields> found_{};
};

std::optional<Instant> start_of_request(const JsonFields& fields, TimeReader& times) {
  const json::value* time = fields[kTimeField];
  if (time == nullptr) return std::nullopt;
  const auto end = time->is_string() ? times.read(time->get_string())
                                     : time_since_epoch(number_in(time).value_or(0));
  // Seconds always have a fraction; a whole number is in a unit that the line does not state.
  const json::value* duration = fields[kDurationField];
  const bool in_seconds =
      duration != nullptr &&
      (duration->is_double() ||
       (duration->is_string() && duration->get_string().find('.') != kNotFound));
  const double seconds = in_seconds ? number_in(duration).value_or(0) : 0;
  constexpr double kLongestSeconds = 7 * 86400;
  if (end && seconds > 0 && seconds < kLongestSeconds)
    return *end - Micros(std::llround(seconds * 1e6));
  return end;
}

LineReading read_json(const json::object& line, JsonFields& fields, TimeReader& times,
                      LoggedRequest& request) {
  // Caddy's other messages share the stream, and its errors repeat their request.
  if (line.contains("level") && line.contains("msg") &&
      !text_in(line.if_contains("logger")).starts_with("http.log.access"))
    return {LineReading::Kind::kOther};
  fields.collect(line);
  const auto at = start_of_request(fields, times);
  if (!at) return unreadable("it has no readable time, such as msec, ts or time_iso8601");
  request.at = *at;
  for (std::size_t field = 0; field < kLoggedMembers.size(); ++field)
    request.*kLoggedMembers[field] = text_in(fields[field], field == kForwardedForField);
  if (!parse_hop(request.ip)) return unreadable("it has no address, such as remote_addr");
  if (const double status = number_in(fields[kStatusField]).value_or(0);
      status > 0 && status < 1000)
    request.status = static_cast<int>(status);

  const std::string credentials = text_in(fields[kAuthorizationField]);
  std::string_view token = credentials;
  if (request.api_key.empty() && equal_ignoring_case(take_word(token), "Bearer"))
    request.api_key = token;

  const json::value* request_line = line.if_contains("request");
  if (request_line != nullptr && request_line->is_string())
    return read_request_line(request_line->get_string(), request);
  const bool is_no_request = request.method.empty() && request.status == 400;
  return {is_no_request ? LineReading::Kind::kOther : LineReading::Kind::kRequest};
}

}  // namespace

struct LogLineParser::State {
  JsonFields fields;
  bool wants_forwarded_for;
  TimeReader times{};
  // nginx's escape=json lets through whatever bytes a client sent.
  json::parser parser{{}, {.allow_invalid_utf8 = true}};
  std::array<unsigned char, 16 * 1024> arena{};
};

LogLineParser::LogLineParser(const ApiPolicy& policy)
    : state_(new State{JsonFields(policy),
                       equal_ignoring_case(policy.ip_header, "X-Forwarded-For")}) {}

LogLineParser::~LogLineParser() = default;

LineReading LogLineParser::parse(std::string_view line, LoggedRequest& request) {
  if (!line.starts_with('{'))
    return read_combined(line, state_->wants_forwarded_for, state_->times, request);
  json::monotonic_resource memory(state_->arena.data(), state_->arena.size());
  json::parser& parser = state_->parser;
  json::error_code error;
  parser.reset(&memory);
  parser.write(line, error);
  const LineReading reading =
      error ? unreadable("not valid JSON (nginx needs escape=json)")
            : read_json(parser.release().as_object(), state_->fields, state_->times, request);
  parser.reset();  // while its memory still exists
  return reading;
}

}  // namespace headgate::replay
