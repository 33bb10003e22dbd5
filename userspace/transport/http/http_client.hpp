#pragma once

#include <cstddef>
#include <optional>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace headgate {

struct HttpFetch {
  std::string url;                   // http or https
  std::optional<std::string> body;   // present: POST
  std::vector<std::string> headers;  // "Name: value"
  std::string ca_certificates;       // PEM; empty: the system's
  Micros timeout = std::chrono::seconds(10);
  std::size_t max_reply_bytes = std::size_t{1} << 20;
  std::stop_token stop;  // ends the wait within about a second
};

struct HttpReply {
  int status = 0;
  std::string body;
};

// No whole answer came. The message leaves out the URL's path and query, which may be secret.
class FetchError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One request, blocking, on any thread. A redirect is returned, not followed.
HttpReply fetch(const HttpFetch& request);

}  // namespace headgate
