#include "history/history_file.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "history/usage_rows.hpp"

namespace headgate {
namespace {

constexpr sqlite::DatabaseFile::Layout kHistoryLayout{
    .application_id = 0x48474849,  // "HGHI"
    .format = 1,
    .schema = R"(
      CREATE TABLE blocks (
        kind INTEGER NOT NULL, start INTEGER NOT NULL, writer INTEGER NOT NULL,
        first INTEGER NOT NULL, last INTEGER NOT NULL, bytes BLOB NOT NULL);
      CREATE UNIQUE INDEX blocks_in_order ON blocks (start, kind DESC, writer, last);
      CREATE TABLE dropped (kind INTEGER PRIMARY KEY, before INTEGER NOT NULL);
      CREATE TABLE fleet (prefix BLOB NOT NULL);
      CREATE TABLE host AS SELECT lower(hex(randomblob(8))) AS name;
      CREATE TABLE awaited (name BLOB NOT NULL, since INTEGER NOT NULL, score INTEGER NOT NULL);
    )",
    .probe = "SELECT sum(length(bytes)) FROM blocks"};

std::int64_t number_of(Hour hour) { return hour.time_since_epoch().count(); }
std::int64_t number_of(SegmentKind kind) { return static_cast<std::int64_t>(kind); }
Hour hour_in(const sqlite::Statement& row, int column) {
  return Hour(std::chrono::hours(row.integer(column)));
}
SegmentKind kind_in(const sqlite::Statement& row, int column) {
  return static_cast<SegmentKind>(static_cast<std::size_t>(row.integer(column)) % kSegmentKinds);
}

void count_block(HistoryFile::Held& held, std::int64_t first, std::int64_t last,
                 std::int64_t bytes) {
  if (first == 1) held = {.first_block_bytes = bytes};
  held.version = last;
  held.blocks += 1;
  held.bytes += bytes;
}

// Folding when the later blocks outweigh the first costs each row a constant amount.
bool is_due_for_folding(const SegmentId& segment, const HistoryFile::Held& held, Instant now) {
  constexpr std::int64_t kMaxBlocks = 120;
  constexpr std::int64_t kMaxGrowth = 6;
  return held.blocks > 1 && (held.blocks >= kMaxBlocks || now >= segment.closes_at() ||
                             held.bytes > kMaxGrowth * held.first_block_bytes);
}

}  // namespace

HistoryFile::HistoryFile(const std::filesystem::path& folder)
    : file_(folder / "history.db", kHistoryLayout), reader_(folder / "history.db", kHistoryLayout) {
  auto blocks = file_.prepare(
      "SELECT kind, start, writer, first, last, length(bytes) FROM blocks"
      " ORDER BY start, kind DESC, writer, last");
  while (blocks.step()) {
    count_block(held_[{kind_in(blocks, 0), hour_in(blocks, 1), blocks.integer(2)}],
                blocks.integer(3), blocks.integer(4), blocks.integer(5));
  }
  for (auto dropped = file_.prepare("SELECT kind, before FROM dropped"); dropped.step();)
    dropped_before_.at(number_of(kind_in(dropped, 0))) = hour_in(dropped, 1);
}

void HistoryFile::append(std::vector<Block> blocks) {
  const std::scoped_lock lock(mutex_);
  std::map<SegmentId, std::int64_t> added;
  for (Block& block : blocks) {
    const auto held = held_.find(block.segment);
    block.first = block.last =
        (held == held_.end() ? 0 : held->second.version) + ++added[block.segment];
  }
  store(blocks);
}

void HistoryFile::merge(std::span<const Block> blocks) {
  const std::scoped_lock lock(mutex_);
  store(blocks);
}

void HistoryFile::store(std::span<const Block> blocks) {
  if (blocks.empty()) return;
  sqlite::Transaction transaction(file_.handle());
  auto clear = file_.prepare("DELETE FROM blocks WHERE kind = ? AND start = ? AND writer = ?");
  auto insert = file_.prepare("INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?)");
  std::map<SegmentId, Held> after;
  for (const auto& [segment, first, last, bytes] : blocks) {
    Held held;
    for (const auto* known : {&held_, &after}) {
      if (const auto found = known->find(segment); found != known->end()) held = found->second;
    }
    const bool replaces =
        first == 1 && (last > held.version || (last == held.version && held.blocks > 1));
    if (!replaces && first != held.version + 1) continue;
    const std::int64_t kind = number_of(segment.kind);
    const std::int64_t start = number_of(segment.start);
    if (replaces) clear.with(kind, start, segment.writer).step();
    insert.with(kind, start, segment.writer, first, last, std::string_view(bytes)).step();
    count_block(held, first, last, std::ssize(bytes));
    after[segment] = held;
  }
  transaction.commit();
  for (const auto& [segment, held] : after) {
    held_[segment] = held;
    changed_.insert(segment);
  }
}

