#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "history/catalog.hpp"
#include "history/history_file.hpp"
#include "transport/redis/blocking_client.hpp"

namespace headgate {

// Exchanges blocks with the other hosts of a fleet, through Redis. Every step may be repeated or
// lost, since a block says which versions it holds. For one thread at a time.
class HistorySync {
 public:
  HistorySync(HistoryFile& file, redis::BlockingClient& redis, const std::string& prefix);

  // One round, of bounded size. Throws if Redis or the disk fails; then call start_over().
  void run(const HistoryPolicy& policy, Instant now);
  // Has the next round compare everything, since Redis may have lost some.
  void start_over() { compared_at_.reset(); }

  [[nodiscard]] bool has_sent_all() const { return to_upload_.empty(); }
  // Whether another host has more of this time than this one.
  [[nodiscard]] bool lacks_part_of(const HourRange& range) const;

 private:
  struct Addition {
    CatalogEntry entry;
    std::string bytes;
  };

  void read_catalog();
  bool read_entries(bool from_start);
  void download();
  void upload();
  [[nodiscard]] std::optional<std::int64_t> version_to_send_from(const SegmentId& segment,
                                                                 bool has_room) const;
  [[nodiscard]] std::vector<Addition> evictions(std::int64_t needed_bytes) const;
  void send(std::vector<Addition> additions);
  [[nodiscard]] bool is_kept(const SegmentId& segment) const;
  [[nodiscard]] std::int64_t round_bytes() const;

  HistoryFile& file_;
  redis::BlockingClient& redis_;
  const std::string key_prefix_;
  const std::string catalog_key_;
  std::minstd_rand random_;

  // Of the round in hand.
  HistoryPolicy policy_;
  Instant now_;

  Catalog catalog_;
  std::string catalog_created_;
  std::int64_t read_through_score_ = 0;
  std::optional<Instant> compared_at_;
  std::set<SegmentId> to_download_;
  std::set<SegmentId> to_upload_;
  std::vector<std::string> to_remove_;  // names of entries
};

}  // namespace headgate
