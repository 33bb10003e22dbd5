#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "base/json.hpp"

namespace headgate::cli {

// Turns the daemon's successive answers to /v1/top, which hold totals, into rates and a history.
class TopView {
 public:
  void add_sample(json::value sample);

  // The latest sample, with rates in place of totals.
  [[nodiscard]] json::value snapshot() const;

  // At most `rows` lines of at most `columns` characters.
  [[nodiscard]] std::vector<std::string> render(std::size_t columns, std::size_t rows) const;

 private:
  struct Flow {
    double passed = 0;
    double stopped = 0;
  };
  struct Series {
    Flow total;
    std::deque<Flow> per_second;  // oldest first
  };
  using SeriesByName = std::map<std::string, Series>;

  static void advance(SeriesByName& all, const std::map<std::string, Flow>& totals, double seconds);
  static json::array rates(const SeriesByName& all, const char* name, const char* passed,
                           const char* stopped);
  static std::vector<std::string> flow_lines(const SeriesByName& all, std::size_t columns);

  json::value latest_;
  SeriesByName rules_;
  SeriesByName tiers_;
};

}  // namespace headgate::cli
