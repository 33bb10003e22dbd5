#pragma once

#include <optional>
#include <string_view>

#include "replay/log_line.hpp"
#include "replay/log_time.hpp"

namespace headgate::replay {

// The common and combined formats, as nginx, Apache, Traefik and ingress controllers vary them:
//
//   [HOST] ADDRESS IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "AGENT" [MORE]]
class CombinedLog {
 public:
  explicit CombinedLog(bool wants_forwarded_for) : wants_forwarded_for_(wants_forwarded_for) {}

  // Absent if the line is of another format.
  std::optional<LineReading> read(std::string_view line, LoggedRequest& request);

 private:
  // Takes them from the start of `head`. Returns the problem, if there is one.
  std::string_view read_addresses(std::string_view& head, LoggedRequest& request);
  void read_tail(std::string_view tail, LoggedRequest& request) const;

  bool wants_forwarded_for_;
  TimeReader times_;
  // Two bare addresses can be read in each of these ways. Other lines of the log show which it is.
  bool seen_host_first_ = false;
  bool seen_forwarded_first_ = false;
  bool seen_forwarded_second_ = false;
};

}  // namespace headgate::replay
