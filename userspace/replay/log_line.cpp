#include "replay/log_line.hpp"

#include "base/text.hpp"
#include "replay/aws_logs.hpp"
#include "replay/combined_log.hpp"
#include "replay/json_log.hpp"
#include "replay/log_fields.hpp"
#include "replay/log_prefix.hpp"
#include "replay/proxy_logs.hpp"

namespace headgate::replay {

struct LogLineParser::State {
  State(const ApiPolicy& policy, bool wants_forwarded_for)
      : json(policy), combined(wants_forwarded_for), cloudfront(wants_forwarded_for) {}

  LineReading read(std::string_view line, LoggedRequest& request, int wrappers) {
    if (line.starts_with('{')) return read_json(line, request, wrappers);
    if (const auto reading = cloudfront.read(line, request)) return *reading;
    line = without_collector_prefix(line);
    // After any prefix at all, since no other format ends in an object and has no quote before it.
    if (const std::size_t brace = line.ends_with('}') ? line.find('{') : kNotFound;
        brace < line.find('"'))
      return read_json(line.substr(brace), request, wrappers);
    if (line.empty() || is_server_message(line)) return kNoRequest;
    if (const auto reading = read_envoy_line(line, times, request)) return *reading;
    if (const auto reading = read_haproxy_line(line, times, request)) return *reading;
    if (const auto reading = read_alb_line(line, times, request)) return *reading;
    return combined.read(line, request).value_or(unreadable("it is in no known format"));
  }

  LineReading read_json(std::string_view line, LoggedRequest& request, int wrappers) {
    constexpr int kMaxWrappers = 3;
    std::string wrapped;
    const LineReading outer = json.read(line, request, wrapped);
    if (wrapped.empty() || wrappers == kMaxWrappers) return outer;
    LoggedRequest inner_request;
    const LineReading inner = read(wrapped, inner_request, wrappers + 1);
    if (inner.kind == LineReading::Kind::kUnreadable && outer.kind == LineReading::Kind::kOther)
      return outer;
    request = std::move(inner_request);
    return inner;
  }

  JsonLog json;
  CombinedLog combined;
  CloudFrontLog cloudfront;
  TimeReader times;
};

LogLineParser::LogLineParser(const ApiPolicy& policy)
    : state_(std::make_unique<State>(policy,
                                     equal_ignoring_case(policy.ip_header, "X-Forwarded-For"))) {}

LogLineParser::~LogLineParser() = default;

LineReading LogLineParser::parse(std::string_view line, LoggedRequest& request) {
  return state_->read(line, request, 0);
}

}  // namespace headgate::replay
