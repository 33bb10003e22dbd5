#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "transport/redis/client.hpp"
#include "transport/stream/call_queue.hpp"

namespace headgate::redis {

inline Reply not_sent(std::string why) {
  return {.kind = Reply::Kind::kNotSent, .text = std::move(why)};
}

// A command on its way.
struct Call {
  std::vector<std::string> words;
  Deadline deadline;
  Client::Replied done;            // empty once it has been called
  const Script* script = nullptr;  // while `words` name it by its hash
  std::uint16_t slot = 0;
  std::uint8_t redirections = 0;
  bool asking = false;  // ASKING must come right before it
};

}  // namespace headgate::redis
