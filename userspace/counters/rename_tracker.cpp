#include "counters/rename_tracker.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace headgate {
namespace {

constexpr const char* kCounterNamesSetting = "counter_names";
// For all the hosts of a fleet to load a configuration.
constexpr Micros kLongestRollout = std::chrono::days(1);
constexpr Micros kNoticeOfSwitch = std::chrono::seconds(10);

}  // namespace

RenameTracker::RenameTracker(MemoryCounters& local, FallbackState* fallback,
                             UpdateFleetsNames update_fleets_names, StateDatabase* database)
    : local_(local),
      fallback_(fallback),
      update_fleets_names_(std::move(update_fleets_names)),
      database_(database) {
  if (database != nullptr)
    names_ = CounterNames::from_json(database->setting(kCounterNamesSetting));
}

Warnings RenameTracker::follow(const Policy& policy) {
  const std::lock_guard lock(mutex_);
  const std::optional<CounterNames> before = std::exchange(names_, CounterNames::of(policy));
  Warnings warnings;
  if (before) {
    warnings = names_->warn_of_edge_rules_since(*before);
    for (std::string& warning : names_->find_renames_since(*before, local_.now()))
      warnings.push_back(std::move(warning));
  }
  is_first_run_ = !before;
  is_shared_ = fallback_ == nullptr;
  for (std::string& warning : compare_with_fleet()) warnings.push_back(std::move(warning));
  put_in_force();
  return warnings;
}

std::string RenameTracker::names() {
  const std::lock_guard lock(mutex_);
  return names_ ? names_->to_json() : "";
}

std::vector<QuotaRename> RenameTracker::follow_from_backup(std::string_view names) {
  const std::lock_guard lock(mutex_);
  std::optional<CounterNames> of_backup = CounterNames::from_json(names);
  if (!names_ || !of_backup) return {};
  // This fleet may have used the new names from its start.
  for (QuotaRename& rename : of_backup->renames)
    rename.switch_at = std::min(rename.switch_at, local_.now());
  names_->find_renames_since(*of_backup, local_.now());
  is_shared_ = fallback_ == nullptr;
  put_in_force();
  return names_->renames;
}

void RenameTracker::retry() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  if (!is_shared_) {
    for (const std::string& warning : compare_with_fleet()) spdlog::warn("{}", warning);
    if (is_shared_) put_in_force();
  }
  if (local_.now() + kNoticeOfSwitch >= next_switch_at_) confirm_switch();
  if (!is_saved_) save();
}

// A host that has loaded other names since may have put it off.
void RenameTracker::confirm_switch() {
  if (!fallback_->health.is_up()) return;
  try {
    update_fleets_names_([this](std::string_view stored) {
      if (const auto of_fleet = CounterNames::from_json(stored))
        names_->take_up_renames_of(*of_fleet, local_.now());
      return std::string(stored);
    });
    put_in_force();
  } catch (const std::runtime_error& error) {
    spdlog::debug("cannot read the fleet's names of quotas: {}", error.what());
  }
}

Warnings RenameTracker::compare_with_fleet() {
  if (is_shared_ || !fallback_->health.is_up()) return {};
  Warnings warnings;
  try {
    update_fleets_names_([&](std::string_view stored) {
      if (const auto of_fleet = CounterNames::from_json(stored))
        warnings = names_->find_renames_since(*of_fleet, local_.now(), kLongestRollout);
      return names_->to_json();
    });
    is_shared_ = true;
  } catch (const std::runtime_error& error) {
    spdlog::debug("cannot compare the names of quotas with the fleet's: {}", error.what());
  }
  // Otherwise this host's own last configuration has told, and another's may differ on purpose.
  return is_first_run_ ? warnings : Warnings();
}

void RenameTracker::put_in_force() {
  local_.retired.set_renames(names_->renames);
  if (fallback_ != nullptr && !names_->renames.empty()) fallback_->known.forget_former_reads();
  next_switch_at_ = Instant::max();
  for (const QuotaRename& rename : names_->renames) {
    if (fallback_ != nullptr && rename.switch_at > local_.now())
      next_switch_at_ = std::min(next_switch_at_, rename.switch_at);
  }
  save();
}

void RenameTracker::save() {
  if (database_ == nullptr) return;
  try {
    std::vector<Record> none;
    if (const std::string text = names_->to_json();
        database_->setting(kCounterNamesSetting) != text)
      database_->write_records(none, StateDatabase::Write::kOwn, {{kCounterNamesSetting, text}});
    is_saved_ = true;
  } catch (const std::runtime_error& error) {
    if (std::exchange(is_saved_, false))
      spdlog::warn("cannot save the names of the quotas: {}", error.what());
  }
}

}  // namespace headgate
