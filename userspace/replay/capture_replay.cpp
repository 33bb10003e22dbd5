// A capture, through the XDP program.
#include <fmt/format.h>

#include <algorithm>

#include "edge/floods/flood.hpp"
#include "edge/offline_datapath.hpp"
#include "replay/capture_reader.hpp"
#include "replay/limit_suggester.hpp"
#include "replay/replay.hpp"
#include "replay/top_refused.hpp"

namespace headgate::replay {
namespace {

// The queues of one interface are captured slightly out of step.
constexpr Micros kCaptureDisorder = std::chrono::seconds(1);
// The program's clock holds 36 years, of which a bucket's debt may take ten.
constexpr Micros kLongestCapture = std::chrono::years(20);

// Notices captures that show other traffic than XDP is given.
class CaptureCheck {
 public:
  void see(const CapturedFrame& frame) {
    constexpr std::size_t kLargestJumboFrameBytes = 9'238;
    merged_ += frame.bytes.size() > kLargestJumboFrameBytes;
    if (!frame.is_ip) return;
    replies_ += frame.source == last_destination_ && frame.destination == last_source_;
    last_source_ = frame.source;
    last_destination_ = frame.destination;
  }

  void warn(Report& report) const {
    if (replies_ * 100 > report.passed + report.refused) {
      report.warnings.emplace_back(
          "the capture holds both directions, but the edge sees only what arrives: name the "
          "server's addresses with --to");
    }
    if (merged_ != 0) {
      report.warnings.push_back(fmt::format(
          "{} packets were merged by the kernel before the capture, and native XDP would count "
          "each of their parts: turn off GRO while capturing",
          merged_));
    }
  }

 private:
  Address last_source_;
  Address last_destination_;
  std::uint64_t replies_ = 0;
  std::uint64_t merged_ = 0;
};

// Measures what each address asks of each rule.
class RuleSuggester {
 public:
  explicit RuleSuggester(const Policy& policy) : policy_(policy) {
    for (const EdgeRule& rule : policy.edge.rules) {
      const auto first = std::ranges::find(rule.limits, EdgePer::kIp, &EdgeLimit::per);
      const bool has_one = first != rule.limits.end();
      const bool blocks = std::ranges::count(rule.limits, 0U, &EdgeLimit::count) != 0;
      const bool counts_bytes = has_one && first->unit == EdgeUnit::kBytes;
      suggester_.add_group({.at_edge = true,
                            .name = rule.name,
                            .counts_bytes = counts_bytes,
                            .shadow = has_one
                                          ? first->shadow
                                          : std::ranges::any_of(rule.limits, &EdgeLimit::shadow)});
      rules_.push_back(
          {.takes_suggestion = !blocks && (has_one || rule.limits.size() < kMaxLimitsPerEdgeRule),
           .counts_bytes = counts_bytes});
    }
  }

  void charge(const EdgeRule& rule, const CapturedFrame& frame, std::chrono::nanoseconds time) {
    const std::size_t number = &rule - policy_.edge.rules.data();
    if (!rules_[number].takes_suggestion || policy_.clients.proxies.contains(frame.source)) return;
    suggester_.charge(number, to_string(client_prefix(frame.source, policy_.clients.ipv6_prefix)),
                      time, rules_[number].counts_bytes ? frame.bytes.size() : 1);
  }

  void suggest(double share, Report& report) const { suggester_.suggest(share, report); }

 private:
  struct Rule {
    bool takes_suggestion;
    bool counts_bytes;
  };
  const Policy& policy_;
  LimitSuggester suggester_;
  std::vector<Rule> rules_;
};

void report_edge_counts(const Policy& policy, const EdgeStats& stats, Report& report) {
  for (const EdgeRule& rule : policy.edge.rules) report.rules.push_back({.rule = rule.name});
  report.rules.emplace_back();  // what no rule decided
  for (const EdgeCount& count : stats.counts) {
    RuleFigures& rule = *std::ranges::find(report.rules, count.rule, &RuleFigures::rule);
    const bool dropped = count.verdict == "drop";
    (dropped ? rule.refused : rule.passed) += count.packets;
    if (dropped && count.packets != 0)
      report.limits.push_back({count.rule, count.reason, false, count.packets});
  }
  for (const EdgeShadowCount& count : stats.shadow) {
    if (count.packets != 0) report.limits.push_back({count.rule, count.per, true, count.packets});
  }
  if (stats.evictions != 0) {
    report.warnings.push_back(fmt::format(
        "{} buckets were evicted: more sources were active at once than edge.max_sources",
        stats.evictions));
  }
}

}  // namespace

void replay_capture(Input& input, const Options& options, Report& report) {
  if (options.keys) throw InputError("--keys applies to access logs, and this is a capture");
  const Policy& policy = *options.policy;
  CaptureReader reader(input, report);
  const EdgePlan plan(options.policy, report.warnings);
  if (has_defences(options.policy->edge.floods)) {
    report.notes.emplace_back(
        "the flood defences (edge.floods) are not replayed, since they ask the live host's sockets "
        "and clients: a forged flood meets only the rules here, and a spent limit drops at random");
  }
  OfflineDatapath offline(plan, reader.framing());
  RuleSuggester suggester(policy);
  TopRefused top_refused;
  CaptureCheck check;

  std::chrono::nanoseconds clock{};
  while (const auto frame = reader.next()) {
    const bool arrives = options.destinations.empty()
                             ? !frame->marked_outgoing
                             : frame->is_ip && options.destinations.contains(frame->destination);
    if (!arrives) {
      ++report.skipped;
      continue;
    }
    const Instant at(std::chrono::floor<Micros>(frame->since_epoch));
    if (at - report.first_at.value_or(at) > kLongestCapture) {
      ++report.late;
      continue;
    }
    if (!report.advance_to(at, kCaptureDisorder)) continue;
    clock = std::max(clock, frame->since_epoch - report.first_at->time_since_epoch());
    offline.advance_to(clock);

    const FrameOutcome outcome = offline.run(frame->bytes);
    ++(outcome.dropped ? report.refused : report.passed);
    check.see(*frame);
    if (outcome.dropped && frame->is_ip)
      top_refused.add(to_string(client_prefix(frame->source, policy.clients.ipv6_prefix)));
    if (options.suggest_for_share && outcome.rule != nullptr)
      suggester.charge(*outcome.rule, *frame, clock);
  }

  check.warn(report);
  report_edge_counts(policy, offline.stats(), report);
  top_refused.report(report, kMostRefusedClients);
  for (ClientFigures& client : report.most_refused) {
    Explanation found = plan.explain({parse_prefix(client.client)->base});
    client.origin = found.origin;
    client.asn_name = std::move(found.asn_name);
  }
  if (options.suggest_for_share) suggester.suggest(*options.suggest_for_share, report);
}

}  // namespace headgate::replay
