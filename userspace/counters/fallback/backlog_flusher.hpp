#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "counters/fallback/fallback_state.hpp"
#include "counters/fallback/remote_counters.hpp"

namespace headgate {

// Takes the backlog to the remote store, each part exactly once, from one thread.
class BacklogFlusher {
 public:
  BacklogFlusher(RemoteCounters& remote, FallbackState& shared)
      : remote_(remote), shared_(shared) {}

  // With an id of its own, and nothing in it.
  [[nodiscard]] std::shared_ptr<IdempotentWrite> new_write();
  // Leaves it in the backlog if the attempt fails.
  void write_eventually(const std::shared_ptr<IdempotentWrite>& write);

  // Sends the subject's pending charges, ahead of whatever is submitted next.
  void flush_subject(std::string_view subject, Deadline deadline) {
    if (shared_.backlog.has_charges()) flush(subject, deadline, nullptr);
  }
  // Works through the backlog for as long as the store takes it.
  void flush_all();

 private:
  // False if nothing was pending or its server is down, and then `done` is not called.
  bool flush(std::string_view subject, Deadline deadline, RemoteCounters::Done done);
  PendingCharges still_pending(PendingCharges pending, std::string_view subject);
  void note_drained(RemoteOutcome outcome);

  RemoteCounters& remote_;
  FallbackState& shared_;
  TicketNumber write_ids_ = TicketNumber::of_new_issuer();
  std::size_t draining_ = 0;  // unanswered in this round
  bool drained_any_ = false;
};

}  // namespace headgate
