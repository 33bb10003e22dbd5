#include "counters/counter_saver.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "counters/log_entries.hpp"
#include "counters/packing.hpp"

namespace headgate {
namespace {

// Bounds the memory that saving takes.
constexpr std::size_t kBlockBytes = std::size_t{2} << 20;
// A log that has grown by less is not worth rewriting.
constexpr std::size_t kLeastGrowthBytes = std::size_t{256} << 10;

// With the memory store these entries are read, and dropped.
void restore_fallback_entry(LogEntryKind kind, std::string_view& block, FallbackState* fallback,
                            Instant now) {
  LimitCopies unused;
  LimitCopies& limits = fallback != nullptr ? fallback->limits : unused;
  if (kind == LogEntryKind::kWrite) {
    const auto number = unpack<std::uint64_t>(block);
    std::optional<IdempotentWrite> write = unpack_queued_write(block, limits);
    if (fallback != nullptr) fallback->backlog.restore_write(number, std::move(write));
    return;
  }
  const std::string_view subject = unpack_string(block);
  if (kind == LogEntryKind::kPendingCharges) {
    PendingCharges pending = unpack_pending_charges(block, limits);
    if (fallback != nullptr) fallback->backlog.restore_charges(subject, std::move(pending));
  } else {
    KnownQuotas::Quotas quotas = unpack_known_quotas(block, limits);
    if (fallback != nullptr) fallback->known.restore(subject, std::move(quotas), now);
  }
}

}  // namespace

CounterSaver::CounterSaver(MemoryCounters& counters, FallbackState* fallback,
                           StateDatabase& database)
    : counters_(counters),
      fallback_(fallback),
      fleet_(fallback != nullptr ? fallback->policy.prefix : ""),
      database_(database) {
  const Instant now = counters_.now();
  Writer writer{.fleet = fleet_};
  database_.read_counter_blocks([&](std::string_view block) {
    written_bytes_ += block.size();
    try {
      while (!block.empty()) restore_entry(block, now, writer);
    } catch (const MalformedBytes&) {
      spdlog::warn("skipped the malformed end of a block of counters in the state database");
    }
  });
  // The removals that were replayed are no news, and may have been undone since.
  counters_.table.for_each_shard(
      [](CounterTable& shard) { shard.take_changes([](const auto&...) {}); });
  take_over_from(writer);
  counters_.tickets.set_hash_secrets(counters_.retired.secrets());
}

void CounterSaver::restore_entry(std::string_view& block, Instant now, Writer& writer) {
  switch (const auto kind = unpack<LogEntryKind>(block)) {
    case LogEntryKind::kFirstReleaseHeader:
    case LogEntryKind::kHeader:
      writer.is_first_release = kind == LogEntryKind::kFirstReleaseHeader;
      restore_header(block, writer);
      break;
    case LogEntryKind::kCounter: {
      const HashedCounter saved = unpack_counter_entry(block);
      counters_.table.with_shard_of(saved.key, [&](CounterTable& shard) {
        shard.put(saved.key, saved.counter, saved.rank, Durability::kSaved, now);
      });
      writer.last_expiry = std::max(writer.last_expiry, saved.counter.state.expires_at);
      break;
    }
    case LogEntryKind::kHashedTicket: {
      unpack_instant(block);  // of its charge
      const auto hash = unpack<std::uint64_t>(block);
      const Instant expires_at = unpack_instant(block);
      if (expires_at >= now) counters_.tickets.restore_hashed(hash, expires_at);
      writer.last_expiry = std::max(writer.last_expiry, expires_at);
      break;
    }
    case LogEntryKind::kTicketRange: {
      SettledTickets::RangeKey key;
      SettledTickets::Range range = unpack_ticket_range(block, key);
      if (range.expires_at >= now) counters_.tickets.restore(key, std::move(range));
      break;
    }
    case LogEntryKind::kKnownQuotas:
    case LogEntryKind::kPendingCharges:
    case LogEntryKind::kWrite:
      restore_fallback_entry(kind, block, fallback_, now);
      break;
    case LogEntryKind::kUnsharedMove:
      has_unshared_move_ = true;
      break;
    case LogEntryKind::kFleetLeft:
      if (fallback_ != nullptr) fallback_->discard();
      break;
    default:
      throw MalformedBytes();
  }
}

void CounterSaver::restore_header(std::string_view& block, Writer& writer) {
  counters_.table.secret = unpack<HashSecret>(block);
  counters_.tickets.forget_through(unpack_instant(block));
  writer.fleet.clear();
  has_unshared_move_ = false;
  if (writer.is_first_release) return;
  writer.fleet = unpack_string(block);
  counters_.retired.forget_ended_by(Instant::max());
  for (auto left = unpack<std::uint32_t>(block); left > 0; --left)
    counters_.retired.add(unpack_retired_secret(block));
}

// Retiring the secret sets apart all that was counted so far: from later use, for the sake of
// former subjects, and from the values that Redis has.
void CounterSaver::take_over_from(const Writer& writer) {
  const bool moves_to_redis = writer.fleet.empty() && !fleet_.empty();
  if (writer.is_first_release || moves_to_redis) {
    if (moves_to_redis && writer.last_expiry > counters_.now()) has_unshared_move_ = true;
    counters_.retired.add({.secret = std::exchange(counters_.table.secret, random_hash_secret()),
                           .until = writer.last_expiry,
                           .of_first_release = writer.is_first_release});
  } else if (writer.fleet != fleet_) {
    // The memory store goes on from the last known values, but another fleet must not get them.
    if (!fleet_.empty()) counters_.clear();
    if (fallback_ != nullptr) fallback_->discard();
    pack(block_, LogEntryKind::kFleetLeft);
  }
}

void CounterSaver::note_fleet_left() {
  const std::lock_guard saving(mutex_);
  pack(block_, LogEntryKind::kFleetLeft);
}

void CounterSaver::save() {
  const std::lock_guard saving(mutex_);
  write_block();
  const std::size_t bytes_before = logged_bytes();
  // No counter can be found again without the header's secret, so it goes first.
  add_header_if_changed();
  add_changes();
  add_header_if_changed();
  if (!rewrite_ && logged_bytes() > 2 * live_bytes_ + kLeastGrowthBytes) {
    write_block();
    rewrite_ = {.last_old_block = last_block_, .old_bytes = written_bytes_};
  }
  // Fast enough to bound the log, yet in steps, so that changes never wait for all of it.
  if (rewrite_) advance_rewrite(2 * (logged_bytes() - bytes_before) + live_bytes_ / 64);
  write_block();
  block_.shrink_to_fit();
}

Backlog::Visitor CounterSaver::backlog_packer() {
  return {std::bind_front(pack_pending_charges, std::ref(block_)),
          std::bind_front(pack_queued_write, std::ref(block_))};
}

void CounterSaver::add_changes() {
  // A charge is pending only as far as its counter holds it, so the counter is saved after it.
  if (fallback_ != nullptr) fallback_->backlog.take_changes(backlog_packer());
  for (std::size_t index = 0; index < counters_.table.shard_count(); ++index) {
    counters_.table.with_shard(index, [this](CounterTable& shard) {
      shard.take_changes(std::bind_front(pack_counter_entry, std::ref(block_)));
    });
    if (block_.size() >= kBlockBytes) write_block();
  }
  for (std::size_t shard = 0; fallback_ != nullptr && shard < KnownQuotas::kShards; ++shard) {
    fallback_->known.take_changes(shard, std::bind_front(pack_known_quotas, std::ref(block_)));
    if (block_.size() >= kBlockBytes) write_block();
  }
  counters_.tickets.take_changes(std::bind_front(pack_ticket_range, std::ref(block_)));
}

// The shards of the table, then those of the known quotas, then all the rest.
void CounterSaver::add_live_part(std::size_t part) {
  if (part < counters_.table.shard_count()) {
    return counters_.table.with_shard(part, [this](const CounterTable& shard) {
      shard.visit_durable(Durability::kChanged,
                          std::bind_front(pack_counter_entry, std::ref(block_)));
    });
  }
  if (const std::size_t shard = part - counters_.table.shard_count();
      shard < KnownQuotas::kShards) {
    if (fallback_ != nullptr)
      fallback_->known.visit_all(shard, std::bind_front(pack_known_quotas, std::ref(block_)));
    return;
  }
  if (fallback_ != nullptr) fallback_->backlog.visit_saved(backlog_packer());
  counters_.tickets.visit_all(std::bind_front(pack_ticket_range, std::ref(block_)));
  for (const auto& [hash, expires_at] : counters_.tickets.hashed()) {
    pack(block_, LogEntryKind::kHashedTicket);
    pack_instant(block_, {});
    pack(block_, hash);
    pack_instant(block_, expires_at);
  }
}

void CounterSaver::advance_rewrite(std::size_t by_bytes) {
  Rewrite& rewrite = *rewrite_;
  const std::size_t enough_bytes = rewrite.live_bytes + by_bytes;
  while (rewrite.next_part <= counters_.table.shard_count() + KnownQuotas::kShards) {
    if (rewrite.live_bytes > enough_bytes) return;
    const std::size_t bytes_before = block_.size();
    add_live_part(rewrite.next_part++);
    rewrite.live_bytes += block_.size() - bytes_before;
    if (block_.size() >= kBlockBytes) write_block();
  }
  block_ += saved_header_ = header();
  write_block();
  database_.drop_counter_blocks_through(rewrite.last_old_block);
  written_bytes_ -= rewrite.old_bytes;
  live_bytes_ = rewrite.live_bytes;
  rewrite_.reset();
}

std::string CounterSaver::header() const {
  std::string entry;
  pack(entry, LogEntryKind::kHeader);
  pack(entry, counters_.table.secret);
  pack_instant(entry, counters_.tickets.forgotten_through());
  pack_string(entry, fleet_);
  const std::vector<RetiredSecret> secrets = counters_.retired.secrets();
  pack(entry, static_cast<std::uint32_t>(secrets.size()));
  for (const RetiredSecret& retired : secrets) pack_retired_secret(entry, retired);
  if (has_unshared_move_) pack(entry, LogEntryKind::kUnsharedMove);
  return entry;
}

void CounterSaver::add_header_if_changed() {
  if (std::string entry = header(); entry != saved_header_)
    block_ += saved_header_ = std::move(entry);
}

void CounterSaver::write_block() {
  if (block_.empty()) return;
  last_block_ = database_.append_counter_block(block_);
  written_bytes_ += block_.size();
  block_.clear();
}

}  // namespace headgate
