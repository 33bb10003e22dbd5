#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "accounts/account_cache.hpp"
#include "accounts/managed_account_store.hpp"
#include "model/decision_event.hpp"
#include "transport/sqlite/state_database.hpp"

namespace headgate {

// When each stored key was last used on any host, to the minute. A thread notes a key once a
// minute, and the rest happens in the background. Any thread may call.
class KeyUse {
 public:
  KeyUse(StateDatabase& database, ManagedAccountStore& account_store,
         const AccountCache& account_cache)
      : database_(database), account_store_(account_store), account_cache_(account_cache) {}

  // For one deciding thread. Call it before the threads start.
  DecisionListener& new_listener() { return listeners_.emplace_back(*this); }

  // These store what has been noted, and are for one thread at a time. The first is to be called
  // once a second, and does a bounded amount of work; the second is for the exit.
  void tick();
  void save_all();

  // Fills in the time of each key. Returns false if other hosts' uses could not be read.
  bool read(LastUses& uses);
  // For a key that has been removed.
  void forget(std::string_view id);

 private:
  class Listener final : public DecisionListener {
   public:
    explicit Listener(KeyUse& owner) : owner_(owner) {}
    void expect_subject(std::size_t hash) override { __builtin_prefetch(&noted_[hash % kSets]); }
    void on_decision(const DecisionEvent& event) override;

   private:
    static constexpr std::size_t kSets = 1 << 14;

    KeyUse& owner_;
    // A four-way set-associative cache of the keys noted: a part of each hash, plus the minute.
    std::vector<std::array<std::uint32_t, 4>> noted_ =
        std::vector<std::array<std::uint32_t, 4>>(kSets);
  };

  void note(std::string_view id, std::chrono::sys_seconds at);
  void collect();
  // These return whether to go on.
  bool save_some();
  bool share_some();

  StateDatabase& database_;
  ManagedAccountStore& account_store_;
  const AccountCache& account_cache_;
  std::deque<Listener> listeners_;

  std::mutex mutex_;  // for noted_
  std::vector<std::pair<std::string, std::chrono::sys_seconds>> noted_;
  std::atomic<bool> is_full_ = false;

  std::mutex saving_mutex_;  // for the rest; taken first
  LastUses unsaved_;
  std::string saved_through_;  // the keys take turns, in order of id
  LastUses unshared_;          // saved on this host
};

}  // namespace headgate
