#pragma once

#include <string>
#include <string_view>

#include "config/policy.hpp"
#include "model/decision.hpp"
#include "transport/http/http.hpp"

namespace headgate {

// The value of the last field with this name; empty if there is none.
std::string_view last_field(const HttpRequest& request, std::string_view name);

// In a time that does not depend on how much of `offered` is right. Any token passes if none is
// set.
bool token_matches(const ApiPolicy& policy, std::string_view offered);

// Reads the check that a gateway's headers describe.
class GatewayRequests {
 public:
  // The result lasts as long as `request`, and until the next call.
  CheckRequest read(const HttpRequest& request, const ApiPolicy& policy);

 private:
  // For lists that came on several lines.
  std::string joined_hops_;
  std::string joined_ip_header_;
};

// Adds the parameters in the path of /v1/auth, such as ";max_delay_ms=20000", to the check. They
// are not in the query, since some gateways pass the client's on. Throws RequestError.
void read_auth_parameters(std::string_view parameters, CheckRequest& check);

// Whether the query of /v1/auth asks for a refusal to be a 403. Throws RequestError.
bool denies_with_403(std::string_view query);

// The header or parameter that a member of the check came from, to name it in an error.
std::string_view header_of_member(std::string_view member, const ApiPolicy& policy);

}  // namespace headgate
