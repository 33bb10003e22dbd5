#pragma once

// The access logs of AWS. Each reading is absent if the line is of another format.

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "replay/log_line.hpp"
#include "replay/log_time.hpp"

namespace headgate::replay {

// An Application Load Balancer's.
std::optional<LineReading> read_alb_line(std::string_view line, TimeReader& times,
                                         LoggedRequest& request);

// CloudFront's standard log: fields between tabs, in the order of the last "#Fields:" line.
class CloudFrontLog {
 public:
  explicit CloudFrontLog(bool wants_forwarded_for);

  std::optional<LineReading> read(std::string_view line, LoggedRequest& request);

 private:
  void read_field_names(std::string_view names);

  bool wants_forwarded_for_;
  bool has_header_ = false;
  TimeReader times_;
  std::vector<std::size_t> meanings_;  // of each field, its place among the names that are read
};

}  // namespace headgate::replay
