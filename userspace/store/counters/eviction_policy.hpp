#pragma once

#include "store/counters/redis_shared.hpp"
#include "store/redis/client.hpp"

namespace headgate {

// Asks each primary now and then for its maxmemory-policy. It uses INFO, since hosted services turn
// CONFIG off. A user who may not run that is not told the policy, and loses nothing else.
class EvictionPolicyCheck {
 public:
  EvictionPolicyCheck(redis::Client& client, RedisHealth& health)
      : client_(client), health_(health) {}

  void tick();

 private:
  redis::Client& client_;
  RedisHealth& health_;
  Deadline ask_at_;
};

}  // namespace headgate
