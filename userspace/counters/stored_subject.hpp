#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include <boost/container/small_vector.hpp>

#include "algorithms/live_counter.hpp"

// The value of a subject's key in Redis, as records.lua writes it. A scan of Memcached gives its
// items in this form too.
namespace headgate {

struct StoredCounter {
  std::uint64_t id = 0;
  Counter counter;
};
using StoredSubject = boost::container::small_vector<StoredCounter, 2>;

// How a remote store is read whole.
struct SubjectScan {
  std::function<void(std::string_view subject, const StoredSubject&)> visit;
  Micros timeout{};  // for each answer
  // Asked between pages.
  std::function<bool()> goes_on = [] { return true; };
};

// What `created_at` holds when it is no instant. Release 0.1.0 wrote at most kMaxUsed there.
inline constexpr Instant kCreatedAsNoQuota{Micros(kMaxUsed + 1)};
inline constexpr Instant kCreatedUndated{Micros(kMaxUsed + 2)};

// Of the record that write_back.lua describes.
inline std::uint64_t history_id(std::uint64_t counter_id) { return counter_id + (1ULL << 56); }

// A value of another shape is not ours, and counts as empty.
StoredSubject parse_stored_subject(std::string_view value);

// What release 0.1.0 counted under that id. Null if nothing; it may have expired.
const Counter* former_use_in(const StoredSubject& records, std::uint64_t counter_id);

// The live quotas with their former use, and without the histories.
StoredSubject quotas_in(const StoredSubject& records, std::string_view subject, Instant now);
// Those of which only the history is left, after a reset or a refund: empty, as of that change.
StoredSubject emptied_quotas_in(const StoredSubject& records, Instant now);

}  // namespace headgate
