#include "counters/redis/eviction_policy.hpp"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace headgate {
namespace {

constexpr auto kPolicyInterval = std::chrono::seconds(1);
constexpr auto kPolicyIntervalWhenRefused = std::chrono::minutes(10);

// Empty if it does not evict.
std::string_view eviction_policy_in(std::string_view info) {
  constexpr std::string_view kField = "\nmaxmemory_policy:";
  constexpr std::size_t kLongestName = 32;
  const std::size_t start = info.find(kField);
  if (start == std::string_view::npos) return {};
  info = info.substr(start + kField.size(), kLongestName);
  const std::string_view policy = info.substr(0, info.find_first_of("\r\n"));
  return policy == "noeviction" ? std::string_view() : policy;
}

}  // namespace

void EvictionPolicyCheck::tick() {
  const Deadline now = std::chrono::steady_clock::now();
  if (now < ask_at_ || !client_.up()) return;
  ask_at_ = now + kPolicyInterval;
  struct Answers {
    std::size_t missing = 0;
    std::string policy;
  };
  const std::vector<std::uint16_t> slots = client_.slots_of_primaries();
  const auto answers = std::make_shared<Answers>(Answers{slots.size()});
  for (const std::uint16_t slot : slots) {
    client_.command_at_slot(
        slot, {"INFO", "memory"}, kPolicyInterval, [this, answers](const redis::Reply& reply) {
          if (reply.is_error("NOPERM") || reply.is_error("ERR"))
            ask_at_ = std::chrono::steady_clock::now() + kPolicyIntervalWhenRefused;
          if (reply.failed()) return;
          if (answers->policy.empty()) answers->policy = eviction_policy_in(reply.text);
          if (--answers->missing == 0) health_.note_eviction_policy(answers->policy);
        });
  }
}

}  // namespace headgate
