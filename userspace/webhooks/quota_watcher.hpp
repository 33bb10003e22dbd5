#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "model/counter_store.hpp"
#include "model/decision_event.hpp"
#include "webhooks/webhooks.hpp"

namespace headgate {

// Finds, in one thread's decisions, the quotas that have reached 80% and 100%. It goes by the level
// and not by the crossing, which a settlement or a change of plan may bring about unseen.
class QuotaWatcher final : public DecisionListener {
 public:
  explicit QuotaWatcher(Webhooks& webhooks) : webhooks_(webhooks) {}

  void on_counters(const ChargeRequest& request, const ChargeResult& result) override;

 private:
  void report(const Charge& charge, const ChargeStatus& status, Instant at, int percent);

  Webhooks& webhooks_;
  // A direct-mapped cache of what was published, and until when, which spares the queue an event
  // for every request.
  std::vector<std::pair<std::uint64_t, Instant>> published_;
};

}  // namespace headgate
