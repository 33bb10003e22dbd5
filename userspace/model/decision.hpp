#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/time.hpp"
#include "model/limit.hpp"
#include "net/address.hpp"

namespace headgate {

// A request that cannot be decided. Nothing was charged.
class RequestError : public std::runtime_error {
 public:
  RequestError(std::string member, const std::string& message)
      : std::runtime_error(message), member_(std::move(member)) {}
  [[nodiscard]] const std::string& member() const { return member_; }

 private:
  std::string member_;
};

struct UnitAmount {
  std::string_view unit;
  std::int64_t amount = 0;
};

// The members of /v1/check. An empty view is an absent member. The limiter checks lengths, ranges
// and tiers, so every protocol gets the same limits.
struct CheckRequest {
  std::string_view api_key;
  std::string_view key_id;
  std::string_view user;
  std::string_view tenant;
  std::string_view tier;
  std::string_view ip;             // the peer that the gateway or application saw, as it wrote it
  std::string_view forwarded_for;  // what that peer said, believed only if it is a proxy
  std::string_view method;
  std::string_view host;
  std::string_view path;
  std::string_view action;
  std::string_view target;
  std::string_view request_id;
  std::optional<std::int64_t> cost;
  std::vector<UnitAmount> units;
  bool dry_run = false;
  bool will_settle = true;  // false: no ticket, and concurrency limits do not apply
  std::vector<std::string_view> more_api_keys;  // offered beside api_key
  std::vector<std::string_view> method_overrides;
  std::optional<bool> preflight;    // absent: the request's headers are not known
  std::optional<Micros> max_delay;  // the longest that the asker can wait out
  bool reported = false;            // `units` and `cost` have been used already
};

inline void offer_api_key(CheckRequest& request, std::string_view credential) {
  if (request.api_key.empty()) {
    request.api_key = credential;
  } else if (!credential.empty() && credential != request.api_key) {
    request.more_api_keys.push_back(credential);
  }
}

enum class Result : std::uint8_t { kAllowed, kRefused, kBanned, kUnavailable, kForbidden };

// Why a caller is forbidden.
enum class Denial : std::uint8_t { kNone, kKeyExpired, kKeySuspended, kTenantSuspended };

// As problems and logs spell it.
constexpr std::string_view name_of(Denial denial) {
  constexpr std::array<std::string_view, 4> kNames{"", "key_expired", "key_suspended",
                                                   "tenant_suspended"};
  return kNames.at(static_cast<std::size_t>(denial));
}

struct LimitStatus {
  const Limit* limit = nullptr;
  std::string_view route;  // empty for a limit of the tier or of api.limits
  std::int64_t remaining = 0;
  Micros reset_after{};
  bool violated = false;
  std::int64_t overdraft = 0;

  [[nodiscard]] std::int64_t used() const { return limit->burst - remaining + overdraft; }
};

// Valid only during the callback that delivers it.
struct Decision {
  Result result = Result::kAllowed;
  Instant at;
  std::string_view tier;
  std::string_view route;  // the first that it met, or empty
  std::string_view subject;
  bool anonymous = false;
  bool degraded = false;
  // The enforcing limits that applied: none for an exempt, unlimited, banned or forbidden request.
  std::vector<LimitStatus> limits;
  // The one with the least left; on a refusal, the one with the longest wait.
  const LimitStatus* most_restrictive = nullptr;
  std::optional<Micros> retry_after;  // absent when allowed, and when no wait would help
  Micros delay{};
  std::string ticket;
  Denial denial = Denial::kNone;
};

struct SettleRequest {
  std::string_view ticket;
  std::optional<int> status;
  std::optional<std::int64_t> cost;
  std::vector<UnitAmount> units;
};

enum class SettleResult : std::uint8_t { kSettled, kAlreadySettled, kExpired, kUnavailable };

}  // namespace headgate
