#include "counters/memcached/transaction.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "algorithms/algorithms.hpp"
#include "counters/memcached/lost_use.hpp"
#include "counters/memcached/shared_clock.hpp"

namespace headgate::memcached {
namespace {

// An item's time never goes back because a host with a slower clock writes it. If it did, each
// change of host would earn the difference again.
Instant time_of(const Item& item, Instant host_now) {
  Instant now = host_now;
  for (const Record& record : item.records) {
    for (const Instant at : {record.counter.state.at, record.history.state.at})
      if (at - host_now <= 2 * SharedClock::kTolerance) now = std::max(now, at);
  }
  return now;
}

// The algorithms leave it at 0 in a counter that they start.
void date_counter(CounterState& state, Instant now) {
  const Instant latest = std::max(now, state.at);
  if (state.created_at == Instant() || state.created_at > latest) state.created_at = state.at;
}

}  // namespace

Transaction::Transaction(FallbackState& fallback, std::string_view subject, std::string_view value)
    : fallback_(fallback),
      subject_(subject),
      item_(parse_item(value)),
      host_now_(fallback.local.now()),
      now_(time_of(item_, host_now_)),
      was_in_index_(item_.belongs_in_index(now_)),
      known_(fallback.known.find(subject)) {
  for (Record& record : item_.records)
    if (record.history.state.expires_at <= now_) record.history = {};
  for (Marker& marker : std::exchange(item_.markers, {}))
    markers_.try_emplace(marker.id, LoadedMarker{marker, true});
  write_back_known();
}

void Transaction::write_back_known() {
  for (const KnownQuota& quota : known_) {
    touch(*quota.limit);
    Record& record = item_.record(quota.limit->counter_id);
    quota.for_each_snapshot([&](const Counter& snapshot, CarriedUse::Origin origin, Instant as_of) {
      written_back_ += write_back(record, quota.limit, snapshot, origin, as_of, now_);
    });
  }
}

// This host need not have seen the old counter, since it lies in the same item.
void Transaction::carry_over_renamed(const Limit& limit) {
  for (const auto& old : fallback_.local.retired.old_counters(limit, subject_)) {
    const auto found = std::ranges::find(item_.records, old.id, &Record::id);
    if (old.subject != subject_ || found == item_.records.end()) continue;
    const Counter use = found->counter;
    const CounterState history = found->history.state;
    Record& record = item_.record(limit.counter_id);
    // A host may hold the use from before.
    if (const Instant reset_at = history.created_at; reset_at != Instant()) {
      write_back(record, &limit, snapshot_of_reset(reset_at, history.expires_at),
                 CarriedUse::Origin::kRedis, reset_at, now_);
    }
    if (old.carries_over(use.state, record.counter.state.expires_at > now_))
      write_back(record, &limit, use, CarriedUse::Origin::kOldName, use.state.at, now_);
  }
}

void Transaction::add_marker_copy(std::string_view value) {
  for (const Marker& marker : parse_item(value).markers)
    markers_.try_emplace(marker.id, LoadedMarker{marker});
}

Transaction::Touched& Transaction::touch(const Limit& limit) {
  item_.record(limit.counter_id).is_quota = is_quota(limit);
  for (Touched& touched : touched_) {
    if (touched.limit->counter_id != limit.counter_id) continue;
    touched.limit = &limit;
    return touched;
  }
  return touched_.emplace_back(
      Touched{&limit, item_.record(limit.counter_id).counter.state.expires_at});
}

Transaction::LoadedMarker* Transaction::live_marker(std::uint64_t id) {
  const auto found = markers_.find(id);
  if (found == markers_.end() || found->second.forgotten || found->second.expires_at <= now_)
    return nullptr;
  return &found->second;
}

Transaction::LoadedMarker& Transaction::new_marker(std::uint64_t id, Instant expires_at) {
  const bool replaces = markers_.contains(id);
  return markers_[id] = {{.id = id, .expires_at = expires_at, .replaces = replaces}, false, true};
}

void Transaction::apply(Operation& operation) {
  switch (operation.verb) {
    case Operation::Verb::kCharge:
      charge(operation);
      break;
    case Operation::Verb::kAdjust:
      adjust(operation);
      break;
    case Operation::Verb::kReset:
      for (const Charge& named : operation.request->charges) reset(*named.limit);
      break;
    case Operation::Verb::kForgetMarker:
      if (LoadedMarker* marker = live_marker(operation.marker_id))
        marker->forgotten = marker->replaces = marker->changed = true;
      break;
    case Operation::Verb::kVerify:
      if (const StoredCounter* quota = operation.restored) {
        item_.record(quota->id).is_quota = true;
        written_back_ +=
            write_back(item_.record(quota->id), nullptr, quota->counter,
                       CarriedUse::Origin::kBackup, operation.unless_reset_since, now_);
      }
      break;
  }
}

void Transaction::charge(Operation& operation) {
  const ChargeRequest& request = *operation.request;
  LoadedMarker* marker = live_marker(operation.marker_id);
  ChargeResult& result = operation.result = {
      .repeated = marker != nullptr && marker->repeats < kMaxRepeats, .ticket = operation.ticket};
  for (const Charge& charge : request.charges) carry_over_renamed(*charge.limit);
  // Adding a record moves the others, so all are added before any is pointed to.
  for (const Charge& charge : request.charges) item_.record(charge.limit->counter_id);
  boost::container::small_vector<Counter*, 6> counters;
  for (const Charge& charge : request.charges)
    counters.push_back(&item_.record(charge.limit->counter_id).counter);
  apply_charges(request, {counters.data(), counters.size()}, now_, result);

  const bool only_read = request.dry_run || result.repeated;
  for (std::size_t index = 0; index < counters.size(); ++index) {
    const Limit& limit = *request.charges[index].limit;
    date_counter(counters[index]->state, now_);
    if (only_read && !is_quota(limit)) continue;
    Touched& touched = touch(limit);
    if (!only_read && !result.statuses[index].fits && !limit.shadow)
      touched.update = CacheUpdate::kRefused;
  }
  if (operation.marker_id != 0 && result.admitted && !request.dry_run)
    mark_charge(operation, marker);
}

// A marker that has had all its repeats is not renewed, or every fourth would earn three more.
void Transaction::mark_charge(Operation& operation, LoadedMarker* marker) {
  ChargeResult& result = operation.result;
  if (marker == nullptr) {
    LoadedMarker& first = new_marker(operation.marker_id, now_ + kRepeatWindow);
    if (!operation.request->wants_ticket) return;
    first.charged_at = now_;
    first.ticket = result.ticket;
    for (const ChargeStatus& status : result.statuses) first.receipts.push_back(status.receipt);
  } else if (result.repeated) {
    ++marker->repeats;
    marker->replaces = marker->changed = true;
    if (marker->receipts.size() != result.statuses.size()) return;
    result.charged_at = marker->charged_at;
    result.ticket = marker->ticket;
    for (std::size_t index = 0; index < result.statuses.size(); ++index)
      result.statuses[index].receipt = marker->receipts[index];
  }
}

void Transaction::adjust(const Operation& operation) {
  const IdempotentWrite& write = *operation.write;
  // Once its marker may be gone, nothing shows that it has not been applied.
  if (live_marker(operation.marker_id) != nullptr || write.expires_at <= now_) return;
  new_marker(operation.marker_id, write.expires_at);
  for (const Adjustment& adjustment : operation.adjustments) {
    Touched& touched = touch(*adjustment.limit);
    Record& record = item_.record(adjustment.limit->counter_id);
    if (is_refund(adjustment) && was_reset_since(record, write.charged_at)) continue;
    const Instant earlier_expiry = record.counter.state.expires_at;
    apply_adjustment(adjustment, record.counter, now_);
    date_counter(record.counter.state, now_);
    if (is_quota(*adjustment.limit) && record.counter.state.expires_at < earlier_expiry)
      supersede(record, record.counter.state.at, earlier_expiry);
    if (adjustment.change < 0) touched.update = CacheUpdate::kRelieved;
  }
}

// The history outlives the tickets, and the use that some host has yet to write back: no window is
// two periods long.
void Transaction::reset(const Limit& limit) {
  touch(limit).update = CacheUpdate::kRelieved;
  Record& record = item_.record(limit.counter_id);
  supersede(record, std::max(now_, record.counter.state.at),
            std::max(now_ + 2 * limit.period.length, record.counter.state.expires_at));
  record.history.state.created_at = now_;
  record.counter = {.changed = true};
}

bool Transaction::changed() const {
  const auto has_changed = [](const Record& record) {
    return record.counter.changed || record.history.changed;
  };
  return std::ranges::any_of(item_.records, has_changed) ||
         std::ranges::any_of(std::views::values(markers_), &LoadedMarker::changed);
}

Transaction::Update Transaction::update() const {
  Update update{.expires_at = now_, .enters_index = !was_in_index_ && item_.belongs_in_index(now_)};
  Item next{item_.records};
  for (Record& record : next.records) {
    if (record.counter.state.expires_at <= now_) record.counter = {};
    update.expires_at = std::max(
        {update.expires_at, record.counter.state.expires_at, record.history.state.expires_at});
  }
  for (const LoadedMarker& marker : std::views::values(markers_)) {
    if (marker.changed) {
      next.markers.push_back(marker);
      update.expires_at = std::max(update.expires_at, marker.expires_at);
    } else if (marker.in_item && marker.expires_at > now_) {
      update.moved_out.push_back(marker);
    }
  }
  update.value = pack_item(next);
  return update;
}

void Transaction::commit() {
  const bool has_pending = fallback_.backlog.has_pending(subject_);
  for (const Touched& touched : touched_) {
    const Limit& limit = *touched.limit;
    Record& record = item_.record(limit.counter_id);
    if (is_quota(limit)) {
      std::span<const CarriedUse> confirmed;
      for (const KnownQuota& quota : known_)
        if (quota.limit->counter_id == limit.counter_id) confirmed = quota.carried;
      // That a counter was emptied is worth writing back too, or an older snapshot would win.
      const CounterState& history = record.history.state;
      const Counter emptied{
          .state{.expires_at = std::max(history.expires_at, touched.earlier_expiry),
                 .at = std::max(history.at, record.counter.state.at),
                 .created_at = history.created_at}};
      const Rank rank = rank_of(limit, LiveCounter(limit, record.counter, now_).in_use());
      fallback_.known.update(subject_, limit,
                             record.counter.state.expires_at > now_ ? record.counter : emptied,
                             history, confirmed, rank, host_now_);
    }
    update_cache(fallback_.local.table, limit, subject_, record.counter, touched.update,
                 has_pending, host_now_);
  }
  if (written_back_ > 0) fallback_.written_back += written_back_;
}

}  // namespace headgate::memcached
