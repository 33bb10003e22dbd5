#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "history/segment.hpp"
#include "transport/sqlite/database_file.hpp"

namespace headgate {

// A host of the fleet that has not been heard since a failure of Redis.
struct AwaitedHost {
  Instant since;
  std::int64_t score = 0;  // its last one before that
};
using AwaitedHosts = std::map<std::string, AwaitedHost>;

// history.db: this host's copy of all segments. Any thread may call.
class HistoryFile {
 public:
  explicit HistoryFile(const std::filesystem::path& folder);

  // Each of these is all or nothing. The first makes each block its segment's next version. The
  // second takes those that continue or replace what is here, and passes over the rest.
  void append(std::vector<Block> blocks);
  void merge(std::span<const Block> blocks);

  struct Held {
    std::int64_t version = 0;
    std::int64_t blocks = 0;
    std::int64_t first_block_bytes = 0;
    std::int64_t bytes = 0;
  };
  [[nodiscard]] Held held(const SegmentId& segment) const;
  // In order, all that a holder of `version` lacks.
  [[nodiscard]] std::vector<Block> blocks_after(const SegmentId& segment,
                                                std::int64_t version) const;
  // The segments that have changed since the last call, or all.
  std::set<SegmentId> take_changed(bool all);

  // What starts before this was dropped for want of room, and is not taken again.
  [[nodiscard]] Hour dropped_before(SegmentKind kind) const;
  [[nodiscard]] std::int64_t used_bytes() const;

  // Folds the blocks of segments that have many into one.
  void compact(Instant now);
  void make_room(std::int64_t max_bytes, Instant now);
  // Drops only the oldest day's worth, so that a clock that is far ahead does little harm.
  void expire(const HistoryPolicy& policy, Instant now);

  // The history belongs to one store.prefix. That of another is set aside.
  void claim_for_prefix(std::string_view prefix);
  void set_aside();

  // Random, and the same for as long as the file lasts.
  [[nodiscard]] std::string host_name();
  [[nodiscard]] AwaitedHosts awaited_hosts();
  void store_awaited_hosts(const AwaitedHosts& hosts);

  // The blocks of one moment, by period, with each period's summary before its detail. It holds up
  // no writer.
  struct Span {
    HourRange range;
    bool daily = false;
  };
  using BlockVisitor = std::function<void(SegmentKind kind, Hour start, std::string_view bytes)>;
  void scan(std::span<const Span> spans, const BlockVisitor& visit) const;

 private:
  void store(std::span<const Block> blocks);
  void fold(const SegmentId& segment);
  void drop_before(SegmentKind kind, Hour start, bool for_good);
  [[nodiscard]] std::vector<Block> read_blocks(const SegmentId& segment,
                                               std::int64_t version) const;
  [[nodiscard]] std::int64_t read_used_bytes() const;

  mutable std::mutex mutex_;  // for all but the reader
  sqlite::DatabaseFile file_;
  std::map<SegmentId, Held> held_;
  std::set<SegmentId> changed_;
  std::set<SegmentId> damaged_;  // these cannot be folded
  std::array<Hour, kSegmentKinds> dropped_before_{};

  mutable std::mutex reader_mutex_;
  sqlite::DatabaseFile reader_;
};

}  // namespace headgate
