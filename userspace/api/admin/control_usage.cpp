// The control routes that show or clear what callers have used.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <future>

#include "api/admin/control.hpp"
#include "base/text.hpp"
#include "limiter/envoy_limiter.hpp"

namespace headgate::control_routes {
namespace {

json::value usage_json(const Decision& decision) {
  json::array limits;
  for (const LimitStatus& status : decision.limits) {
    const Limit& limit = *status.limit;
    limits.push_back({{"name", limit.name},
                      {"route", text_or_null(status.route)},
                      {"unit", text_or_null(limit.unit)},
                      {"limit", limit.burst},
                      {"used", status.used()},
                      {"remaining", status.remaining},
                      {"reset", ceil_seconds(status.reset_after)}});
  }
  return {{"subject", decision.subject},
          {"tier", text_or_null(decision.tier)},
          {"degraded", decision.degraded},
          {"limits", std::move(limits)}};
}

enum class Question : std::uint8_t { kUsage, kReset };

template <typename Limiter>
void put_question(Limiter& limiter, Question question, const std::string& subject,
                  const RateLimiter::Decided& done) {
  question == Question::kUsage ? limiter.usage(subject, done) : limiter.reset(subject, done);
}

// A limiter belongs to its worker's thread, so the question goes there and this thread waits.
json::value ask_limiter(const ApiWorker& worker, Question question, const std::string& subject) {
  const auto answer = std::make_shared<std::promise<json::value>>();
  auto answered = answer->get_future();
  worker.loop->post([=] {
    try {
      const auto done = [answer](const Decision& decision) {
        answer->set_value(decision.result == Result::kUnavailable ? json::value()
                                                                  : usage_json(decision));
      };
      EnvoyLimiter::is_subject(subject)
          ? put_question(*worker.envoy_limiter, question, subject, done)
          : put_question(*worker.limiter, question, subject, done);
    } catch (const std::exception&) {
      answer->set_exception(std::current_exception());
    }
  });
  json::value usage = answered.get();
  if (usage.is_null()) throw StoreUnavailable("the store does not answer; see `headgate status`");
  return usage;
}

// An id that is not stored and has no use may be mistyped, or a secret that was pasted by mistake.
void mark_if_unknown(json::object& usage, const AccountCache& account_cache) {
  const std::string subject(usage.at("subject").as_string());
  const std::string kind = subject.substr(0, subject.find(':'));
  const std::string id = subject.substr(kind.size() + 1);
  const bool has_use =
      std::ranges::any_of(usage.at("limits").as_array(),
                          [](const json::value& limit) { return limit.at("used") != 0; });
  if (has_use || kind == "ip" || kind == "target" || kind == "envoy" || kind == "total" ||
      (kind == "key" && account_cache.key_by_id(id)) ||
      (kind == "tenant" && account_cache.tier_of_tenant(id)))
    return;
  if (may_be_secret(id)) usage["subject"] = kind + ":" + quote_unless_secret(id);
  if (kind == "key" || kind == "tenant")
    usage["warnings"] =
        json::array{fmt::format("no stored {} has this id, nor has it any use", kind)};
}

}  // namespace

json::value show_usage(Control& control, const ControlCall& call) {
  json::value usage = ask_limiter(control.worker, Question::kUsage, call.target);
  mark_if_unknown(usage.as_object(), control.account_cache);
  return usage;
}

json::value reset_usage(Control& control, const ControlCall& call) {
  json::value usage = show_usage(control, call);
  ask_limiter(control.worker, Question::kReset, call.target);
  call.log_change(fmt::format("counters reset subject={}", quote(usage.at("subject").as_string())));
  const json::value emptied = ask_limiter(control.worker, Question::kUsage, call.target);
  for (const char* member : {"degraded", "limits"}) usage.at(member) = emptied.at(member);
  return usage;
}

json::value list_anomalies(Control& control, const ControlCall& /*call*/) {
  json::array anomalies;
  for (const Anomaly& anomaly : control.anomalies.flagged()) {
    anomalies.push_back({{"subject", anomaly.subject},
                         {"normal_per_minute", std::llround(anomaly.normal_per_minute)},
                         {"current_per_minute", std::llround(anomaly.current_per_minute)},
                         {"since", format_instant(anomaly.since)}});
  }
  return json::object{{"anomalies", std::move(anomalies)}};
}

}  // namespace headgate::control_routes
