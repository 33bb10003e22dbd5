#include "counters/redis/redis_backup.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/event_loop.hpp"
#include "counters/redis/batcher.hpp"
#include "counters/redis/moved_quotas.hpp"
#include "counters/redis/redis_scan.hpp"
#include "model/counter_store.hpp"

namespace headgate {
namespace {

constexpr Micros kBackupTimeout = std::chrono::seconds(5);
// A start or a reload waits for this.
constexpr Micros kShortTimeout = std::chrono::seconds(1);
constexpr std::size_t kSubjectsPerPage = 128;
// A thread that decides loads one in a fraction of a millisecond.
constexpr std::size_t kMovedPartBytes = std::size_t{64} << 10;

// A connection whose calls the calling thread waits for.
class BackupConnection {
 public:
  // Writes a probe, so that what follows is not begun on a Redis that cannot finish it.
  explicit BackupConnection(RedisState& shared, Micros timeout = kBackupTimeout)
      : shared_(shared), timeout_(timeout), batcher_(loop_, shared) {
    const IdempotentWrite probe{.id = TicketNumber::of_new_issuer().id(),
                                .expires_at = shared.fallback.local.now() + kBackupTimeout};
    run_all(1, [&](std::size_t) {
      return RedisOperation{.verb = RedisOperation::Verb::kAdjust,
                            .write = &probe,
                            .marker_key = shared.keys.marker(MarkerKind::kWrite, probe.id, {})};
    });
  }

  // Of a command whose second word is its key. Throws on any error.
  redis::Reply require(std::vector<std::string> words) {
    const std::uint16_t slot = shared_.keys.slot_of_key(words.at(1));
    redis::Reply answer = await_reply(loop_, batcher_.client(), slot, std::move(words), timeout_);
    if (answer.failed()) throw std::runtime_error(answer.failure());
    return answer;
  }

  template <typename MakeOperation>
  void run_all(std::size_t count, const MakeOperation& make) {
    const bool was_clustered = shared_.keys.clustered();
    if (try_all(count, make)) return;
    if (was_clustered != shared_.keys.clustered() && try_all(count, make)) return;
    CountersHealth health;
    shared_.fallback.health.report(health);
    throw std::runtime_error("Redis is away: " + health.failure);
  }

 private:
  template <typename MakeOperation>
  bool try_all(std::size_t count, const MakeOperation& make) {
    std::size_t unanswered = count;
    bool all_done = true;
    for (std::size_t index = 0; index < count; ++index) {
      RedisOperation operation = make(index);
      operation.done = [&](RemoteOutcome outcome, const ChargeResult&) {
        all_done = all_done && outcome == RemoteOutcome::kDone;
        if (--unanswered == 0) loop_.stop();
      };
      const std::uint16_t slot = operation.marker_key.empty()
                                     ? shared_.keys.slot_of_subject(operation.subject)
                                     : shared_.keys.slot_of_key(operation.marker_key);
      batcher_.submit(slot, std::move(operation), std::chrono::steady_clock::now() + timeout_);
    }
    if (unanswered > 0) loop_.run();
    return all_done;
  }

  RedisState& shared_;
  Micros timeout_;
  EventLoop loop_;
  Batcher batcher_;
};

// The secrets go first, so that each part is of use as soon as it has been read. False if all
// of them have ended.
bool push_moved_quotas(BackupConnection& connection, const RedisState& shared,
                       std::string_view bytes, std::optional<Instant> restored_at) {
  const std::string key = shared.keys.moved_quotas();
  const Instant now = shared.fallback.local.now();
  Instant until;
  QuotaBackupWriter part;
  const auto add_secret = [&](RetiredSecret secret) {
    secret.restored_at = restored_at.value_or(secret.restored_at);
    until = std::max(until, secret.until);
    part.add_secret(secret);
  };
  read_quota_backup(bytes, {.secret = add_secret});
  if (until <= now) return false;
  const auto push = [&] { connection.require({"RPUSH", key, std::exchange(part, {}).finish()}); };
  push();
  const std::chrono::milliseconds has(connection.require({"PTTL", key}).integer);
  if (has < until - now)
    connection.require({"EXPIRE", key, std::to_string(ceil_seconds(until - now))});
  const auto add = [&](const HashedCounter& hashed) {
    part.add_hashed(hashed);
    if (part.size() >= kMovedPartBytes) push();
  };
  read_quota_backup(bytes, {.hashed = add});
  push();
  return true;
}

}  // namespace

void share_quotas_of_memory_store(RedisState& shared) {
  BackupConnection connection(shared);
  QuotaBackupWriter writer;
  writer.add_table(shared.fallback.local, /*in_use=*/false);
  push_moved_quotas(connection, shared, std::move(writer).finish(), std::nullopt);
}

void update_counter_names(RedisState& shared,
                          const std::function<std::string(std::string_view)>& update) {
  BackupConnection connection(
      shared, std::clamp(shared.fallback.policy.timeout, kShortTimeout, kBackupTimeout));
  const std::string key = shared.keys.counter_names();
  const std::string stored = connection.require({"GET", key}).text;
  if (std::string next = update(stored); next != stored)
    connection.require({"SET", key, std::move(next)});
}

void back_up_redis_quotas(RedisState& shared, QuotaBackupWriter& writer) {
  BackupConnection connection(shared);
  const KnownQuotas& known = shared.fallback.known;
  // Redis first gets what it lacks.
  known.for_each_page(kSubjectsPerPage, [&connection](const std::vector<std::string>& subjects) {
    connection.run_all(subjects.size(), [&subjects](std::size_t index) {
      return RedisOperation{.verb = RedisOperation::Verb::kVerify, .subject = subjects[index]};
    });
  });
  const auto add = [&](std::string_view subject, const StoredSubject& records) {
    writer.add_quotas_in(subject, records, shared.fallback.local.now());
  };
  scan_subjects(shared, {add, kBackupTimeout});
}

void restore_redis_quotas(RedisState& shared, std::string_view bytes,
                          std::optional<Instant> unless_reset_since) {
  BackupConnection connection(shared);
  std::vector<std::pair<std::string_view, StoredCounter>> page;
  const auto send_page = [&] {
    connection.run_all(page.size(), [&](std::size_t index) {
      return RedisOperation{.verb = RedisOperation::Verb::kVerify,
                            .subject = page[index].first,
                            .restored = {&page[index].second, 1},
                            .unless_reset_since = unless_reset_since};
    });
    for (const auto& [subject, quota] : std::exchange(page, {})) {
      const ShardedTable& table = shared.fallback.local.table;
      table.raise(table.key_of(subject, quota.id), quota.counter, kFullRank);
    }
  };
  bool has_names = false;
  const auto add = [&](std::string_view subject, StoredCounter quota) {
    has_names = true;
    page.emplace_back(subject, std::move(quota));
    if (page.size() == kSubjectsPerPage) send_page();
  };
  read_quota_backup(bytes, {.named = add});
  send_page();
  // The backup may have them under old names.
  shared.fallback.known.forget_former_reads();
  if (!has_names &&
      push_moved_quotas(connection, shared, bytes, unless_reset_since.value_or(shared.clock.now())))
    std::this_thread::sleep_for(kTimeToReadMovedQuotas);
}

}  // namespace headgate
