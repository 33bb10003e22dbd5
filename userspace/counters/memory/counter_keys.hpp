#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "counters/memory/counter_table.hpp"

// How the entries of the memory store are named. Those of quotas are stored.
namespace headgate {

// Keys the hash, so that no client can aim at a chain or at another's counter.
using HashSecret = std::array<unsigned char, 192>;

HashSecret random_hash_secret();
CounterKey hash_text(const HashSecret& secret, std::string_view text);

inline CounterKey key_of_counter(CounterKey subject, std::uint64_t counter_id) {
  subject.low += counter_id * 0x9e37'79b9'7f4a'7c15;
  return subject;
}

// Idempotency keys and notes of refusals and resets are entries of the same tables. These keep
// their keys apart, in the same shard.
inline CounterKey key_of_idempotency_key(CounterKey text) {
  return {~text.low, text.high ^ (1ULL << 63)};
}
inline CounterKey key_of_refusal(CounterKey counter) {
  return {~counter.low, counter.high ^ (1ULL << 62)};
}
inline CounterKey key_of_reset(CounterKey counter) {
  return {~counter.low, counter.high ^ (1ULL << 61)};
}

// The secret of quotas that came from an earlier release, another store or a backup. A hash cannot
// be renamed, so each of them waits in the table until its subject is next seen.
struct RetiredSecret {
  HashSecret secret{};
  Instant until;        // when the last of them ends
  Instant restored_at;  // 0 unless they came from a backup
  bool of_first_release = false;
};

}  // namespace headgate
