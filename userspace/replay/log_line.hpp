#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"
#include "config/policy.hpp"

namespace headgate::replay {

// What a log says of one request. What it does not say is empty.
struct LoggedRequest {
  Instant at;  // when it began, if the log has its duration
  int status = 0;
  std::string ip;
  std::string forwarded_for;
  std::string method;
  std::string host;
  std::string path;
  std::string api_key;
  std::string authorization;
  std::string key_id;
  std::string user;
  std::string tenant;
  std::string tier;
  bool user_is_login = false;  // the name of Basic authentication, where some APIs take their key
  bool operator==(const LoggedRequest&) const = default;
};

struct LineReading {
  enum class Kind : std::uint8_t {
    kRequest,
    kOther,  // a server's own message, or bytes that it could not take for a request
    kUnreadable,
  };
  Kind kind = Kind::kRequest;
  std::string_view problem;  // a literal: any part of a line may be a secret
};

// Reads the lines of one access log, in any of the formats that it knows, and remembers what
// earlier lines showed of their layout.
class LogLineParser {
 public:
  // The policy names the headers that identify a caller.
  explicit LogLineParser(const ApiPolicy& policy);
  ~LogLineParser();

  // `request` starts out empty.
  LineReading parse(std::string_view line, LoggedRequest& request);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate::replay
