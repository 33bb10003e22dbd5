#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <boost/unordered/unordered_flat_map.hpp>

#include "accounts/account_cache.hpp"
#include "config/policy.hpp"
#include "history/history_file.hpp"
#include "history/usage_rows.hpp"
#include "model/decision_event.hpp"

namespace headgate {

// Sums the UsageEvents of the deciding threads, and writes them as the next versions of this
// daemon's segments. Any thread may call.
class UsageRecorder {
 public:
  UsageRecorder(const AccountCache& account_cache, const Policy& policy);

  // For one thread. It lasts as long as this object.
  DecisionListener& new_listener();

  // If it throws, what was not written is kept for the next call.
  void flush(HistoryFile& file, const Policy& policy);
  // Goes on under new names, since the file no longer has the segments so far.
  void restart(HistoryFile& file);

  // Requests that were booked as "other", for want of room for their callers.
  [[nodiscard]] std::uint64_t summed_requests() const { return summed_requests_; }

 private:
  class ThreadUsage final : public DecisionListener {
   public:
    explicit ThreadUsage(UsageRecorder& recorder) : recorder_(recorder) {}
    void on_usage(const UsageEvent& event) override;
    std::map<Hour, UsageTable> take();

   private:
    std::string_view name_of_unit(std::string_view unit);

    UsageRecorder& recorder_;
    std::mutex mutex_;  // contended only by take()
    std::map<Hour, UsageTable> hours_;
    std::size_t bytes_ = 0;
    std::vector<std::string> known_units_;
  };

  // Spreads one day's owners over parts, each a segment of its own, so that no block is large.
  struct Parts {
    boost::unordered_flat_map<std::uint64_t, std::int64_t> by_hash_of_owner;
    std::int64_t bytes = 0;
  };
  struct Day {
    Parts summary;
    Parts detail;
    std::int64_t named_settlements = 0;
  };

  [[nodiscard]] std::optional<std::string> summary_owner(std::string_view packed) const;
  bool admit_unit(std::string_view unit);
  void note_configured_units(const Policy& policy);
  std::optional<std::int64_t> writer_for(std::string_view owner, Parts& parts,
                                         std::optional<std::int64_t> max_owners) const;
  void gather(Hour hour, const UsageTable& table, const HistoryPolicy& policy);

  const AccountCache& account_cache_;
  std::atomic<std::uint64_t> summed_requests_ = 0;

  std::mutex units_mutex_;  // for the next two
  std::set<std::string, std::less<>> configured_units_;
  std::set<std::string, std::less<>> other_units_;  // of this day

  std::mutex mutex_;  // for the rest
  std::deque<ThreadUsage> threads_;
  std::int64_t first_writer_;
  std::map<std::chrono::sys_days, Day> days_;
  std::map<SegmentId, UsageTable> unwritten_;  // hourly; each also goes into its day
};

}  // namespace headgate
