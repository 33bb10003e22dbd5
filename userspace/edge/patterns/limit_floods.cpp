#include "edge/patterns/limit_floods.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>

namespace headgate {
namespace {

// Of a flood that keeps changing, the latest.
constexpr std::size_t kPatternsListed = 2 * HG_PATTERNS_PER_RULE;

std::optional<std::uint16_t> port_of(const TrackedPattern& tracked) {
  for (const Condition& condition : tracked.pattern.scope)
    if (condition.field->name == "port") return static_cast<std::uint16_t>(condition.first);
  return {};
}

void list_patterns(Flood& flood, std::span<const TrackedPattern> current) {
  for (FloodPattern& listed : flood.patterns) listed.current = false;
  for (const TrackedPattern& tracked : current) {
    const std::string words = tracked.pattern.words();
    auto listed = std::ranges::find(flood.patterns, words, &FloodPattern::description);
    if (listed == flood.patterns.end()) {
      const auto port = port_of(tracked);
      flood.port = flood.patterns.empty() || flood.port == port ? port : std::nullopt;
      listed =
          flood.patterns.insert(flood.patterns.begin(), {words, tracked.pattern.tcpdump_filter()});
    }
    listed->share = tracked.share;
    listed->current = true;
  }
  std::ranges::stable_sort(flood.patterns, std::greater(),
                           [](const FloodPattern& it) { return it.current ? it.share : -1; });
  flood.patterns.resize(std::min(flood.patterns.size(), kPatternsListed));
}

void count_packets(Flood& flood, const RuleSamples& rule, double seconds) {
  double packets = 0;
  for (const PacketSample& sample : rule.samples)
    if (sample.outcome != SharedOutcome::kCalm) packets += sample.weight;
  flood.packets += static_cast<std::uint64_t>(packets);
  flood.peak_per_s = std::max(flood.peak_per_s, static_cast<std::uint64_t>(packets / seconds));
}

void name_action(Flood& flood, bool should_apply, bool shadow) {
  flood.action = shadow ? "shadow" : should_apply ? "ordered" : "passed";
  flood.note = shadow || should_apply ? "" : "the patterns cover too little of it to be applied";
}

}  // namespace

PatternUpdate LimitFloods::observe(const SampleBatch& batch, Instant now, bool shadow) {
  PatternUpdate update;
  const auto end_flood = [&](WatchedRule& watched) {
    if (!watched.flood) return;
    list_patterns(*watched.flood, {});
    watched.flood->ended_at = watched.last_seen_at;
    update.floods.push_back(*std::exchange(watched.flood, std::nullopt));
  };
  for (auto it = rules_.begin(); it != rules_.end();) {
    const bool is_gone = std::ranges::count(batch.rules, it->first, &RuleSamples::rule) == 0;
    if (is_gone) end_flood(it->second);
    it = is_gone ? rules_.erase(it) : std::next(it);
  }

  for (const RuleSamples& rule : batch.rules) {
    WatchedRule& watched = rules_[rule.rule];
    if (batch.seconds > 0) watched.tracker.observe(rule.samples, batch.seconds);
    const auto patterns = watched.tracker.patterns();
    if (patterns.empty()) {
      end_flood(watched);
      continue;
    }
    if (!watched.flood) {
      watched.flood = {.id = fmt::format("limit-{}-{}", rule.rule, now.time_since_epoch().count()),
                       .kind = "limit",
                       .started_at = now - std::chrono::round<Micros>(
                                               std::chrono::duration<double>(batch.seconds)),
                       .rule = rule.rule};
    }
    if (std::ranges::count(patterns, 0.0, &TrackedPattern::idle_s) != 0) watched.last_seen_at = now;
    if (batch.seconds > 0) count_packets(*watched.flood, rule, batch.seconds);
    list_patterns(*watched.flood, patterns);
    name_action(*watched.flood, watched.tracker.should_apply(), shadow);
    update.floods.push_back(*watched.flood);
    if (shadow || !watched.tracker.should_apply()) continue;
    RulePatterns& applied = update.rules.emplace_back(RulePatterns{rule.rule});
    for (const TrackedPattern& it : patterns) applied.matchers.push_back(it.pattern.matcher());
  }
  return update;
}

}  // namespace headgate
