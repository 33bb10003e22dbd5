#include "accounts/redis_account_store.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <thread>
#include <utility>

#include "accounts/checked_account_store.hpp"
#include "accounts/fleet_merge.hpp"
#include "accounts/log_follower.hpp"

namespace headgate {
namespace {

using SteadyClock = std::chrono::steady_clock;

// A new entry ends the wait at once. This is how soon a host notices that Redis has lost some.
constexpr Micros kLongestWait = std::chrono::milliseconds(400);
constexpr Micros kRetryDelay = std::chrono::milliseconds(100);
constexpr Micros kCompactionCheck = std::chrono::milliseconds(500);
// A ban waits no longer for the follower, which may be busy with an import.
constexpr Micros kUrgentPatience = std::chrono::milliseconds(100);
constexpr Micros kLongestContention = std::chrono::seconds(20);
// Long enough to outlast a restart of the host that names the tier, or a difference of clocks.
constexpr Micros kTierLease = std::chrono::hours(6);
constexpr Micros kTierRenewal = std::chrono::hours(1);
constexpr std::int64_t kSpareLogWeight = 10'000;

bool has_accounts(const AccountCache& account_cache) {
  const AccountCache::Sizes held = account_cache.sizes();
  return held.keys + held.tenants + held.manual_bans != 0;
}

class RedisAccountStore final : public CheckedAccountStore {
 public:
  RedisAccountStore(const StorePolicy& policy, StateDatabase& database, AccountCache& account_cache,
                    const Clock& clock)
      : CheckedAccountStore(account_cache, clock),
        replica_(database, account_cache, clock, OnDiskFailure::kHoldInMemory),
        log_(policy.redis.value(), policy.prefix),
        follower_(log_, replica_, database, clock, redis_address(*policy.redis),
                  has_accounts(account_cache)),
        spare_ticket_key_(random_ticket_key(clock())) {}

  ~RedisAccountStore() override {
    following_.request_stop();
    compacting_.request_stop();
    log_.stop();
  }

  void start() override {
    log_.start();
    try {
      log_.check_layout();
    } catch (const UnknownLayout&) {
      throw;
    } catch (const LogUnavailable& error) {
      note_failure(error.what());
    }
    if (is_in_step()) try_catching_up({});
    if (replica_.ticket_keys().empty()) {
      RecordBatch batch;
      batch.put(spare_ticket_key_);
      commit(batch, Change::kUrgent, [] { return true; });
    }
    following_ = std::jthread([this](const std::stop_token& stop) { follow(stop); });
    compacting_ = std::jthread([this](const std::stop_token& stop) { compact(stop); });
  }

  [[nodiscard]] std::vector<SecretHash> ticket_keys() const override {
    std::vector<SecretHash> keys = replica_.ticket_keys();
    if (keys.empty()) keys.push_back(spare_ticket_key_.bytes);
    return keys;
  }

  [[nodiscard]] std::string failure() const override {
    const std::scoped_lock lock(failure_mutex_);
    return failure_.empty() ? replica_.disk_failure() : failure_;
  }

  [[nodiscard]] std::string why_not_ready() const override {
    return follower_.was_ever_in_step() ? ""
                                        : "this host has yet to get its fleet's keys from Redis";
  }

  void watch_membership(const MembershipWatcher& watcher) override {
    membership_watcher_ = watcher;
  }

  std::optional<Warnings> join(OwnRecords own, const std::function<void()>& joined) override {
    const std::scoped_lock lock(mutex_);
    Warnings dropped;
    try {
      follower_.catch_up();
      return std::nullopt;
    } catch (const ForeignFleet&) {
      dropped = follower_.join(own);
    }
    joined();
    try {
      follower_.catch_up();
      note_failure({});
    } catch (const LogUnavailable& error) {
      note_failure(error.what());  // it has joined all the same
    }
    return dropped;
  }

  void announce_promoted_tiers(const std::vector<std::string>& tiers) override {
    const std::scoped_lock lock(tiers_mutex_);
    own_tiers_ = tiers;
  }

  bool share_last_uses(const LastUses& uses) override {
    return try_in_own_fleet([&] { log_.raise_last_uses(uses); });
  }

