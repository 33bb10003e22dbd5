#include "replay/limit_suggester.hpp"

#include <xxhash.h>

#include <algorithm>
#include <cmath>

namespace headgate::replay {
namespace {

// Requests, packets or kilobytes a minute: 1 to 20 a minute, then 1 to 20 million a second.
constexpr auto kCandidateRates = [] {
  constexpr std::array<double, 3> kSteps{1, 2, 5};
  std::array<double, LimitSuggester::kCandidates> rates{1, 2, 5, 10, 20};
  double decade = 60;
  for (std::size_t i = 0; i + 5 < rates.size(); ++i) {
    rates[i + 5] = decade * kSteps[i % 3];
    if (i % 3 == 2) decade *= 10;
  }
  return rates;
}();

constexpr double kNanosPerMinute = 60e9;
constexpr double kBytesPerKilobyte = 1000;
// A frame larger than the burst would never pass.
constexpr std::uint64_t kLeastBurstBytes = 16'384;

double depth_of_one(const ClientLimit& limit) {
  return limit.counts_bytes ? kNanosPerMinute / kBytesPerKilobyte : kNanosPerMinute;
}

// How many of these clients may be refused. A sample leaves four standard deviations of room.
std::size_t most_over(std::size_t clients, double share_over, bool sampled) {
  const double expected = static_cast<double>(clients) * share_over;
  constexpr double kRounding = 1e-7;  // 100 * (1 - 0.9) is just under 10
  const double room = sampled ? 4 * std::sqrt(expected) : 0;
  return static_cast<std::size_t>(std::max(expected - room + kRounding, 0.0));
}

std::size_t count_distinct(std::vector<std::uint64_t> hashes, std::uint64_t highest) {
  std::erase_if(hashes, [&](std::uint64_t hash) { return hash > highest; });
  std::ranges::sort(hashes);
  return std::unique(hashes.begin(), hashes.end()) - hashes.begin();
}

}  // namespace

std::size_t LimitSuggester::add_group(const ClientLimit& limit) {
  groups_.push_back({limit});
  return groups_.size() - 1;
}

void LimitSuggester::charge(std::size_t group, std::string_view client,
                            std::chrono::nanoseconds time, std::uint64_t amount) {
  Group& measured = groups_[group];
  const std::uint64_t hash = XXH3_64bits(client.data(), client.size());
  if (hash > measured.highest_hash) return;
  const auto [found, is_new] = measured.clients.try_emplace(hash);
  Client& state = found->second;
  const auto waited_ns = static_cast<double>((time - state.last).count());
  const double drawn = static_cast<double>(amount) * depth_of_one(measured.limit);
  state.last = time;
  for (std::size_t candidate = 0; candidate < kCandidates; ++candidate) {
    state.depth[candidate] =
        std::max(state.depth[candidate] - kCandidateRates[candidate] * waited_ns, 0.0) + drawn;
    state.deepest[candidate] = std::max(state.deepest[candidate], state.depth[candidate]);
  }
  if (is_new && ++clients_ > kMaxClients) thin_largest_group();
}

// By hash, so that a client who stays has been measured from the start.
void LimitSuggester::thin_largest_group() {
  Group& largest = *std::ranges::max_element(
      groups_, {}, [](const Group& group) { return group.clients.size(); });
  largest.highest_hash -= largest.highest_hash / 4;
  clients_ -= std::erase_if(largest.clients,
                            [&](const auto& entry) { return entry.first > largest.highest_hash; });
}

Suggestion LimitSuggester::fit(const Group& group, double share_over, Micros longest_refill,
                               std::vector<std::uint64_t>& over) {
  Suggestion result{.limit = group.limit,
                    .clients = group.clients.size(),
                    .clients_under = group.clients.size(),
                    .sampled = group.highest_hash != UINT64_MAX};
  const std::size_t may_be_over =
      std::min(most_over(result.clients, share_over, result.sampled), result.clients - 1);
  const auto refill_ns = static_cast<double>(std::chrono::nanoseconds(longest_refill).count());

  std::size_t candidate = 0;
  double needed = 0;
  for (std::vector<double> depths;; ++candidate) {
    depths.clear();
    for (const auto& [hash, client] : group.clients) depths.push_back(client.deepest[candidate]);
    const auto last_under = depths.end() - 1 - static_cast<std::ptrdiff_t>(may_be_over);
    std::nth_element(depths.begin(), last_under, depths.end());
    needed = *last_under;
    if (needed <= kCandidateRates[candidate] * refill_ns || candidate + 1 == kCandidates) break;
  }

  ClientLimit& limit = result.limit;
  const double one = depth_of_one(limit);
  limit.per_minute =
      static_cast<std::uint64_t>(kCandidateRates[candidate] * (kNanosPerMinute / one));
  limit.burst = std::max(static_cast<std::uint64_t>(std::ceil(needed / one)),
                         limit.counts_bytes ? kLeastBurstBytes : 1);
  for (const auto& [hash, client] : group.clients) {
    if (client.deepest[candidate] <= static_cast<double>(limit.burst) * one) continue;
    over.push_back(hash);
    --result.clients_under;
  }
  return result;
}

void LimitSuggester::suggest(double share, Report& report) const {
  // Otherwise a large burst could cover all of a short file, and say nothing about the rate.
  const Micros longest_refill =
      std::clamp<Micros>(report.span() / 10, std::chrono::seconds(1), std::chrono::minutes(1));

  std::uint64_t highest_hash = UINT64_MAX;  // of the clients that are in every sample
  std::vector<std::uint64_t> everyone;
  for (const Group& group : groups_) {
    highest_hash = std::min(highest_hash, group.highest_hash);
    for (const auto& [hash, client] : group.clients) everyone.push_back(hash);
  }
  const bool sampled = highest_hash != UINT64_MAX;
  const std::size_t may_be_over =
      most_over(count_distinct(std::move(everyone), highest_hash), 1 - share, sampled);

  // Groups share clients but may refuse different ones, so each may have to refuse fewer.
  for (double share_over = 1 - share;; share_over /= 2) {
    std::vector<std::uint64_t> over;
    report.suggestions.clear();
    for (const Group& group : groups_) {
      if (group.clients.empty()) continue;
      report.suggestions.push_back(fit(group, share_over, longest_refill, over));
    }
    if (count_distinct(std::move(over), highest_hash) <= may_be_over) break;
  }
  if (sampled && may_be_over == 0) {
    report.warnings.emplace_back(
        "the clients are too many to measure all, and a sample cannot vouch for so high a share");
  }
}

}  // namespace headgate::replay
