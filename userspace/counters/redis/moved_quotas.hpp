#pragma once

#include <cstdint>
#include <string>

#include "counters/redis/redis_state.hpp"
#include "transport/redis/client.hpp"

namespace headgate {

// Several polls. A long list may take a host longer to read.
inline constexpr Micros kTimeToReadMovedQuotas = std::chrono::seconds(1);

// The memory store keeps no names, so the quotas that come from one are shared as a list of hashes.
// Each host reads that list, and whichever sees a subject first carries its use into Redis.
class MovedQuotasReader {
 public:
  MovedQuotasReader(redis::Client& client, RedisState& shared)
      : client_(client), shared_(shared), key_(shared.keys.moved_quotas()) {}

  void tick();

 private:
  void read_next();

  redis::Client& client_;
  RedisState& shared_;
  std::string key_;
  std::int64_t parts_read_ = 0;
  std::int64_t parts_listed_ = 0;
  bool waiting_ = false;
  Deadline ask_at_;
};

}  // namespace headgate