  bool read_shared_last_uses(LastUses& uses) override {
    return try_in_own_fleet([&] { log_.read_last_uses(uses); });
  }

 private:
  // Does not wait for a Redis that is known to be away.
  bool try_in_own_fleet(const std::function<void()>& call) {
    if (!is_in_step() || !follower_.may_write()) return false;
    try {
      call();
      return true;
    } catch (const LogUnavailable&) {
      return false;
    }
  }

  std::optional<Reach> commit(const RecordBatch& batch, Change change,
                              const Check& check) override {
    if (change == Change::kUrgent) return commit_urgently(batch, check);
    try {
      // So that nothing is uploaded into another layout, or to another fleet.
      if (SharedLog::ChunkedPayload::is_uploaded(batch)) {
        const std::scoped_lock lock(mutex_);
        follower_.catch_up();
      }
      // Outside the lock, so that the fleet's changes go on arriving during a long upload.
      const SharedLog::ChunkedPayload payload(log_, batch);
      const std::scoped_lock lock(mutex_);
      return share(batch, payload, change, check);
    } catch (const LogUnavailable& error) {
      const bool unknown = dynamic_cast<const UnknownOutcome*>(&error) != nullptr;
      throw StoreUnavailable(fmt::format(
          "{}: {}", unknown ? "the change may or may not be stored" : "nothing was stored",
          error.what()));
    }
  }

  // Waits neither for a Redis that is known to be away nor for a follower that is busy.
  std::optional<Reach> commit_urgently(const RecordBatch& batch, const Check& check) {
    try {
      if (is_in_step() && follower_.may_write()) {
        const SharedLog::ChunkedPayload payload(log_, batch);
        // By the system clock, since ThreadSanitizer cannot follow a wait by the steady one.
        if (const std::unique_lock lock(mutex_, std::chrono::system_clock::now() + kUrgentPatience);
            lock)
          return share(batch, payload, Change::kUrgent, check);
        if (!check()) return std::nullopt;
        follower_.append_ahead(batch, payload);
        return Reach::kEveryHost;
      }
    } catch (const LogUnavailable& error) {
      spdlog::debug("a ban or promotion is held back: {}", error.what());
    }
    if (!check()) return std::nullopt;
    follower_.hold_back(batch);
    return Reach::kThisHost;
  }

  // With the lock held.
  std::optional<Reach> share(const RecordBatch& batch, const SharedLog::ChunkedPayload& payload,
                             Change change, const Check& check) {
    for (const auto give_up_at = SteadyClock::now() + kLongestContention;
         SteadyClock::now() < give_up_at;) {
      follower_.catch_up();
      if (!check()) return std::nullopt;
      SharedLog::AppendConditions conditions{.changes_keys = change != Change::kUrgent};
      if (conditions.changes_keys) conditions.keys_token = follower_.position().keys_token;
      if (follower_.append(batch, payload, conditions)) return Reach::kEveryHost;
    }
    throw LogUnavailable("other hosts kept changing keys meanwhile");
  }

  // Returns the sequence number reached.
  std::optional<std::int64_t> try_catching_up(const std::stop_token& stop) {
    const std::scoped_lock lock(mutex_);
    try {
      replica_.tick();
      follower_.catch_up();
      renew_promoted_tiers();
      note_failure({});
      return follower_.position().sequence;
    } catch (const std::exception& error) {
      if (!stop.stop_requested()) note_failure(error.what());
      return std::nullopt;
    }
  }

  void renew_promoted_tiers() {
    const Instant now = clock_();
    RecordBatch due;
    std::unique_lock lock(tiers_mutex_);
    for (const std::string& tier : own_tiers_) {
      if (replica_.promoted_until(tier) < now + kTierLease - kTierRenewal)
        due.put(PromotedTier{tier, now + kTierLease});
    }
    lock.unlock();
    if (due.count() != 0) follower_.append(due, SharedLog::ChunkedPayload(log_, due), {});
  }

  void follow(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const Micros worked_before = thread_cpu_time();
      const auto reached = try_catching_up(stop);
      if (reached && log_.wait_after(*reached, kLongestWait)) continue;
      // A comparison of everything that keeps failing must not take a whole core.
      rest(stop, kRetryDelay + (reached ? Micros{} : 3 * (thread_cpu_time() - worked_before)));
    }
  }

