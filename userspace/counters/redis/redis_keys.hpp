#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "config/policy.hpp"
#include "model/counter_store.hpp"

namespace headgate {

enum class MarkerKind : char { kRepeat = 'r', kTicket = 't', kWrite = 'd' };

// The names of the counters' keys in Redis, in format version 1. See docs/internals/formats.md.
class RedisKeys {
 public:
  explicit RedisKeys(const StorePolicy& policy);

  [[nodiscard]] bool clustered() const { return clustered_.load(std::memory_order_relaxed); }
  // For a server under redis:// that turns out to be a cluster of one node. True the first time.
  bool keep_to_slots() { return !clustered_.exchange(true); }

  [[nodiscard]] std::string subject(std::string_view subject) const;
  // What every subject's key begins with; and the subject of a key, if it is one.
  [[nodiscard]] std::string subject_prefix() const { return prefix_ + "{s:"; }
  [[nodiscard]] std::optional<std::string> subject_of_key(std::string_view key) const;
  [[nodiscard]] std::string counter_names() const { return prefix_ + "names"; }
  [[nodiscard]] std::string moved_quotas() const { return prefix_ + "moved"; }
  // Of the bitmap that holds the ticket's bit.
  static constexpr std::uint64_t kTicketsPerBitmap = 2048;
  [[nodiscard]] std::string ticket_bitmap(const TicketNumber& ticket) const;
  // On a cluster the marker shares the slot of `beside_subject`, unless that is empty.
  [[nodiscard]] std::string marker(MarkerKind kind, std::string_view id,
                                   std::string_view beside_subject) const;
  // 0 unless clustered.
  [[nodiscard]] std::uint16_t slot_of_subject(std::string_view subject) const;
  [[nodiscard]] std::uint16_t slot_of_key(std::string_view key) const;

 private:
  std::string prefix_;
  std::atomic<bool> clustered_;
};

}  // namespace headgate
