#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "limits/caller.hpp"
#include "limits/counter_store.hpp"
#include "limits/findings.hpp"

namespace headgate {

// Tells from one thread's decisions which addresses have earned a ban or a promotion.
class ConductWatch {
 public:
  ConductWatch(Findings& findings, CounterStore& counters)
      : findings_(findings), counters_(counters) {}

  void note_decision(const Caller& caller, const Decision& decision, const PolicyPtr& policy,
                     Instant now);
  // Only for a tier that an edge rule names.
  void note_customer(const Caller& caller, std::size_t subject_hash, const Policy& policy,
                     Instant now);

 private:
  struct Reported {
    std::size_t hash = 0;
    Instant at;
  };

  struct Strike;

  void count_strike(const Caller& caller, const PolicyPtr& policy);
  void report_abuser(const std::shared_ptr<Strike>& strike);
  void mark_known_use(const Caller& caller, Instant now);

  Findings& findings_;
  CounterStore& counters_;
  // Spares the hub a report for every request. A collision costs one more report.
  std::vector<Reported> reported_;
  // Likewise spares the store, for the addresses of known callers.
  std::vector<Reported> marked_;
};

}  // namespace headgate
