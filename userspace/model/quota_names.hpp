#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/limit.hpp"

namespace headgate {

struct CounterName {
  std::uint64_t id = 0;
  std::string subject;
};

// The other names of the counters of renamed quotas. Any thread may call.
class QuotaNames {
 public:
  // The old one, while it stands in for this one until a fleet switches.
  [[nodiscard]] virtual std::optional<CounterName> stand_in(const Limit& limit,
                                                            std::string_view subject) const = 0;
  [[nodiscard]] virtual std::vector<CounterName> new_names(std::uint64_t counter_id,
                                                           std::string_view subject) const = 0;

 protected:
  ~QuotaNames() = default;
};

}  // namespace headgate
