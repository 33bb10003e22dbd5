#pragma once

#include <cstdint>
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
    return &limits_.try_emplace({limit.counter_id, limit.count, limit.burst}, limit).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::tuple<std::uint64_t, std::int64_t, std::int64_t>, Limit> limits_;
};

}  // namespace headgate
