#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <tuple>

#include "model/limit.hpp"

namespace headgate {

// Limits that outlast a reload, for what refers to them longer than a request does. Any thread may
// call.
class LimitCopies {
 public:
  // A copy with the same arithmetic, which lives as long as this object.
  const Limit* keep(const Limit& limit) {
    const std::lock_guard lock(mutex_);
    std::list<Limit>& by_period = limits_[{limit.counter_id, limit.count, limit.burst}];
    const auto found = std::ranges::find(by_period, limit.period, &Limit::period);
    return found != by_period.end() ? &*found : &by_period.emplace_back(limit);
  }

 private:
  std::mutex mutex_;
  std::map<std::tuple<std::uint64_t, std::int64_t, std::int64_t>, std::list<Limit>> limits_;
};

}  // namespace headgate
