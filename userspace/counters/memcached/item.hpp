#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <boost/container/small_vector.hpp>

#include "algorithms/live_counter.hpp"
#include "model/counter_store.hpp"

// What Memcached holds of one subject. See docs/internals/formats.md.
namespace headgate::memcached {

// One counter. Its `created_at` says since when Memcached has held it.
struct Record {
  std::uint64_t id = 0;
  Counter counter;
  // The last snapshot that was written back, or an empty one from when a refund or a reset made the
  // counter end sooner. Its `created_at` is the instant of the last reset, or 0.
  Counter history;
  bool is_quota = false;
};

// Shows that a write has been applied, or that a request with an idempotency key was admitted.
//
// Only one item changes atomically, so a marker is born inside its subject's. Whoever writes that
// item next first copies the marker to a key of its own. A reader that asks for the item and then
// for that key therefore cannot miss it, and the item of a busy subject stays small.
struct Marker {
  std::uint64_t id = 0;
  Instant expires_at;
  // A slow host may copy a marker late. Only one that replaces another overwrites a copy.
  bool replaces = false;
  // The rest is for an idempotency key.
  bool forgotten = false;
  std::uint8_t repeats = 0;
  Instant charged_at;
  TicketNumber ticket;
  std::vector<std::int64_t> receipts;
};

struct Item {
  boost::container::small_vector<Record, 2> records;
  std::vector<Marker> markers;

  // Adds an empty one if there is none, which moves the others.
  Record& record(std::uint64_t id);
  // Whether it has a quota or a history, and so its subject is to be in the index.
  [[nodiscard]] bool belongs_in_index(Instant now) const;
};

std::string pack_item(const Item& item);
// A value of another shape is not ours, and counts as empty.
Item parse_item(std::string_view value);

// A marker's own key holds an item with nothing else in it.
inline std::string pack_marker(const Marker& marker) { return pack_item({.markers = {marker}}); }

}  // namespace headgate::memcached
