#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "counters/fallback/limit_copies.hpp"
#include "counters/fallback/remote_counters.hpp"
#include "counters/health.hpp"

namespace headgate {

// What was admitted on one counter without Redis.
struct PendingCharge {
  const Limit* limit = nullptr;
  std::int64_t amount = 0;
  Instant since;
  // Names the write that will carry it. It is saved with the charge, so one that was sent just
  // before a crash does not count again.
  std::uint64_t write_id = 0;
  bool restored = false;  // so it may have been sent, and nothing is added to it
};

// What is pending for one subject.
struct PendingCharges {
  std::vector<PendingCharge> charges;
  std::vector<IdempotentWrite> unconfirmed;  // charges that were sent, and got no answer
  [[nodiscard]] bool empty() const { return charges.empty() && unconfirmed.empty(); }
};

// What this process still has to tell Redis, within a number of bytes. Any thread may call.
class Backlog {
 public:
  // Something that has been handed out for sending. It stays in the backlog until it is ended.
  template <typename Content>
  struct Sending {
    std::uint64_t number = 0;
    Content content;
  };
  // No charges and a null write stand for their removal.
  struct Visitor {
    std::function<void(std::string_view subject, const PendingCharges&)> charges;
    std::function<void(std::uint64_t number, const IdempotentWrite*)> write;
  };

  Backlog(std::size_t max_bytes, LimitCopies& limits);

  // Dropped, and counted, when the backlog is full.
  void enqueue_charge(std::string_view subject, const PendingCharge& charge);
  // Takes a refund off the pending charge that holds its own, if any, and returns what is left of
  // it.
  std::int64_t cancel_charge(const Adjustment& refund, Instant charged_at);
  // What is pending on the refund's counter, and was all admitted after the refund's charge.
  std::int64_t pending_after(const Adjustment& refund, Instant charged_at);
  void forget_charge(std::string_view subject, const Limit& limit);
  // Unless it returns nothing, end_flush() must follow, with what is still held.
  Sending<PendingCharges> begin_flush(std::string_view subject);
  void end_flush(std::string_view subject, std::uint64_t number, PendingCharges unsent);
  // Also while a flush is on its way.
  [[nodiscard]] bool has_pending(std::string_view subject) const;
  // Goes round, so that subjects which cannot be flushed do not hold up the others.
  std::vector<std::string> next_subjects(std::size_t at_most);

  [[nodiscard]] bool has_room() const;
  void enqueue_write(IdempotentWrite write);
  // Goes round too. end_write() must follow for each.
  std::vector<Sending<IdempotentWrite>> begin_writes(std::size_t at_most);
  void end_write(std::uint64_t number, bool finished);

  // For the state database.
  void take_changes(const Visitor& visit);
  void visit_saved(const Visitor& visit) const;
  void restore_charges(std::string_view subject, PendingCharges pending);
  void restore_write(std::uint64_t number, std::optional<IdempotentWrite> write);
  // Forgets all but what is on its way.
  void clear();

  // These two take no lock.
  [[nodiscard]] bool has_charges() const { return has_charges_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool empty() const { return bytes_.load(std::memory_order_relaxed) == 0; }
  // Adds its counts.
  void report(CountersHealth& health) const;

 private:
  struct Subject {
    PendingCharges pending;
    std::vector<Sending<PendingCharges>> flushes;
    std::size_t bytes = 0;
    bool saved = false;  // at some time
    [[nodiscard]] PendingCharges all_pending() const;
  };
  using Subjects = std::map<std::string, Subject, std::less<>>;
  struct Queued {
    IdempotentWrite write;
    bool sending = false;
  };
  using Writes = std::map<std::uint64_t, Queued>;

  // Removes the entry if nothing is pending.
  void note_change(Subjects::iterator entry);
  void erase_write(Writes::iterator queued);

  std::size_t max_bytes_;
  LimitCopies& limits_;
  mutable std::mutex mutex_;
  std::mt19937_64 write_ids_;
  std::uint64_t next_number_ = 1;

  Subjects subjects_;
  std::string last_subject_;
  std::set<std::string_view> unsaved_subjects_;
  std::vector<std::string> removed_subjects_;  // still in the database

  Writes writes_;
  std::uint64_t last_write_ = 0;
  std::uint64_t first_unsaved_write_ = 0;
  std::vector<std::uint64_t> removed_writes_;  // still in the database

  std::uint64_t dropped_ = 0;
  std::atomic<std::size_t> bytes_ = 0;
  std::atomic<bool> has_charges_ = false;
};

}  // namespace headgate
