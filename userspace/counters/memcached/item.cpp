#include "counters/memcached/item.hpp"

#include <algorithm>

#include "counters/packing.hpp"

namespace headgate::memcached {
namespace {

enum class Entry : char { kCounter = 'c', kQuota = 'q', kHistory = 'h', kMarker = 'm' };

void pack_record_part(std::string& bytes, Entry entry, std::uint64_t id, const Counter& counter) {
  if (counter.state.expires_at == Instant()) return;
  pack(bytes, entry);
  pack(bytes, id);
  pack_counter(bytes, counter);
}

Marker unpack_marker(std::uint64_t id, std::string_view& bytes) {
  Marker marker{.id = id,
                .expires_at = unpack_instant(bytes),
                .replaces = unpack<std::uint8_t>(bytes) != 0,
                .forgotten = unpack<std::uint8_t>(bytes) != 0,
                .repeats = unpack<std::uint8_t>(bytes),
                .charged_at = unpack_instant(bytes),
                .ticket = {unpack<std::uint64_t>(bytes), unpack<std::uint64_t>(bytes)}};
  for (auto left = unpack<std::uint16_t>(bytes); left > 0; --left)
    marker.receipts.push_back(unpack_number(bytes));
  return marker;
}

}  // namespace

Record& Item::record(std::uint64_t id) {
  const auto found = std::ranges::find(records, id, &Record::id);
  return found != records.end() ? *found : records.emplace_back(Record{id});
}

bool Item::belongs_in_index(Instant now) const {
  return std::ranges::any_of(records, [now](const Record& it) {
    return (it.is_quota && it.counter.state.expires_at > now) || it.history.state.expires_at > now;
  });
}

std::string pack_item(const Item& item) {
  std::string bytes;
  for (const Record& record : item.records) {
    pack_record_part(bytes, record.is_quota ? Entry::kQuota : Entry::kCounter, record.id,
                     record.counter);
    pack_record_part(bytes, Entry::kHistory, record.id, record.history);
  }
  for (const Marker& marker : item.markers) {
    pack(bytes, Entry::kMarker);
    pack(bytes, marker.id);
    pack_instant(bytes, marker.expires_at);
    pack(bytes, marker.replaces);
    pack(bytes, marker.forgotten);
    pack(bytes, marker.repeats);
    pack_instant(bytes, marker.charged_at);
    pack(bytes, marker.ticket);
    pack(bytes, static_cast<std::uint16_t>(marker.receipts.size()));
    for (const std::int64_t receipt : marker.receipts) pack_number(bytes, receipt);
  }
  return bytes;
}

Item parse_item(std::string_view value) {
  Item item;
  try {
    while (!value.empty()) {
      const auto entry = unpack<Entry>(value);
      const auto id = unpack<std::uint64_t>(value);
      if (entry == Entry::kMarker) {
        item.markers.push_back(unpack_marker(id, value));
      } else if (entry == Entry::kCounter || entry == Entry::kQuota) {
        Record& record = item.record(id);
        record.counter = unpack_counter(value);
        record.is_quota = entry == Entry::kQuota;
      } else if (entry == Entry::kHistory) {
        item.record(id).history = unpack_counter(value);
      } else {
        return {};
      }
    }
  } catch (const MalformedBytes&) {
    return {};
  }
  return item;
}

}  // namespace headgate::memcached
