#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include <boost/json/parser.hpp>

#include "replay/json_fields.hpp"
#include "replay/log_line.hpp"
#include "replay/log_time.hpp"

namespace headgate::replay {

// Logs with one JSON object a line.
class JsonLog {
 public:
  explicit JsonLog(const ApiPolicy& policy) : fields_(policy) {}

  // The line starts with a brace. If it is no request itself but a collector's record of a line,
  // `wrapped` becomes that line, and the reading holds in case that one is unreadable.
  LineReading read(std::string_view line, LoggedRequest& request, std::string& wrapped);

 private:
  LineReading read_record(const boost::json::value& line, LoggedRequest& request,
                          std::string& wrapped);
  std::optional<Instant> read_start(const boost::json::object& line);

  JsonFields fields_;
  TimeReader times_;
  // nginx's escape=json lets through whatever bytes a client sent.
  boost::json::parser parser_{{}, {.allow_trailing_commas = true, .allow_invalid_utf8 = true}};
  std::array<unsigned char, 16 * 1024> arena_{};
};

}  // namespace headgate::replay
