#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "base/input_error.hpp"
#include "history/history_file.hpp"
#include "history/usage_rows.hpp"

// The two questions that the history answers. Each throws InputError if it needs hours that are no
// longer kept.
namespace headgate {

struct UsageQuery {
  const HistoryFile& file;
  const HistoryPolicy& policy;
  Instant now;
  HourRange range;
};

// The first hour of which the history is kept.
Hour first_hour_kept(const HistoryFile& file, const HistoryPolicy& policy, Instant now, bool daily);

struct SubjectHistory {
  std::map<Hour, UsageAmounts> periods;  // only those with use
  bool damaged = false;
};

// All requests that had this key, user or tenant.
SubjectHistory history_of_subject(const UsageQuery& query, std::string_view subject, bool by_day);

struct ExportGrouping {
  bool by_day = false;
  bool by_tenant = false;
};

// Every request once, under its key, else its user, else its tenant.
class UsageExport {
 public:
  UsageExport(const UsageQuery& query, ExportGrouping grouping);

  struct Row {
    Hour day;  // only if grouped by day
    std::string_view subject;
    std::string_view tenant;  // its id
    std::string_view tier;    // a tenant's row lists its tiers, with spaces
    const UsageAmounts& amounts;
  };
  // In order of day and subject.
  void visit(const std::function<void(const Row&)>& visit) const;

  [[nodiscard]] const std::set<std::string>& units() const { return units_; }
  [[nodiscard]] bool damaged() const { return damaged_; }
  // Whether some use shows as "other".
  [[nodiscard]] bool has_other() const { return has_other_; }

 private:
  void close_group(Hour day, const UsageTable& table);

  ExportGrouping grouping_;
  std::map<Hour, std::string> rows_by_day_;  // packed, since a month may have millions
  std::size_t rows_ = 0;
  std::set<std::string> units_;
  bool damaged_ = false;
  bool has_other_ = false;
};

}  // namespace headgate
