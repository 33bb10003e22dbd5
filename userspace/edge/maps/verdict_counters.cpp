#include "edge/maps/verdict_counters.hpp"

#include <algorithm>
#include <array>

#include "edge/compile/compiled_plan.hpp"

namespace headgate {
namespace {

// The labels of the metrics, by hg_reason.
struct ReasonLabels {
  const char* reason;
  const char* verdict;
};
constexpr std::array<ReasonLabels, HG_REASONS> kReasonLabels{{{"within_limit", "pass"},
                                                              {"no_rule", "pass"},
                                                              {"allow", "pass"},
                                                              {"link", "pass"},
                                                              {"deny", "drop"},
                                                              {"ban", "drop"},
                                                              {"malformed", "drop"},
                                                              {"ip", "drop"},
                                                              {"subnet", "drop"},
                                                              {"asn", "drop"},
                                                              {"country", "drop"},
                                                              {"host", "drop"},
                                                              {"syn_answered", "drop"},
                                                              {"syn_flood", "drop"},
                                                              {"tcp_flood", "drop"},
                                                              {"udp_flood", "drop"},
                                                              {"fragment_flood", "drop"}}};
static_assert(kReasonLabels.back().reason != nullptr, "a reason has no labels");

EdgeCount count_of(const std::string& rule, const hg_counter_row& row, unsigned reason) {
  return {rule, kReasonLabels.at(reason).verdict, kReasonLabels.at(reason).reason,
          row.reasons[reason].packets, row.reasons[reason].bytes};
}

}  // namespace

std::string_view reason_name(unsigned reason) { return kReasonLabels.at(reason).reason; }

VerdictCounters::VerdictCounters(FileDescriptor map, FileDescriptor row_owners)
    : map_(std::move(map)), row_owners_(std::move(row_owners)) {}

// HG_COUNTER_ROWS if it has none.
std::uint32_t VerdictCounters::row_of(std::uint64_t owner) const {
  return static_cast<std::uint32_t>(std::ranges::find(*row_owners_, owner) - row_owners_->begin());
}

std::vector<std::uint16_t> VerdictCounters::choose_rows(const std::vector<EdgeRule>& rules) const {
  const auto zeros = value_for_each_cpu<hg_counter_row>();
  std::vector<std::uint16_t> rows;
  std::uint32_t last_free = 0;
  for (const EdgeRule& rule : rules) {
    std::uint32_t row = row_of(name_hash(rule.name));
    if (row == HG_COUNTER_ROWS) {
      do ++last_free;
      while (last_free < HG_COUNTER_ROWS && (*row_owners_)[last_free] != 0);
      row = last_free;
      if (bpf_map_update_elem(fd(), &row, zeros.data(), BPF_ANY) != 0)
        throw_errno("clear a rule's counters");
    }
    rows.push_back(static_cast<std::uint16_t>(row));
  }
  return rows;
}

void VerdictCounters::keep_rows(const std::vector<EdgeRule>& rules,
                                const std::vector<std::uint16_t>& rows) {
  // Freeing comes first, so that at most HG_MAX_RULES are taken wherever the daemon dies.
  for (std::uint32_t row = 1; row < HG_COUNTER_ROWS; ++row)
    if (std::ranges::find(rows, row) == rows.end()) (*row_owners_)[row] = 0;
  for (std::size_t i = 0; i < rules.size(); ++i) (*row_owners_)[rows[i]] = name_hash(rules[i].name);
}

hg_counter_row VerdictCounters::sum_of_cpus(std::uint32_t row) const {
  auto of_cpus = value_for_each_cpu<hg_counter_row>();
  if (bpf_map_lookup_elem(fd(), &row, of_cpus.data()) != 0) throw_errno("read the edge's counters");
  hg_counter_row sum{};
  for (const hg_counter_row& of_cpu : of_cpus) {
    for (int reason = 0; reason < HG_REASONS; ++reason) {
      sum.reasons[reason].packets += of_cpu.reasons[reason].packets;
      sum.reasons[reason].bytes += of_cpu.reasons[reason].bytes;
    }
    for (int per = 0; per < HG_PERS; ++per) sum.shadowed[per] += of_cpu.shadowed[per];
    sum.evictions += of_cpu.evictions;
  }
  return sum;
}

EdgeStats VerdictCounters::read(const std::vector<EdgeRule>& rules) const {
  const hg_counter_row general = sum_of_cpus(0);
  EdgeStats stats{.evictions = general.evictions};
  for (unsigned reason = HG_NO_RULE; reason < HG_OVER_LIMIT; ++reason)
    stats.counts.push_back(count_of("", general, reason));
  for (unsigned reason = HG_SYN_ANSWERED; reason <= HG_STRAY_FRAGMENT; ++reason)
    stats.counts.push_back(count_of("", general, reason));

  for (const EdgeRule& rule : rules) {
    const hg_counter_row row = sum_of_cpus(row_of(name_hash(rule.name)));
    stats.counts.push_back(count_of(rule.name, row, HG_WITHIN_LIMIT));
    for (unsigned per = 0; per < HG_PERS; ++per) {
      const auto has_limit = [&](bool shadow) {
        return std::ranges::any_of(rule.limits, [&](const EdgeLimit& limit) {
          return limit.per == static_cast<EdgePer>(per) && limit.shadow == shadow;
        });
      };
      if (has_limit(false) || row.reasons[HG_OVER_LIMIT + per].packets != 0)
        stats.counts.push_back(count_of(rule.name, row, HG_OVER_LIMIT + per));
      if (const __u64 packets = row.shadowed[per]; has_limit(true) || packets)
        stats.shadow.push_back({rule.name, std::string(reason_name(HG_OVER_LIMIT + per)), packets});
    }
  }
  return stats;
}

}  // namespace headgate
