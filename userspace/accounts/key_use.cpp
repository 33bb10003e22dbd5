#include "accounts/key_use.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <stdexcept>

namespace headgate {
namespace {

// These keep the work in the background to a few percent of a core, however many keys are in use.
// A use that finds no room is dropped, and a later one of the same key is noted.
constexpr std::size_t kMostNotedPerTick = 10'000;
constexpr std::size_t kMostSavedPerTick = 2'000;
constexpr std::size_t kMostUsesWaiting = 100'000;

}  // namespace

void KeyUse::Listener::on_decision(const DecisionEvent& event) {
  constexpr std::string_view kKeyKind = "key:";
  const std::string_view subject = event.decision.subject;
  if (!subject.starts_with(kKeyKind) || owner_.is_full_.load(std::memory_order_relaxed)) return;
  const auto minute = std::chrono::floor<std::chrono::minutes>(event.at).time_since_epoch().count();
  const auto mark = static_cast<std::uint32_t>((event.subject_hash >> 32) + minute);
  auto& marks = noted_[event.subject_hash % kSets];
  if (std::ranges::find(marks, mark) != marks.end()) return;
  std::shift_right(marks.begin(), marks.end(), 1);
  marks.front() = mark;
  owner_.note(subject.substr(kKeyKind.size()), std::chrono::floor<std::chrono::seconds>(event.at));
}

void KeyUse::note(std::string_view id, std::chrono::sys_seconds at) {
  const std::scoped_lock lock(mutex_);
  noted_.emplace_back(id, at);
  if (noted_.size() >= kMostNotedPerTick) is_full_ = true;
}

void KeyUse::forget(std::string_view id) {
  const std::scoped_lock saving(saving_mutex_);
  unsaved_[std::string(id)] = {};
}

// A request may name a key that is not stored.
void KeyUse::collect() {
  std::unique_lock lock(mutex_);
  auto noted = std::exchange(noted_, {});
  lock.unlock();
  for (auto& [id, at] : noted) {
    if (!account_cache_.key_by_id(id)) continue;
    std::chrono::sys_seconds& latest = unsaved_[std::move(id)];
    latest = std::max(latest, at);
  }
  is_full_ = unsaved_.size() >= kMostUsesWaiting;
}

bool KeyUse::save_some() {
  LastUses some;
  for (auto next = unsaved_.upper_bound(saved_through_);
       !unsaved_.empty() && some.size() < kMostSavedPerTick;) {
    if (next == unsaved_.end()) next = unsaved_.begin();
    saved_through_ = next->first;
    some.insert(unsaved_.extract(next++));
  }
  if (some.empty()) return false;
  try {
    database_.raise_last_uses(some);
  } catch (const std::runtime_error& error) {
    spdlog::debug("the last uses of keys are not saved: {}", error.what());
  }
  for (const auto& [id, at] : some) {
    if (unshared_.size() < kMostUsesWaiting || unshared_.contains(id)) unshared_[id] = at;
  }
  return !unsaved_.empty();
}

// Twice what a tick saves, to work off an outage. The lock is let go while Redis is waited for.
bool KeyUse::share_some() {
  std::unique_lock saving(saving_mutex_);
  LastUses some;
  while (!unshared_.empty() && some.size() < 2 * kMostSavedPerTick)
    some.insert(unshared_.extract(unshared_.begin()));
  saving.unlock();
  const bool shared = some.empty() || account_store_.share_last_uses(some);
  saving.lock();
  if (!shared) unshared_.merge(some);
  return shared && !unshared_.empty();
}

void KeyUse::tick() {
  {
    const std::scoped_lock saving(saving_mutex_);
    collect();
    save_some();
  }
  share_some();
}

void KeyUse::save_all() {
  {
    const std::scoped_lock saving(saving_mutex_);
    collect();
    while (save_some()) continue;
  }
  while (share_some()) continue;
}

bool KeyUse::read(LastUses& uses) {
  {
    const std::scoped_lock saving(saving_mutex_);
    collect();
    for (auto& [id, at] : uses) {
      if (const auto found = unsaved_.find(id); found != unsaved_.end()) at = found->second;
    }
  }
  try {
    database_.read_last_uses(uses);
  } catch (const std::runtime_error& error) {
    // An answer that holds a new secret must not fail for this.
    spdlog::warn("cannot read the last uses of keys: {}", error.what());
  }
  return account_store_.read_shared_last_uses(uses);
}

}  // namespace headgate
