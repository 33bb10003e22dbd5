#include "counters/memcached/memcached_backup.hpp"

#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "counters/memcached/item_updater.hpp"
#include "counters/memcached/memcached_scan.hpp"

namespace headgate::memcached {
namespace {

constexpr Micros kPageTimeout = std::chrono::seconds(5);
// A start or a reload waits for this.
constexpr Micros kNamesTimeout = std::chrono::seconds(1);
constexpr std::size_t kPageSubjects = 128;

class BackupSession {
 public:
  explicit BackupSession(SharedState& shared, Micros timeout = kPageTimeout)
      : shared_(shared), timeout_(timeout), updater_(loop_, shared, waiting_) {}

  // So that what follows is not begun where it cannot be finished.
  void try_every_server() {
    for (std::size_t server = 0; server < updater_.clients().size(); ++server) {
      Commands commands;
      commands.ping();
      require(server, std::move(commands));
    }
  }

  // Of one command.
  Reply require(std::size_t server, Commands commands) {
    Reply reply;
    ++unanswered_;
    updater_.send(server, std::move(commands), deadline_in(timeout_), [&](Response response) {
      if (!response.replies.empty()) reply = std::move(response.replies.front());
      note_answer(!response.replies.empty());
    });
    wait();
    return reply;
  }

  // `restored` must live until wait() returns.
  void verify(std::string_view subject, const StoredCounter* restored = nullptr,
              Instant unless_reset_since = {}) {
    ++unanswered_;
    updater_.submit(subject, {.restored = restored,
                              .unless_reset_since = unless_reset_since,
                              .deadline = deadline_in(timeout_),
                              .done = [this](RemoteOutcome outcome, const ChargeResult&) {
                                note_answer(outcome == RemoteOutcome::kDone);
                              }});
  }

  void wait() {
    if (unanswered_ > 0) loop_.run();
    if (all_succeeded_) return;
    CountersHealth health;
    shared_.fallback.health.report(health);
    throw std::runtime_error("Memcached is away: " + health.failure);
  }

 private:
  void note_answer(bool succeeded) {
    all_succeeded_ = all_succeeded_ && succeeded;
    if (--unanswered_ == 0) loop_.stop();
  }

  SharedState& shared_;
  Micros timeout_;
  EventLoop loop_;
  WaitingOperations waiting_;  // its own, since this loop does not keep running
  ItemUpdater updater_;
  std::size_t unanswered_ = 0;
  bool all_succeeded_ = true;
};

}  // namespace

void back_up_quotas(SharedState& shared, QuotaBackupWriter& writer) {
  BackupSession session(shared);
  session.try_every_server();
  const KnownQuotas& known = shared.fallback.known;
  // Memcached first gets what it lacks.
  known.for_each_page(kPageSubjects, [&session](const std::vector<std::string>& subjects) {
    for (const std::string& subject : subjects) session.verify(subject);
    session.wait();
  });
  const auto add = [&](std::string_view subject, const StoredSubject& records) {
    writer.add_quotas_in(subject, records, shared.clock.now());
  };
  scan_subjects(shared, {add, kPageTimeout});
}

void update_counter_names(SharedState& shared,
                          const std::function<std::string(std::string_view)>& update) {
  BackupSession session(shared, kNamesTimeout);
  const std::string key = shared.keys.counter_names();
  Commands read;
  read.get(key);
  const std::string stored = session.require(shared.servers.server_of(key), std::move(read)).text;
  const std::string next = update(stored);
  if (next == stored) return;
  Commands write;
  write.set(key, next, std::chrono::ceil<std::chrono::seconds>(kMaxPeriod));
  session.require(shared.servers.server_of(key), std::move(write));
}

void restore_quotas(SharedState& shared, std::string_view bytes,
                    std::optional<Instant> unless_reset_since) {
  BackupSession session(shared);
  session.try_every_server();
  std::vector<std::pair<std::string_view, StoredCounter>> page;
  const auto send_page = [&] {
    for (const auto& [subject, quota] : page)
      session.verify(subject, &quota, unless_reset_since.value_or(Instant::max()));
    session.wait();
    const ShardedTable& table = shared.fallback.local.table;
    for (const auto& [subject, quota] : std::exchange(page, {}))
      table.raise(table.key_of(subject, quota.id), quota.counter, kFullRank);
  };
  read_quota_backup(bytes, {.named = [&](std::string_view subject, StoredCounter quota) {
                      page.emplace_back(subject, std::move(quota));
                      if (page.size() == kPageSubjects) send_page();
                    }});
  send_page();
}

}  // namespace headgate::memcached
