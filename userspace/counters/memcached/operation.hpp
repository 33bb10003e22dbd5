#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/event_loop.hpp"
#include "counters/fallback/remote_counters.hpp"
#include "counters/stored_subject.hpp"

namespace headgate::memcached {

// Something to do to one subject's item. What it points to lives until `done` is called.
struct Operation {
  enum class Verb : std::uint8_t { kCharge, kAdjust, kReset, kForgetMarker, kVerify };
  Verb verb = Verb::kVerify;
  const ChargeRequest* request = nullptr;  // to charge or reset
  const IdempotentWrite* write = nullptr;
  std::span<const Adjustment> adjustments;      // those of the write that concern this subject
  const StoredCounter* restored = nullptr;      // from a backup
  Instant unless_reset_since = Instant::max();  // for that
  TicketNumber ticket;
  std::uint64_t marker_id = 0;  // 0: it has none
  Deadline deadline;
  RemoteCounters::Charged done;

  ChargeResult result;
  // Where `done` is to be called. Expired once that thread's store is gone.
  std::weak_ptr<EventLoop*> loop;
};

}  // namespace headgate::memcached
