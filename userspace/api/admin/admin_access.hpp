#pragma once

#include <string>

#include "config/policy.hpp"
#include "transport/http/http.hpp"

namespace headgate {

// The token that a request to admin.listen carries. Throws HttpError: 401 without a valid one, and
// 403 if it lacks the right to the route.
const AdminToken& authorize_admin(const HttpRequest& head, const AdminPolicy& policy);

// For the log: who is at the other end of a Unix socket, by the kernel's word.
std::string local_user_of(int socket);

}  // namespace headgate
