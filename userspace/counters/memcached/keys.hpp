#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/time.hpp"
#include "model/counter_store.hpp"

namespace headgate::memcached {

// The names of the items. See docs/internals/formats.md.
class Keys {
 public:
  explicit Keys(const std::string& prefix) : prefix_(prefix + ":1:") {}

  [[nodiscard]] std::string subject(std::string_view subject) const;
  // It lies on the server of its subject.
  [[nodiscard]] std::string marker(std::string_view subject_key, std::uint64_t id) const;
  [[nodiscard]] std::string ticket(const TicketNumber& ticket) const {
    return prefix_ + "t:" + ticket.id();
  }
  [[nodiscard]] std::string counter_names() const { return prefix_ + "names"; }
  // Each server has an index of its own subjects.
  static constexpr std::size_t kIndexPages = 4096;
  [[nodiscard]] static std::size_t index_page_of(std::string_view subject);
  [[nodiscard]] std::string index_page(std::size_t page) const {
    return prefix_ + "i:" + std::to_string(page);
  }
  [[nodiscard]] std::string probe() const { return prefix_ + "probe"; }

 private:
  std::string prefix_;
};

// 0 for an empty key.
std::uint64_t marker_of_idempotency_key(std::string_view key);
std::uint64_t marker_of_write(std::string_view id);

// How long Memcached is to keep what ends at that instant, with room for the clocks' differences.
inline std::chrono::seconds life_until(Instant expires_at, Instant now) {
  return std::chrono::ceil<std::chrono::seconds>(expires_at - now) + std::chrono::seconds(10);
}

}  // namespace headgate::memcached
