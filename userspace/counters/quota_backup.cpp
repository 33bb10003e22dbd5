#include "counters/quota_backup.hpp"

#include <xxhash.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "counters/packing.hpp"

namespace headgate {
namespace {

constexpr std::string_view kQuotaBackupStart = "headgate quotas 1\n";

std::uint64_t checksum_of_backup(std::string_view bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::string_view entries_of_backup(std::string_view bytes) {
  if (!bytes.starts_with(kQuotaBackupStart) ||
      bytes.size() < kQuotaBackupStart.size() + sizeof(std::uint64_t))
    throw std::runtime_error("the backup's quotas are not in a format that this release reads");
  const std::string_view summed = bytes.substr(0, bytes.size() - sizeof(std::uint64_t));
  bytes.remove_prefix(summed.size());
  if (unpack<std::uint64_t>(bytes) != checksum_of_backup(summed))
    throw std::runtime_error("the backup's quotas are damaged");
  return summed.substr(kQuotaBackupStart.size());
}

}  // namespace

QuotaBackupWriter::QuotaBackupWriter() : bytes_(kQuotaBackupStart) {}

void QuotaBackupWriter::add_table(const MemoryCounters& counters, bool in_use) {
  std::vector<RetiredSecret> secrets = counters.retired.secrets();
  if (!in_use && secrets.empty()) return;
  const Instant now = counters.now();
  Instant until;
  const auto add = [&](const CounterKey& key, const Counter& counter, Rank rank) {
    if (counter.state.expires_at <= now) return;
    pack_counter_entry(bytes_, key, counter, rank);
    until = std::max(until, counter.state.expires_at);
  };
  counters.table.for_each_shard(
      [&](const CounterTable& shard) { shard.visit_durable(Durability::kNew, add); });
  if (in_use) secrets.push_back({.secret = counters.table.secret, .until = until});
  for (const RetiredSecret& secret : secrets) add_secret(secret);
}

void QuotaBackupWriter::add_hashed(const HashedCounter& hashed) {
  pack_counter_entry(bytes_, hashed.key, hashed.counter, hashed.rank);
}

void QuotaBackupWriter::add_names(std::string_view counter_names) {
  pack(bytes_, LogEntryKind::kCounterNames);
  pack_string(bytes_, counter_names);
}

void QuotaBackupWriter::add_secret(const RetiredSecret& secret) {
  pack(bytes_, LogEntryKind::kSecret);
  pack_retired_secret(bytes_, secret);
}

void QuotaBackupWriter::add_named(std::string_view subject, const StoredCounter& quota) {
  pack(bytes_, LogEntryKind::kNamedCounter);
  pack_string(bytes_, subject);
  pack(bytes_, quota.id);
  pack_counter(bytes_, quota.counter);
}

void QuotaBackupWriter::add_quotas_in(std::string_view subject, const StoredSubject& records,
                                      Instant now) {
  for (const StoredCounter& quota : quotas_in(records, subject, now)) add_named(subject, quota);
}

std::string QuotaBackupWriter::finish() && {
  pack(bytes_, checksum_of_backup(bytes_));
  return std::move(bytes_);
}

void read_quota_backup(std::string_view bytes, const QuotaBackupVisitor& visit) {
  for (std::string_view rest = entries_of_backup(bytes); !rest.empty();) {
    const auto kind = unpack<LogEntryKind>(rest);
    if (kind == LogEntryKind::kSecret) {
      const RetiredSecret secret = unpack_retired_secret(rest);
      if (visit.secret) visit.secret(secret);
    } else if (kind == LogEntryKind::kCounter) {
      const HashedCounter hashed = unpack_counter_entry(rest);
      if (visit.hashed) visit.hashed(hashed);
    } else if (kind == LogEntryKind::kNamedCounter) {
      const std::string_view subject = unpack_string(rest);
      StoredCounter quota{unpack<std::uint64_t>(rest), unpack_counter(rest)};
      if (visit.named) visit.named(subject, std::move(quota));
    } else if (kind == LogEntryKind::kCounterNames) {
      const std::string_view names = unpack_string(rest);
      if (visit.names) visit.names(names);
    } else {
      throw MalformedBytes();
    }
  }
}

std::size_t count_quotas(std::string_view bytes) {
  std::size_t count = 0;
  const auto add = [&count](const auto&...) { ++count; };
  if (!bytes.empty()) read_quota_backup(bytes, {.hashed = add, .named = add});
  return count;
}

std::string with_new_names(std::string_view bytes, std::span<const QuotaRename> renames,
                           Instant now) {
  QuotaBackupWriter writer;
  const auto add_named = [&](std::string_view subject, const StoredCounter& quota) {
    bool has_moved = false;
    for (const QuotaRename& rename : renames) {
      if (!rename.from.covers(quota.id, subject) || rename.switch_at > now) continue;
      writer.add_named(rename.to.subject_for(subject), {rename.to.counter_id, quota.counter});
      has_moved = !rename.from_is_in_use;
    }
    if (!has_moved) writer.add_named(subject, quota);
  };
  read_quota_backup(bytes, {.secret = std::bind_front(&QuotaBackupWriter::add_secret, &writer),
                            .hashed = std::bind_front(&QuotaBackupWriter::add_hashed, &writer),
                            .named = add_named});
  return std::move(writer).finish();
}

void restore_hashed_quotas(std::string_view bytes, MemoryCounters& counters,
                           std::optional<Instant> restored_at) {
  const Instant now = counters.now();
  const auto add_secret = [&](RetiredSecret secret) {
    secret.restored_at = restored_at.value_or(secret.restored_at);
    if (secret.secret != counters.table.secret && secret.until > now) counters.retired.add(secret);
  };
  const auto raise = [&counters](const HashedCounter& hashed) {
    counters.table.raise(hashed.key, hashed.counter, std::min(hashed.rank, kRefusedRank));
  };
  read_quota_backup(bytes, {.secret = add_secret, .hashed = raise});
}

// They wait under a retired secret like the others, since that is where former use is looked for.
// It is derived from the table's own, so that restoring again adds none.
void restore_named_quotas(std::string_view bytes, MemoryCounters& counters) {
  RetiredSecret retired{.secret = counters.table.secret, .restored_at = counters.now()};
  std::ranges::reverse(retired.secret);
  const auto raise = [&](std::string_view subject, const StoredCounter& quota) {
    retired.until = std::max(retired.until, quota.counter.state.expires_at);
    counters.table.raise(key_of_counter(hash_text(retired.secret, subject), quota.id),
                         quota.counter, kFullRank);
  };
  read_quota_backup(bytes, {.named = raise});
  if (retired.until > retired.restored_at) counters.retired.add(retired);
}

}  // namespace headgate
