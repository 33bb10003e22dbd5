#include "daemon/workers.hpp"

#include <sched.h>

#include "base/file_descriptor.hpp"

namespace headgate {
namespace {

unsigned usable_cpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) throw_errno("count the CPUs");
  return CPU_COUNT(&cpus);
}

}  // namespace

Workers::Workers(unsigned count, const LimiterInputs& inputs, Counters& counters,
                 DecisionStats& stats, AbuseState& abuse, Reporting& reporting, KeyUse& key_use) {
  if (count == 0) count = usable_cpus();
  while (workers_.size() < count)
    workers_.emplace_back(inputs, counters, stats, abuse, reporting, key_use);
}

void Workers::start() {
  for (Worker& worker : workers_) worker.thread.start();
}

void Workers::stop() {
  for (Worker& worker : workers_) worker.thread.stop();
}

std::vector<ApiWorker> Workers::handles() {
  std::vector<ApiWorker> handles;
  handles.reserve(workers_.size());
  for (Worker& worker : workers_)
    handles.push_back({&worker.thread.loop(), &worker.limiter, &worker.envoy_limiter});
  return handles;
}

EnvoyCounts Workers::envoy_counts() {
  EnvoyCounts sums;
  for (Worker& worker : workers_) worker.envoy_limiter.stats().add_to(sums);
  return sums;
}

}  // namespace headgate
