#include "daemon/pattern_watch.hpp"

#include <algorithm>
#include <chrono>
#include <functional>

namespace headgate {

void PatternWatch::start() {
  thread_.loop().every(std::chrono::milliseconds(250), [this] {
    try {
      search();
    } catch (const LoaderStalled&) {
      return;  // `status` tells of that, and the program keeps the patterns that it has
    }
  });
  thread_.start();
}

void PatternWatch::search() {
  const PolicyPtr policy = policy_.get();
  const FloodMode mode = policy->edge.floods.limit;
  const bool is_wanted = mode != FloodMode::kOff && !policy->edge.interfaces.empty();
  const SampleBatch batch = is_wanted ? loader_.take_samples() : SampleBatch{};
  const PatternUpdate update = floods_.observe(batch, system_now(), mode == FloodMode::kShadow);
  if (update.floods.empty()) return;
  {
    const std::scoped_lock lock(mutex_);
    for (const Flood& flood : update.floods) log_.record(flood);
  }
  loader_.set_patterns(update.rules);
}

void PatternWatch::add_floods_to(std::vector<Flood>& floods) const {
  const std::scoped_lock lock(mutex_);
  for (Flood& flood : log_.floods()) floods.push_back(std::move(flood));
  std::ranges::stable_sort(floods, std::greater{}, &Flood::started_at);
}

}  // namespace headgate
