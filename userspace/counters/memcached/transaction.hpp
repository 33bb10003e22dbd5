#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "counters/fallback/fallback_state.hpp"
#include "counters/fallback/over_limit_cache.hpp"
#include "counters/memcached/item.hpp"
#include "counters/memcached/operation.hpp"

namespace headgate::memcached {

// One attempt at a batch of operations, on a subject's item as it was read. Nothing outside changes
// until commit(), so an attempt that loses its compare-and-swap is simply dropped.
class Transaction {
 public:
  // Begins by writing back what the item lacks of the subject's known quotas.
  Transaction(FallbackState& fallback, std::string_view subject, std::string_view value);

  // The value of a marker's own key, read after the item. All come before the first apply().
  void add_marker_copy(std::string_view value);
  // Fills in its result.
  void apply(Operation& operation);

  [[nodiscard]] bool changed() const;
  struct Update {
    std::string value;
    Instant expires_at;
    std::vector<Marker> moved_out;  // to be stored first, each under its own key
    bool enters_index = false;
  };
  [[nodiscard]] Update update() const;
  [[nodiscard]] Instant now() const { return now_; }

  // Memcached holds the result, so the host's caches take it.
  void commit();

 private:
  struct Touched {
    const Limit* limit = nullptr;
    Instant earlier_expiry;
    CacheUpdate update = CacheUpdate::kCharged;
  };
  struct LoadedMarker : Marker {
    bool in_item = false;
    bool changed = false;
  };

  void write_back_known();
  void carry_over_renamed(const Limit& limit);
  Touched& touch(const Limit& limit);
  LoadedMarker* live_marker(std::uint64_t id);
  LoadedMarker& new_marker(std::uint64_t id, Instant expires_at);
  void charge(Operation& operation);
  void mark_charge(Operation& operation, LoadedMarker* marker);
  void adjust(const Operation& operation);
  void reset(const Limit& limit);

  FallbackState& fallback_;
  std::string_view subject_;
  Item item_;
  Instant host_now_;
  Instant now_;
  bool was_in_index_;
  KnownQuotas::Quotas known_;
  std::unordered_map<std::uint64_t, LoadedMarker> markers_;
  boost::container::small_vector<Touched, 4> touched_;
  std::uint64_t written_back_ = 0;
};

}  // namespace headgate::memcached