  void compact(const std::stop_token& stop) {
    constexpr Micros kAfterFailure = std::chrono::seconds(30);
    for (Micros delay = kCompactionCheck; rest(stop, delay);) {
      try {
        delay = kCompactionCheck;
        if (is_in_step() && log_is_bloated()) write_checkpoint();
      } catch (const std::exception& error) {
        delay = kAfterFailure;
        if (!stop.stop_requested())
          spdlog::warn("cannot shorten the log in Redis: {}", error.what());
      }
    }
  }

  // At twice its useful size, so that rewriting costs each change a constant amount.
  bool log_is_bloated() {
    const std::scoped_lock lock(mutex_);
    const AccountCache::Sizes held = account_cache_.sizes();
    const auto useful = static_cast<std::int64_t>(held.keys + held.tenants + held.manual_bans +
                                                  held.automatic_bans + held.promotions);
    const LogEntry& head = follower_.position();
    return head.weight > 2 * std::max(useful, head.base_weight) + kSpareLogWeight;
  }

  // Changes go on meanwhile. The checkpoint may catch some of them, which does no harm.
  void write_checkpoint() {
    const SharedLog::CompactionLock compaction(log_);
    if (!compaction) return;
    std::unique_lock lock(mutex_);
    const std::uint64_t divergences = follower_.divergences();
    follower_.catch_up();
    const LogEntry covered = follower_.position();
    lock.unlock();
    if (covered.token.empty() || !log_is_bloated()) return;

    RecordBatch everything;
    replica_.read_records([&](const Record& record) { everything.add(record); });
    const SharedLog::ChunkedPayload payload(log_, everything);

    lock.lock();
    follower_.catch_up();
    // Hosts that are in step skip a checkpoint, so it must hold nothing that the log never had.
    if (follower_.divergences() != divergences) return;
    follower_.append(everything, payload, {.covers = &covered});
    lock.unlock();
    log_.sweep();
  }

  [[nodiscard]] bool is_in_step() const {
    const std::scoped_lock lock(failure_mutex_);
    return failure_.empty();
  }

  // After each attempt at catching up.
  void note_failure(const std::string& why) {
    const std::scoped_lock lock(failure_mutex_);
    const std::string why_not_write = follower_.may_write() ? "" : why;
    if (std::exchange(why_not_write_, why_not_write) != why_not_write && membership_watcher_)
      membership_watcher_(why_not_write);
    if (why == failure_) return;
    const bool begins = failure_.empty();
    failure_ = why;
    if (why.empty()) {
      spdlog::info("keys and bans are in step with Redis again");
    } else if (begins || SteadyClock::now() - failure_logged_at_ > std::chrono::seconds(10)) {
      failure_logged_at_ = SteadyClock::now();
      spdlog::warn("keys and bans are out of step with Redis, so this host uses its copy: {}", why);
    }
  }

  static Micros thread_cpu_time() {
    timespec time{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + Micros(time.tv_nsec / 1000);
  }

  // Returns false if it is time to stop.
  static bool rest(const std::stop_token& stop, Micros span) {
    std::mutex unshared;
    std::unique_lock lock(unshared);
    std::condition_variable_any().wait_for(lock, stop, span, [] { return false; });
    return !stop.stop_requested();
  }

  LocalReplica replica_;
  SharedLog log_;
  std::timed_mutex mutex_;  // for the follower
  LogFollower follower_;
  SigningKey spare_ticket_key_;  // used if the fleet turns out to have none, or cannot be asked

  std::mutex tiers_mutex_;
  std::vector<std::string> own_tiers_;

  mutable std::mutex failure_mutex_;
  std::string failure_;
  std::string why_not_write_;
  MembershipWatcher membership_watcher_;
  SteadyClock::time_point failure_logged_at_;

  std::jthread following_;
  std::jthread compacting_;
};

}  // namespace

std::unique_ptr<ManagedAccountStore> open_redis_account_store(const StorePolicy& policy,
                                                              StateDatabase& database,
                                                              AccountCache& account_cache,
                                                              const Clock& clock) {
  join_fleet(database, policy.prefix, clock());
  return std::make_unique<RedisAccountStore>(policy, database, account_cache, clock);
}

}  // namespace headgate
