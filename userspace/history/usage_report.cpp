#include "history/usage_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>
#include <vector>

#include "model/usage_event.hpp"

namespace headgate {
namespace {

using std::chrono::days;

// Above these, unstored callers stay summed, so inventing some cannot make an export fail.
constexpr std::size_t kMaxRowsInGroup = 2'000'000;
constexpr std::size_t kMaxRows = 5'000'000;
constexpr std::size_t kMaxStoredRows = 12'000'000;

// Whole days come from the daily segments, and the hours at either end from the hourly ones.
std::vector<HistoryFile::Span> spans_of(const UsageQuery& query, bool may_use_days) {
  const auto [from, to] = query.range;
  const Hour first_day = std::chrono::ceil<days>(from);
  const Hour end_of_days = std::chrono::floor<days>(to);
  std::vector<HistoryFile::Span> spans{{query.range}};
  if (may_use_days && first_day < end_of_days)
    spans = {{{from, first_day}}, {{first_day, end_of_days}, true}, {{end_of_days, to}}};
  for (auto& [range, daily] : spans) {
    const Hour kept = first_hour_kept(query.file, query.policy, query.now, daily);
    if (!daily && range.from < range.to && range.from < kept)
      throw InputError("single hours are kept only since " + format_instant(kept),
                       "ask for whole UTC days");
    range.from = std::max(range.from, kept);
  }
  return spans;
}

// Reads blocks, and passes over a settlement that another host has booked too.
class BlockReader {
 public:
  // False if it is damaged.
  template <typename Visit>
  bool read(SegmentKind kind, std::string_view block, const Visit& visit) {
    return visit_block(block, [&](std::string_view packed, const UsageAmounts& amounts) {
      const UsageOwner owner = UsageOwner::unpack(packed).value_or(UsageOwner{});
      if (owner.ticket.empty() || settlements_.emplace(is_detail(kind), packed).second)
        visit(owner, amounts);
    });
  }

 private:
  std::set<std::pair<bool, std::string>> settlements_;
};

}  // namespace

Hour first_hour_kept(const HistoryFile& file, const HistoryPolicy& policy, Instant now,
                     bool daily) {
  if (daily) return std::chrono::floor<days>(now - policy.keep_days);
  return std::max(std::chrono::floor<std::chrono::hours>(now - policy.keep_hours),
                  file.dropped_before(SegmentKind::kHourSummary));
}

SubjectHistory history_of_subject(const UsageQuery& query, std::string_view subject, bool by_day) {
  SubjectHistory history;
  BlockReader reader;
  query.file.scan(
      spans_of(query, by_day), [&](SegmentKind kind, Hour start, std::string_view block) {
        history.damaged |=
            !reader.read(kind, block, [&](const UsageOwner& owner, const UsageAmounts& row) {
              if (owner.key == subject || owner.user == subject || owner.tenant == subject)
                history.periods[by_day ? Hour(std::chrono::floor<days>(start)) : start].add(row);
            });
      });
  return history;
}

UsageExport::UsageExport(const UsageQuery& query, ExportGrouping grouping) : grouping_(grouping) {
  UsageTable table;
  Hour day;
  std::string regrouped;
  BlockReader reader;
  const auto add = [&](const UsageOwner& owner, const UsageAmounts& amounts) {
    std::string_view subject = owner.key.empty() ? owner.user : owner.key;
    if (subject.empty() || (grouping.by_tenant && !owner.tenant.empty())) subject = owner.tenant;
    UsageOwner{.key = subject, .tenant = owner.tenant, .tier = owner.tier}.pack(regrouped);
    table[regrouped].add(amounts);
  };
  query.file.scan(spans_of(query, true), [&](SegmentKind kind, Hour start, std::string_view block) {
    if (const Hour its_day = std::chrono::floor<days>(start); grouping.by_day && its_day != day)
      close_group(std::exchange(day, its_day), std::exchange(table, {}));
    if (is_detail(kind) && (table.size() > kMaxRowsInGroup || rows_ > kMaxRows)) return;
    if (rows_ > kMaxStoredRows)
      throw InputError(fmt::format("the export has over {} rows", kMaxStoredRows),
                       "ask for fewer days at a time");
    damaged_ |= !reader.read(kind, block, add);
  });
  close_group(day, table);
}

void UsageExport::close_group(Hour day, const UsageTable& table) {
  std::vector<std::pair<UsageOwner, const UsageAmounts*>> rows;
  rows.reserve(table.size());
  for (const auto& [packed, amounts] : table) {
    if (!amounts.is_zero()) rows.emplace_back(*UsageOwner::unpack(packed), &amounts);
  }
  std::ranges::sort(rows, {}, [](const auto& row) {
    return std::tie(row.first.key, row.first.tenant, row.first.tier);
  });
  std::string packed;
  for (auto row = rows.begin(); row != rows.end();) {
    UsageOwner owner = row->first;
    UsageAmounts amounts = *row->second;
    std::string tiers(owner.tier);
    for (++row; grouping_.by_tenant && row != rows.end() && row->first.key == owner.key; ++row) {
      amounts.add(*row->second);
      tiers.append(" ").append(row->first.tier);
    }
    owner.tier = tiers;
    owner.pack(packed);
    std::ranges::sort(amounts.units);
    std::ranges::sort(amounts.refused_by);
    append_row(rows_by_day_[day], packed, amounts);
    for (const auto& [unit, amount] : amounts.units) units_.insert(unit);
    has_other_ |= owner.key == kOtherSubject;
    ++rows_;
  }
}

void UsageExport::visit(const std::function<void(const Row&)>& visit) const {
  for (const auto& group : rows_by_day_) {
    visit_rows(group.second, [&](std::string_view packed, const UsageAmounts& amounts) {
      const UsageOwner owner = *UsageOwner::unpack(packed);
      visit({group.first, owner.key, id_of_subject(owner.tenant), owner.tier, amounts});
    });
  }
}

}  // namespace headgate
