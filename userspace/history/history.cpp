#include "history/history.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <stdexcept>
#include <utility>

namespace headgate {

History::History(const std::filesystem::path& folder, const ActivePolicy& policy,
                 const AccountCache& account_cache, FleetLink fleet, Clock clock)
    : policy_(policy),
      fleet_(std::move(fleet)),
      clock_(std::move(clock)),
      file_(folder),
      recorder_(account_cache, *policy.get()),
      disk_bytes_(file_.used_bytes()) {
  if (fleet_.redis == nullptr) return;
  file_.claim_for_prefix(policy.get()->store.prefix);
  sync_.emplace(file_, *fleet_.redis, policy.get()->store.prefix);
  presence_.emplace(file_, *fleet_.redis, policy.get()->store.prefix);
}

void History::start() {
  constexpr std::chrono::seconds kTick{1};
  save_thread_.loop().every(kTick, [this] {
    save();
    tidy();
  });
  save_thread_.loop().every(std::chrono::hours(1),
                            [this] { file_.expire(policy_.get()->history, clock_()); });
  save_thread_.start();
  if (!sync_) return;
  share_thread_.loop().every(kTick, [this] { share(); });
  share_thread_.start();
}

void History::stop() {
  stop_threads();
  save();
  share();
  if (!presence_) return;
  if (share_failure_.empty()) {
    attempt(share_failure_, "shared", [this] { presence_->leave(); });
  } else {
    spdlog::warn("until this host runs again, the fleet's history lacks what it has not shared");
  }
}

void History::leave_fleet() {
  const std::scoped_lock lock(sync_mutex_);
  recorder_.restart(file_);
  if (presence_) presence_.emplace(file_, *fleet_.redis, policy_.get()->store.prefix);
}

void History::stop_threads() {
  save_thread_.stop();
  share_thread_.stop();
}

void History::attempt(std::string& failure, std::string_view what,
                      const std::function<void()>& step) {
  std::string outcome;
  try {
    step();
  } catch (const std::exception& error) {
    outcome = fmt::format("the history is not being {}: {}", what, error.what());
  }
  const std::scoped_lock lock(failure_mutex_);
  if (failure.empty() && !outcome.empty()) spdlog::warn("{}", outcome);
  if (!failure.empty() && outcome.empty()) spdlog::info("the history is being {} again", what);
  failure = std::move(outcome);
}

void History::save() {
  attempt(save_failure_, "saved", [this] { recorder_.flush(file_, *policy_.get()); });
}

void History::tidy() {
  attempt(tidy_failure_, "compacted", [this] {
    file_.make_room(policy_.get()->history.max_disk_bytes, clock_());
    file_.compact(clock_());
    disk_bytes_ = file_.used_bytes();
  });
}

void History::share() {
  const PolicyPtr policy = policy_.get();
  const std::scoped_lock lock(sync_mutex_);
  if (!sync_ || !policy->history.enabled) return;
  attempt(share_failure_, "shared", [&] {
    const Instant now = clock_();
    try {
      if (const std::string why = fleet_.why_unusable(); !why.empty())
        throw std::runtime_error(why);
      presence_->read();
      sync_->run(policy->history, now);
      presence_->finish_round(sync_->has_sent_all());
    } catch (const std::exception&) {
      sync_->start_over();
      presence_->note_failure(now);
      throw;
    }
    shared_at_ = now;
  });
}

Warnings History::catch_up(const HourRange& range) {
  // A block may be replaced while it is fetched, and the next round then finds the new one.
  constexpr int kRounds = 3;
  save();
  bool lacks_part = false;
  Instant shared_at;
  std::optional<Instant> awaited_since;
  for (int round = 0; round < kRounds && sync_; ++round) {
    const Instant began_at = clock_();
    share();
    const std::scoped_lock lock(sync_mutex_);
    shared_at = shared_at_;
    lacks_part = sync_->lacks_part_of(range);
    awaited_since = presence_->awaited_since(range);
    if (shared_at < began_at) break;
    if (!awaited_since)
      attempt(share_failure_, "shared", [&] { awaited_since = presence_->silent_since(range); });
    if (!lacks_part) break;
  }

  Warnings gaps;
  const Hour dropped_before = file_.dropped_before(SegmentKind::kDaySummary);
  if (range.from < dropped_before)
    gaps.push_back("history.max_disk had no room for the days before " +
                   format_instant(dropped_before));
  const std::scoped_lock lock(failure_mutex_);
  if (!save_failure_.empty()) gaps.push_back(save_failure_);
  if (!share_failure_.empty() && (lacks_part || shared_at < range.to + kTicketLifetime))
    gaps.push_back(share_failure_);
  else if (lacks_part)
    gaps.emplace_back("this host has yet to get some of that time from the other hosts");
  else if (awaited_since)
    gaps.push_back(
        fmt::format("a host has not shared its use since {}", format_instant(*awaited_since)));
  return gaps;
}

HistoryHealth History::health() const {
  HistoryHealth health{disk_bytes_, recorder_.summed_requests()};
  const std::scoped_lock lock(failure_mutex_);
  for (const std::string* failure : {&share_failure_, &tidy_failure_, &save_failure_}) {
    if (!failure->empty()) health.failure = *failure;
  }
  return health;
}

}  // namespace headgate
