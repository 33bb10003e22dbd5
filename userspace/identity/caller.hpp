#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "accounts/account_cache.hpp"
#include "config/policy.hpp"
#include "identity/caller_terms.hpp"
#include "identity/client_address.hpp"
#include "model/decision.hpp"

namespace headgate {

// Who a request comes from. Its strings are subjects, such as "key:k1", or empty.
struct Caller {
  std::string key;
  std::string user;
  std::string tenant;
  std::string ip;
  std::string target;       // or the total that an operator asks about
  std::string former_user;  // `user` without its tenant, if it has one
  Per is = Per::kIp;        // which of the first four is the caller
  std::optional<ClientAddress> client;
  const Tier* tier = nullptr;
  bool anonymous = false;
  CallerTerms terms;

  // Overwrites every member, so that one object serves request after request without allocating.
  // Throws RequestError. `offered` is the key that the request's secret belongs to, or null.
  void identify(const CheckRequest& request, const ApiKey* offered, const Policy& policy,
                const AccountCache& account_cache);

  [[nodiscard]] const std::string& subject() const { return own_subject(is); }
  // Empty if the request lacks it.
  [[nodiscard]] const std::string& own_subject(Per per) const;
};

// Throws RequestError.
std::optional<ClientAddress> client_of(const CheckRequest& request, const Policy& policy);
// "ip:PREFIX", or empty.
std::string client_subject(const std::optional<ClientAddress>& client, const Policy& policy);

// A user id is unique only within its tenant: "tenant-user:TENANT/USER", where the tenant's "/" and
// "%" are escaped.
inline constexpr std::string_view kTenantUserKind = "tenant-user";

// A target can be long, and what people type as an account name is sometimes their password, so
// the subject holds a digest.
std::string subject_of_target(std::string_view target);

// 128 bits of SHA-256, in hexadecimal.
std::string short_digest(std::string_view text);

}  // namespace headgate
