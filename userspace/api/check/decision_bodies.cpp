#include "api/check/decision_bodies.hpp"

#include <algorithm>
#include <chrono>

#include "api/check/rate_headers.hpp"
#include "transport/http/append.hpp"

namespace headgate {
namespace {

constexpr std::string_view kBlankType = "about:blank";
constexpr std::string_view kRegisteredTypes = "https://iana.org/assignments/http-problem-types#";

struct RefusalKind {
  std::string_view type;
  std::string_view title;
  std::string_view error;
};

RefusalKind refusal_kind(const Decision& decision) {
  // No registered type says this.
  if (decision.result == Result::kForbidden) return {{}, "Forbidden", name_of(decision.denial)};
  if (decision.result == Result::kBanned) {
    return {"abnormal-usage-detected", "Address banned", "banned"};
  }
  if (decision.result == Result::kUnavailable) {
    return {"temporary-reduced-capacity", "Rate limiter unavailable", "store_unavailable"};
  }
  return {"quota-exceeded", "Rate limit exceeded", "rate_limit_exceeded"};
}

// Limits' names and callers' text stay out of it, so it needs no escaping.
void append_refusal_sentence(std::string& out, const Decision& decision) {
  out += '"';
  if (decision.result == Result::kBanned) {
    out += "Requests from this address are blocked.";
  } else if (decision.denial == Denial::kKeyExpired) {
    out += "This API key has expired.";
  } else if (decision.denial == Denial::kKeySuspended) {
    out += "This API key is suspended.";
  } else if (decision.denial == Denial::kTenantSuspended) {
    out += "This account is suspended.";
  } else if (decision.result == Result::kUnavailable) {
    out += "Limits cannot be checked at the moment.";
  } else if (decision.retry_after) {
    out += "Too many requests.";
  } else {
    out += "This request costs more than the limit ever allows, so waiting will not help.";
  }
  if (decision.retry_after) {
    const std::int64_t seconds = ceil_seconds(most_restrictive_wait(decision));
    append(out, " Try again in ", seconds, seconds == 1 ? " second." : " seconds.");
  }
  out += '"';
}

std::string_view json_flag(bool flag) { return flag ? "true" : "false"; }

void append_caller_members(std::string& out, const Decision& decision) {
  append(out, R"("tier":)", JsonText{decision.tier}, R"(,"subject":)", JsonText{decision.subject},
         R"(,"degraded":)", json_flag(decision.degraded));
}

void append_limit_members(std::string& out, const Decision& decision) {
  if (decision.most_restrictive == nullptr) {
    out += R"(,"limit":null,"remaining":null,"reset":null)";
    return;
  }
  append(out, R"(,"limit":)", decision.most_restrictive->limit->burst, R"(,"remaining":)",
         decision.most_restrictive->remaining, R"(,"reset":)",
         ceil_seconds(most_restrictive_wait(decision)));
}

bool awaits_settling(const Decision& decision) {
  return !decision.ticket.empty() && std::ranges::any_of(decision.limits, [](const auto& status) {
    return status.limit->algorithm == Algorithm::kConcurrency || status.limit->refund.any();
  });
}

void append_text_or_null(std::string& out, std::string_view text) {
  text.empty() ? append(out, "null") : append(out, JsonText{text});
}

void append_limit_status(std::string& out, const LimitStatus& status, Instant now) {
  const Limit& limit = *status.limit;
  append(out, R"({"name":)", JsonText{limit.name}, R"(,"route":)");
  append_text_or_null(out, status.route);
  out += R"(,"unit":)";
  append_text_or_null(out, limit.unit);
  append(out, R"(,"limit":)", limit.burst, R"(,"remaining":)", status.remaining, R"(,"reset":)",
         ceil_seconds(status.reset_after), R"(,"resetAt":")",
         format_instant(now + status.reset_after), R"(","rate":)");
  if (limit.algorithm == Algorithm::kConcurrency) {
    out += "null}";
  } else {
    append(out, R"({"count":)", limit.count, R"(,"period_ms":)",
           std::chrono::ceil<std::chrono::milliseconds>(limit.period.length).count(), "}}");
  }
}

}  // namespace

int refusal_status(const Decision& decision) {
  if (decision.result == Result::kForbidden) return 403;
  return decision.result == Result::kUnavailable ? 503 : 429;
}

void append_allowed_body(std::string& out, const Decision& decision) {
  out += R"({"allowed":true,)";
  append_caller_members(out, decision);
  append_limit_members(out, decision);
  append(out, R"(,"delay_ms":)",
         std::chrono::ceil<std::chrono::milliseconds>(decision.delay).count(), R"(,"settle":)",
         json_flag(awaits_settling(decision)));
  if (!decision.ticket.empty()) append(out, R"(,"ticket":)", JsonText{decision.ticket});
  out += '}';
}

void append_refusal_body(std::string& out, const Decision& decision) {
  const RefusalKind kind = refusal_kind(decision);
  append(out, R"({"type":")", kind.type.empty() ? kBlankType : kRegisteredTypes, kind.type,
         R"(","title":")", kind.title, R"(","status":)", refusal_status(decision), R"(,"detail":)");
  append_refusal_sentence(out, decision);
  append(out, R"(,"error":")", kind.error, R"(","violated-policies":[)");
  std::string_view separator;
  for (const LimitStatus& status : decision.limits) {
    if (!status.violated) continue;
    append(out, separator, JsonText{status.limit->name});
    separator = ",";
  }
  out += R"(],"message":)";
  append_refusal_sentence(out, decision);
  if (decision.retry_after) {
    append(out, R"(,"resetAt":")", format_instant(decision.at + most_restrictive_wait(decision)),
           "\"");
  } else {
    out += R"(,"resetAt":null)";
  }
  out += R"(,"allowed":false,)";
  append_caller_members(out, decision);
  append_limit_members(out, decision);
  out += '}';
}

void append_limits_body(std::string& out, const Decision& decision) {
  out += '{';
  append_caller_members(out, decision);
  out += R"(,"limits":[)";
  std::string_view separator;
  for (const LimitStatus& status : decision.limits) {
    out += separator;
    separator = ",";
    append_limit_status(out, status, decision.at);
  }
  out += "]}";
}

}  // namespace headgate
