#include "api/check/rate_headers.hpp"

#include <algorithm>

#include "transport/http/append.hpp"

namespace headgate {
namespace {

// RFC 9651's largest integer.
constexpr std::int64_t kMaxStructuredInteger = 999'999'999'999'999;

// A structured field's string holds printable ASCII only.
void append_structured_string(std::string& out, std::string_view text) {
  out += '"';
  for (const char c : text) {
    if (c == '"' || c == '\\') out += '\\';
    out += c >= ' ' && c <= '~' ? c : '?';
  }
  out += '"';
}

void append_unnamed_policy(std::string& out, const Limit& limit) {
  append(out, limit.burst);
  if (limit.algorithm != Algorithm::kConcurrency) append(out, ";w=", window_seconds(limit));
}

// Drafts 6 and 7 tell policies apart by quota alone, so no quota may appear twice.
void append_unnamed_policies(std::string& out, const Decision& decision) {
  const auto quota = [](const LimitStatus& status) { return status.limit->burst; };
  out += "RateLimit-Policy: ";
  append_unnamed_policy(out, *decision.most_restrictive->limit);
  for (auto status = decision.limits.begin(); status != decision.limits.end(); ++status) {
    if (quota(*status) == quota(*decision.most_restrictive) ||
        std::ranges::find(decision.limits, quota(*status), quota) != status) {
      continue;
    }
    out += ", ";
    append_unnamed_policy(out, *status->limit);
  }
  out += "\r\n";
}

void append_named_policies(std::string& out, const Decision& decision) {
  std::string_view before = "RateLimit-Policy: ";
  for (const LimitStatus& status : decision.limits) {
    const Limit& limit = *status.limit;
    out += before;
    before = ", ";
    append_structured_string(out, limit.name);
    append(out, ";q=", limit.burst);
    if (limit.algorithm == Algorithm::kConcurrency) {
      out += R"(;qu="concurrent-requests")";
    } else {
      append(out, ";w=", window_seconds(limit));
    }
    // qu takes registered units only.
    if (!limit.unit.empty()) {
      out += ";headgate-unit=";
      append_structured_string(out, limit.unit);
    }
  }
  out += "\r\n";
}

}  // namespace

std::int64_t window_seconds(const Limit& limit) {
  if (limit.burst == limit.count || limit.count == 0) return ceil_seconds(limit.period.length);
  const Uint128 work = Uint128(limit.period.length.count()) * Uint128(limit.burst);
  const Uint128 work_per_second = Uint128(limit.count) * 1'000'000;
  return static_cast<std::int64_t>(std::clamp<Uint128>(
      (work + work_per_second - 1) / work_per_second, 1, kMaxStructuredInteger));
}

Micros most_restrictive_wait(const Decision& decision) {
  if (decision.retry_after) return std::max(*decision.retry_after, Micros(1));
  return decision.most_restrictive != nullptr ? decision.most_restrictive->reset_after
                                              : Micros::zero();
}

void append_rate_headers(std::string& out, const Decision& decision,
                         std::span<const HeaderDialect> dialects) {
  if (decision.most_restrictive == nullptr) return;
  const std::int64_t limit = decision.most_restrictive->limit->burst;
  const std::int64_t remaining = decision.most_restrictive->remaining;
  const Micros wait = most_restrictive_wait(decision);
  const std::int64_t reset = ceil_seconds(wait);
  for (const HeaderDialect dialect : dialects) {
    switch (dialect) {
      case HeaderDialect::kDraft6:
        append(out, "RateLimit-Limit: ", limit, "\r\nRateLimit-Remaining: ", remaining,
               "\r\nRateLimit-Reset: ", reset, "\r\n");
        append_unnamed_policies(out, decision);
        break;
      case HeaderDialect::kDraft7:
        append(out, "RateLimit: limit=", limit, ", remaining=", remaining, ", reset=", reset,
               "\r\n");
        append_unnamed_policies(out, decision);
        break;
      case HeaderDialect::kDraft8:
        out += "RateLimit: ";
        append_structured_string(out, decision.most_restrictive->limit->name);
        append(out, ";r=", remaining, ";t=", reset, "\r\n");
        append_named_policies(out, decision);
        break;
      case HeaderDialect::kXRateLimit:
        append(out, "X-RateLimit-Limit: ", limit, "\r\nX-RateLimit-Remaining: ", remaining,
               "\r\nX-RateLimit-Reset: ", ceil_seconds((decision.at + wait).time_since_epoch()),
               "\r\n");
        break;
    }
  }
}

void append_refusal_headers(std::string& out, const Decision& decision) {
  if (decision.retry_after) {
    append(out, "Retry-After: ", ceil_seconds(most_restrictive_wait(decision)), "\r\n");
  }
  if (decision.anonymous && decision.result == Result::kRefused) {
    out += "WWW-Authenticate: Bearer realm=\"api\"\r\n";
  }
  out += "Cache-Control: no-store\r\n";
}

void append_exposed_headers(std::string& out, std::span<const HeaderDialect> dialects) {
  out += "Access-Control-Expose-Headers: Retry-After, WWW-Authenticate";
  for (const HeaderDialect dialect : dialects) {
    switch (dialect) {
      case HeaderDialect::kDraft6:
        out += ", RateLimit-Limit, RateLimit-Remaining, RateLimit-Reset, RateLimit-Policy";
        break;
      case HeaderDialect::kDraft7:
      case HeaderDialect::kDraft8:
        out += ", RateLimit, RateLimit-Policy";
        break;
      case HeaderDialect::kXRateLimit:
        out += ", X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset";
        break;
    }
  }
  out += "\r\n";
}

// Echoing the origin and allowing credentials would show any site who its visitor is logged in as.
void append_cors_headers(std::string& out, std::span<const HeaderDialect> dialects) {
  out += "Access-Control-Allow-Origin: *\r\n";
  append_exposed_headers(out, dialects);
}

}  // namespace headgate
