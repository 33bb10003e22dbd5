#include "replay/top_refused.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <vector>

namespace headgate::replay {
namespace {

constexpr std::size_t kMaxTalliedClients = 100'000;

}  // namespace

void TopRefused::add(std::string_view client) {
  key_ = client;
  Count& count = counts_[key_];
  ++count.refused;
  ++count.weight;
  if (counts_.size() > kMaxTalliedClients) make_room();
}

// Taking the median from every weight frees at least half of the table.
void TopRefused::make_room() {
  std::vector<std::uint64_t> weights;
  weights.reserve(counts_.size());
  for (const auto& [client, count] : counts_) weights.push_back(count.weight);
  const auto middle = weights.begin() + std::ssize(weights) / 2;
  std::nth_element(weights.begin(), middle, weights.end());
  std::erase_if(counts_, [&](const auto& entry) { return entry.second.weight <= *middle; });
  for (auto& [client, count] : counts_) count.weight -= *middle;
  most_missed_ += *middle;
}

void TopRefused::report(Report& report, std::size_t at_most) const {
  std::vector<const decltype(counts_)::value_type*> entries;
  entries.reserve(counts_.size());
  for (const auto& entry : counts_) entries.push_back(&entry);
  const auto end = entries.begin() + static_cast<std::ptrdiff_t>(std::min(at_most, entries.size()));
  std::partial_sort(entries.begin(), end, entries.end(), [](const auto* left, const auto* right) {
    return std::tie(right->second.refused, left->first) <
           std::tie(left->second.refused, right->first);
  });
  entries.erase(end, entries.end());
  for (const auto* entry : entries)
    report.most_refused.push_back({entry->first, entry->second.refused});
  if (most_missed_ == 0) return;
  report.warnings.push_back(
      fmt::format("over {} clients were refused, so the count of each may be short by up to {}",
                  kMaxTalliedClients, most_missed_));
}

}  // namespace headgate::replay
