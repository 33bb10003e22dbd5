#pragma once

#include "counters/fallback/fallback_state.hpp"
#include "transport/redis/client.hpp"

namespace headgate {

// Asks each primary now and then for its maxmemory-policy. It uses INFO, since hosted services turn
// CONFIG off. A user who may not run that is not told the policy, and loses nothing else.
class EvictionPolicyCheck {
 public:
  EvictionPolicyCheck(redis::Client& client, RemoteHealth& health)
      : client_(client), health_(health) {}

  void tick();

 private:
  redis::Client& client_;
  RemoteHealth& health_;
  Deadline ask_at_;
};

}  // namespace headgate