HistoryFile::Held HistoryFile::held(const SegmentId& segment) const {
  const std::scoped_lock lock(mutex_);
  const auto found = held_.find(segment);
  return found == held_.end() ? Held{} : found->second;
}

std::vector<Block> HistoryFile::blocks_after(const SegmentId& segment, std::int64_t version) const {
  const std::scoped_lock lock(mutex_);
  return read_blocks(segment, version);
}

std::vector<Block> HistoryFile::read_blocks(const SegmentId& segment, std::int64_t version) const {
  auto query = file_.prepare(
      "SELECT first, last, bytes FROM blocks"
      " WHERE kind = ? AND start = ? AND writer = ? AND last > ? ORDER BY last");
  query.with(number_of(segment.kind), number_of(segment.start), segment.writer, version);
  std::vector<Block> blocks;
  while (query.step())
    blocks.push_back({segment, query.integer(0), query.integer(1), std::string(query.bytes(2))});
  return blocks;
}

std::set<SegmentId> HistoryFile::take_changed(bool all) {
  const std::scoped_lock lock(mutex_);
  if (all) {
    for (const auto& entry : held_) changed_.insert(entry.first);
  }
  return std::exchange(changed_, {});
}

Hour HistoryFile::dropped_before(SegmentKind kind) const {
  const std::scoped_lock lock(mutex_);
  return dropped_before_.at(number_of(kind));
}

std::int64_t HistoryFile::used_bytes() const {
  const std::scoped_lock lock(mutex_);
  return read_used_bytes();
}

std::int64_t HistoryFile::read_used_bytes() const {
  return sqlite::query_integer(file_.handle(),
                               "SELECT (page_count - freelist_count) * page_size"
                               " FROM pragma_page_count, pragma_freelist_count, pragma_page_size");
}

void HistoryFile::compact(Instant now) {
  const auto give_up_at = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
  const std::scoped_lock lock(mutex_);
  for (const auto& [segment, held] : held_) {
    if (!is_due_for_folding(segment, held, now) || damaged_.contains(segment)) continue;
    fold(segment);
    if (std::chrono::steady_clock::now() > give_up_at) return;
  }
}

void HistoryFile::fold(const SegmentId& segment) {
  UsageTable sums;
  const auto add = [&sums](std::string_view owner, const UsageAmounts& amounts) {
    sums[owner].add(amounts);
  };
  for (const Block& block : read_blocks(segment, 0)) {
    if (visit_block(block.bytes, add)) continue;
    damaged_.insert(segment);
    return spdlog::error("history.db has a damaged block start={}", format_instant(segment.start));
  }
  store(std::array{Block{segment, 1, held_.at(segment).version, pack_block(sums)}});
}

// Details and summaries are each sure of half, so callers that clients invent displace no stored
// ones. Within each, hours go before days, and the oldest first.
void HistoryFile::make_room(std::int64_t max_bytes, Instant now) {
  const std::scoped_lock lock(mutex_);
  while (read_used_bytes() > max_bytes) {
    std::int64_t excess_of_details = 0;
    std::array<std::optional<SegmentId>, kSegmentKinds> oldest;
    for (const auto& [segment, held] : held_) {
      excess_of_details += is_detail(segment.kind) ? held.bytes : -held.bytes;
      auto& of_kind = oldest.at(number_of(segment.kind));
      if (!of_kind && now >= segment.closes_at()) of_kind = segment;
    }
    const std::size_t hourly =
        number_of(excess_of_details > 0 ? SegmentKind::kHourDetail : SegmentKind::kHourSummary);
    const auto victim = oldest.at(hourly) ? oldest.at(hourly) : oldest.at(hourly + 1);
    if (!victim) return;
    // A detail is wrong without its summary.
    if (!is_detail(victim->kind)) {
      drop_before(is_daily(victim->kind) ? SegmentKind::kDayDetail : SegmentKind::kHourDetail,
                  victim->end(), true);
    }
    drop_before(victim->kind, victim->end(), true);
    if (is_daily(victim->kind))
      spdlog::warn("history.max_disk is reached, so {} before {} were dropped",
                   is_detail(victim->kind) ? "the names of unstored callers" : "the days",
                   format_instant(victim->end()));
  }
}

