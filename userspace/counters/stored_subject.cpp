#include "counters/stored_subject.hpp"

#include <algorithm>

#include "counters/carried_use.hpp"
#include "counters/packing.hpp"

namespace headgate {
namespace {

bool is_of_first_release(const StoredCounter& record) {
  return record.counter.state.created_at < kCreatedAsNoQuota;
}

}  // namespace

StoredSubject parse_stored_subject(std::string_view value) {
  StoredSubject records;
  try {
    while (!value.empty()) records.push_back({unpack<std::uint64_t>(value), unpack_counter(value)});
  } catch (const MalformedBytes&) {
    records.clear();
  }
  return records;
}

const Counter* former_use_in(const StoredSubject& records, std::uint64_t counter_id) {
  const Counter* set_aside = nullptr;
  for (const StoredCounter& record : records) {
    if (record.id == counter_id && is_of_first_release(record)) return &record.counter;
    if (record.id == former_use_id(counter_id)) set_aside = &record.counter;
  }
  return set_aside;
}

StoredSubject quotas_in(const StoredSubject& records, std::string_view subject, Instant now) {
  StoredSubject quotas;
  for (const StoredCounter& record : records) {
    const CounterState& state = record.counter.state;
    const bool is_history = std::ranges::any_of(
        records, [&](const StoredCounter& other) { return history_id(other.id) == record.id; });
    if (is_history || state.expires_at <= now || state.created_at == kCreatedAsNoQuota ||
        !state.has_use())
      continue;
    quotas.push_back(record);
    if (is_of_first_release(record) && subject.starts_with(kFormerSubjectPrefix))
      quotas.push_back({former_use_id(record.id), record.counter});
  }
  return quotas;
}

StoredSubject emptied_quotas_in(const StoredSubject& records, Instant now) {
  StoredSubject quotas;
  for (const StoredCounter& record : records) {
    const CounterState& state = record.counter.state;
    if (state.expires_at > now && !state.has_use())
      quotas.push_back({record.id - history_id(0), {.state{.at = state.at}}});
  }
  return quotas;
}

}  // namespace headgate
