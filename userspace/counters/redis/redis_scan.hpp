#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "counters/redis/redis_state.hpp"
#include "counters/stored_subject.hpp"
#include "transport/redis/client.hpp"

namespace headgate {

// Runs the loop until the reply comes. Returns an error of Redis's own, and throws
// std::runtime_error on the others.
redis::Reply await_reply(EventLoop& loop, redis::Client& client, std::uint16_t slot,
                         std::vector<std::string> words, Micros timeout);

// Waits, on a connection of its own, and writes nothing. Returns whether it got to the end. Throws
// std::runtime_error if Redis is down or refuses.
bool scan_subjects(RedisState& shared, const SubjectScan& scan);

}  // namespace headgate