void HistoryFile::expire(const HistoryPolicy& policy, Instant now) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [detail, summary] :
       {std::pair(SegmentKind::kHourDetail, SegmentKind::kHourSummary),
        std::pair(SegmentKind::kDayDetail, SegmentKind::kDaySummary)}) {
    std::optional<Hour> oldest;
    Hour before;
    for (const auto& [segment, held] : held_) {
      if (segment.kind != summary || now < segment.expires_at(policy)) continue;
      if (!oldest) oldest = segment.start;
      if (segment.start < *oldest + std::chrono::days(1)) before = segment.end();
    }
    if (!oldest) continue;
    drop_before(detail, before, false);
    drop_before(summary, before, false);
  }
}

void HistoryFile::drop_before(SegmentKind kind, Hour start, bool for_good) {
  Hour& dropped_before = dropped_before_.at(number_of(kind));
  const Hour horizon = for_good ? std::max(start, dropped_before) : dropped_before;
  sqlite::Transaction transaction(file_.handle());
  file_.prepare("DELETE FROM blocks WHERE kind = ? AND start < ?")
      .with(number_of(kind), number_of(start))
      .step();
  file_.prepare("REPLACE INTO dropped VALUES (?, ?)")
      .with(number_of(kind), number_of(horizon))
      .step();
  sqlite::execute(file_.handle(), "PRAGMA incremental_vacuum");
  transaction.commit();
  dropped_before = horizon;
  std::erase_if(held_, [&](const auto& entry) {
    return entry.first.kind == kind && entry.first.start < start;
  });
}

void HistoryFile::claim_for_prefix(std::string_view prefix) {
  const auto is_anothers = [&] {
    const std::scoped_lock lock(mutex_);
    return file_.prepare("SELECT 1 FROM fleet WHERE prefix != ?").with(prefix).step();
  };
  if (is_anothers()) set_aside();
  const std::scoped_lock lock(mutex_);
  file_.prepare("REPLACE INTO fleet (rowid, prefix) VALUES (1, ?)").with(prefix).step();
}

void HistoryFile::set_aside() {
  const std::scoped_lock lock(mutex_);
  sqlite::execute(file_.handle(), "DELETE FROM awaited");
  if (held_.empty()) return;
  sqlite::Transaction transaction(file_.handle());
  sqlite::execute(file_.handle(),
                  "DROP TABLE IF EXISTS former_blocks;"
                  "CREATE TABLE former_blocks AS SELECT * FROM blocks;"
                  "DELETE FROM blocks; DELETE FROM dropped");
  transaction.commit();
  held_.clear();
  dropped_before_ = {};
  spdlog::warn("this host has left its fleet, whose history is now in the table former_blocks");
}

std::string HistoryFile::host_name() {
  const std::scoped_lock lock(mutex_);
  auto row = file_.prepare("SELECT name FROM host");
  return row.step() ? std::string(row.bytes(0)) : "";
}

AwaitedHosts HistoryFile::awaited_hosts() {
  const std::scoped_lock lock(mutex_);
  AwaitedHosts hosts;
  for (auto row = file_.prepare("SELECT name, since, score FROM awaited"); row.step();)
    hosts[std::string(row.bytes(0))] = {Instant(Micros(row.integer(1))), row.integer(2)};
  return hosts;
}

void HistoryFile::store_awaited_hosts(const AwaitedHosts& hosts) {
  const std::scoped_lock lock(mutex_);
  sqlite::Transaction transaction(file_.handle());
  sqlite::execute(file_.handle(), "DELETE FROM awaited");
  auto insert = file_.prepare("INSERT INTO awaited VALUES (?, ?, ?)");
  for (const auto& [name, host] : hosts)
    insert.with(std::string_view(name), host.since.time_since_epoch().count(), host.score).step();
  transaction.commit();
}

void HistoryFile::scan(std::span<const Span> spans, const BlockVisitor& visit) const {
  const std::scoped_lock lock(reader_mutex_);
  // While one statement runs, all others see the same moment.
  auto moment = reader_.prepare("SELECT 1 FROM sqlite_schema");
  moment.step();
  auto query = reader_.prepare(
      "SELECT kind, start, bytes FROM blocks WHERE start >= ? AND start < ? AND kind % 2 = ?"
      " ORDER BY start, kind DESC");
  for (const auto& [range, daily] : spans) {
    query.with(number_of(range.from), number_of(range.to), std::int64_t{daily});
    while (query.step()) visit(kind_in(query, 0), hour_in(query, 1), query.bytes(2));
  }
}

}  // namespace headgate
