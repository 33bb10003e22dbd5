#include "counters/fallback/backlog_flusher.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <utility>
#include <vector>

namespace headgate {
namespace {

// How long Redis remembers a write, and so how long one may be sent again.
constexpr Micros kWriteLife = std::chrono::minutes(10);
constexpr std::size_t kDrainedPerRound = 64;
constexpr int kIdleRounds = 32;

}  // namespace

std::shared_ptr<IdempotentWrite> BacklogFlusher::new_write() {
  return std::make_shared<IdempotentWrite>(IdempotentWrite{
      .id = write_ids_.next().id(), .expires_at = shared_.local.now() + kWriteLife});
}

void BacklogFlusher::write_eventually(const std::shared_ptr<IdempotentWrite>& write) {
  remote_.write(write, shared_.next_deadline(), [this, write](RemoteOutcome outcome) {
    if (!is_answered(outcome) && shared_.backlog.has_room()) shared_.backlog.enqueue_write(*write);
  });
}

// What has been earned back since, or belongs to a window that is over, is no longer due.
PendingCharges BacklogFlusher::still_pending(PendingCharges pending, std::string_view subject) {
  // A counter has several charges after a restart, and the latest is the likeliest to be in use.
  std::ranges::sort(pending.charges, std::greater(), &PendingCharge::since);
  std::map<std::uint64_t, std::int64_t> counted;
  for (PendingCharge& charge : pending.charges) {
    std::int64_t& so_far = counted[charge.limit->counter_id];
    charge.amount = std::clamp<std::int64_t>(shared_.local.in_use(*charge.limit, subject) - so_far,
                                             0, charge.amount);
    so_far += charge.amount;
  }
  std::erase_if(pending.charges, [](const PendingCharge& charge) { return charge.amount == 0; });
  std::erase_if(pending.unconfirmed, [now = shared_.local.now()](const IdempotentWrite& write) {
    return write.expires_at <= now;
  });
  return pending;
}

bool BacklogFlusher::flush(std::string_view subject, Deadline deadline, RemoteCounters::Done done) {
  // Taking the charges would hide them from a thread that has its connection back.
  if (shared_.health.suspended() || remote_.is_down(subject)) return false;
  Backlog::Sending<PendingCharges> begun = shared_.backlog.begin_flush(subject);
  if (begun.content.empty()) return false;
  PendingCharges due = still_pending(std::move(begun.content), subject);
  if (due.empty()) {
    shared_.backlog.end_flush(subject, begun.number, {});
    return false;
  }

  struct Flush {
    std::string subject;
    std::uint64_t number = 0;
    RemoteCounters::Done done;
    std::size_t unanswered = 0;
    PendingCharges unsent;
  };
  const auto attempt =
      std::make_shared<Flush>(Flush{std::string(subject), begun.number, std::move(done)});
  // Charges that certainly did not arrive stay pending, and go on merging and lapsing.
  const auto send = [&](const std::shared_ptr<IdempotentWrite>& write,
                        std::vector<PendingCharge> charges) {
    ++attempt->unanswered;
    remote_.write(write, deadline,
                  [this, attempt, write, charges = std::move(charges)](RemoteOutcome outcome) {
                    if (outcome == RemoteOutcome::kNotRun && !charges.empty()) {
                      attempt->unsent.charges.insert(attempt->unsent.charges.end(), charges.begin(),
                                                     charges.end());
                    } else if (!is_answered(outcome)) {
                      attempt->unsent.unconfirmed.push_back(*write);
                    }
                    if (--attempt->unanswered > 0) return;
                    shared_.backlog.end_flush(attempt->subject, attempt->number,
                                              std::move(attempt->unsent));
                    if (attempt->done) attempt->done(outcome);
                  });
  };
  for (IdempotentWrite& again : due.unconfirmed)
    send(std::make_shared<IdempotentWrite>(std::move(again)), {});
  std::map<std::uint64_t, std::vector<PendingCharge>> charges_by_id;
  for (const PendingCharge& charge : due.charges) charges_by_id[charge.write_id].push_back(charge);
  for (auto& [id, charges] : charges_by_id) {
    const auto write = new_write();
    write->id = fmt::format("{:016x}", id);
    for (const PendingCharge& charge : charges)
      write->adjustments.push_back({charge.limit, attempt->subject, 0, charge.amount});
    send(write, std::move(charges));
  }
  return true;
}

void BacklogFlusher::flush_all() {
  const auto drained = [this](RemoteOutcome outcome) { note_drained(outcome); };
  // A round may hold only what is no longer due, and then the next follows at once.
  for (int round = 0; round < kIdleRounds && draining_ == 0 && !shared_.backlog.empty(); ++round) {
    drained_any_ = false;
    const Deadline deadline = shared_.next_deadline();
    for (const std::string& subject : shared_.backlog.next_subjects(kDrainedPerRound)) {
      if (flush(subject, deadline, drained)) ++draining_;
    }
    for (auto& [number, write] : shared_.backlog.begin_writes(kDrainedPerRound)) {
      if (write.expires_at <= shared_.local.now()) {
        shared_.backlog.end_write(number, true);
        continue;
      }
      // A refund must find the charge that it undoes.
      for (const Adjustment& adjustment : write.adjustments)
        flush_subject(adjustment.subject, deadline);
      remote_.write(std::make_shared<IdempotentWrite>(std::move(write)), deadline,
                    [this, sent = number](RemoteOutcome outcome) {
                      shared_.backlog.end_write(sent, is_answered(outcome));
                      note_drained(outcome);
                    });
      ++draining_;
    }
  }
}

void BacklogFlusher::note_drained(RemoteOutcome outcome) {
  drained_any_ = drained_any_ || is_answered(outcome);
  if (--draining_ == 0 && drained_any_) flush_all();
}

}  // namespace headgate
