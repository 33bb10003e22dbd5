#include "counters/redis/redis_backup.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/event_loop.hpp"
#include "base/text.hpp"
#include "counters/fallback/over_limit_cache.hpp"
#include "counters/redis/batcher.hpp"
#include "counters/redis/moved_quotas.hpp"
#include "model/counter_store.hpp"

namespace headgate {
namespace {

constexpr Micros kBackupTimeout = std::chrono::seconds(5);
// A start, a reload or a stop waits for these.
constexpr Micros kShortTimeout = std::chrono::seconds(1);
constexpr Micros kLongestCopyToHost = std::chrono::seconds(2);
constexpr std::size_t kSubjectsPerPage = 128;
// A thread that decides loads one in a fraction of a millisecond.
constexpr std::size_t kMovedPartBytes = std::size_t{64} << 10;

using SubjectVisitor = std::function<void(const std::string& subject, const StoredSubject&)>;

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

  [[nodiscard]] redis::Client& client() { return batcher_.client(); }

  // Returns an error of Redis's own, and throws on the others.
  redis::Reply command(std::uint16_t slot, std::vector<std::string> words) {
    redis::Reply answer;
    client().command_at_slot(slot, std::move(words), timeout_, [&](redis::Reply reply) {
      answer = std::move(reply);
      loop_.stop();
    });
    loop_.run();
    if (answer.kind > redis::Reply::Kind::kError) throw std::runtime_error(answer.text);
    return answer;
  }

  // Of a command whose second word is its key. Throws on any error.
  redis::Reply require(std::vector<std::string> words) {
    const std::uint16_t slot = shared_.keys.slot_of_key(words.at(1));
    redis::Reply answer = command(slot, std::move(words));
    if (answer.failed()) throw std::runtime_error(printable(answer.text));
    return answer;
  }

  template <typename MakeOperation>
  void run_all(std::size_t count, const MakeOperation& make) {
    const bool was_clustered = shared_.keys.clustered();
    if (try_all(count, make)) return;
    if (was_clustered != shared_.keys.clustered() && try_all(count, make)) return;
    CountersHealth health;
    shared_.fallback.health.report(health);
    throw std::runtime_error("Redis is away: " + printable(health.failure));
  }

  void read_subjects(const std::vector<std::string>& subjects, const SubjectVisitor& visit) {
    std::size_t unanswered = subjects.size();
    std::string failure;
    for (const std::string& subject : subjects) {
      const std::string key = shared_.keys.subject(subject);
      client().command(key, {"GET", key}, timeout_, [&](const redis::Reply& reply) {
        if (reply.failed()) {
          failure = reply.text;
        } else {
          visit(subject, parse_stored_subject(reply.text));
        }
        if (--unanswered == 0) loop_.stop();
      });
    }
    if (unanswered > 0) loop_.run();
    if (!failure.empty()) throw std::runtime_error(printable(failure));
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

// False if this user may not SCAN, or the deadline has come.
bool read_all_subjects(BackupConnection& connection, const RedisKeys& keys,
                       const SubjectVisitor& visit, Deadline deadline = Deadline::max()) {
  std::string pattern;
  for (const char letter : keys.subject_prefix()) pattern.append({'\\', letter});
  pattern += '*';
  for (const std::uint16_t slot : connection.client().slots_of_primaries()) {
    std::string cursor = "0";
    do {
      const redis::Reply page =
          connection.command(slot, {"SCAN", cursor, "MATCH", pattern, "COUNT", "1000"});
      if (page.is_error("NOPERM") || std::chrono::steady_clock::now() > deadline) return false;
      if (page.elements.size() != 2)
        throw std::runtime_error("Redis did not list its keys: " + printable(page.text));
      cursor = page.elements[0].text;
      std::vector<std::string> subjects;
      for (const redis::Reply& key : page.elements[1].elements) {
        if (auto subject = keys.subject_of_key(key.text)) subjects.push_back(*std::move(subject));
      }
      connection.read_subjects(subjects, visit);
    } while (cursor != "0");
  }
  return true;
}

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

void copy_redis_quotas_to_host(RedisState& shared) {
  const Deadline deadline = std::chrono::steady_clock::now() + kLongestCopyToHost;
  BackupConnection connection(shared, kShortTimeout);
  const auto copy = [&shared](const std::string& subject, const StoredSubject& records) {
    if (shared.fallback.backlog.has_pending(subject)) return;
    const ShardedTable& table = shared.fallback.local.table;
    // Each may be a history, whose `created_at` is its quota's last reset.
    for (const StoredCounter& record : records) {
      shared.fallback.local.retired.note_reset(record.id - history_id(0), subject,
                                               record.counter.state.created_at);
    }
    for (const StoredCounter& quota : emptied_quotas_in(records, table.now()))
      update_cache_if_older(table, table.key_of(subject, quota.id), quota.counter);
    for (const StoredCounter& quota : quotas_in(records, subject, table.now()))
      update_cache_if_older(table, table.key_of(subject, quota.id), quota.counter);
  };
  if (!read_all_subjects(connection, shared.keys, copy, deadline))
    spdlog::info("saved only some of the quotas that other hosts have seen");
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
  const auto for_each_page_of_known = [&shared](const auto& visit) {
    KnownQuotas::Cursor cursor;
    for (bool more = true; more;) {
      const std::vector<std::string> subjects =
          shared.fallback.known.next_subjects(cursor, kSubjectsPerPage);
      visit(subjects);
      more = subjects.size() == kSubjectsPerPage;
    }
  };
  // Redis first gets what it lacks.
  for_each_page_of_known([&connection](const std::vector<std::string>& subjects) {
    connection.run_all(subjects.size(), [&subjects](std::size_t index) {
      return RedisOperation{.verb = RedisOperation::Verb::kVerify, .subject = subjects[index]};
    });
  });
  const auto add = [&](const std::string& subject, const StoredSubject& records) {
    for (const StoredCounter& quota : quotas_in(records, subject, shared.fallback.local.now()))
      writer.add_named(subject, quota);
  };
  if (read_all_subjects(connection, shared.keys, add)) return;
  spdlog::warn("the backup has only the quotas that this host knows: give its Redis user +scan");
  for_each_page_of_known(
      [&](const std::vector<std::string>& subjects) { connection.read_subjects(subjects, add); });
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
