#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "replay/report.hpp"

namespace headgate::replay {

// Finds the most refused clients in bounded memory (Misra and Gries). Counts are exact until the
// table first fills; after that one may be short, by under 1/50,000 of all refusals.
class TopRefused {
 public:
  void add(std::string_view client);
  void report(Report& report, std::size_t at_most) const;

 private:
  struct Count {
    std::uint64_t refused = 0;
    std::uint64_t weight = 0;  // the same, less what making room has taken from everyone
  };

  void make_room();

  std::unordered_map<std::string, Count> counts_;
  std::string key_;
  std::uint64_t most_missed_ = 0;
};

}  // namespace headgate::replay
