#include "history/history_sync.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "base/number.hpp"
#include "base/random.hpp"
#include "history/usage_rows.hpp"

namespace headgate {
namespace {

using EntryType = CatalogEntry::Type;

constexpr Micros kRedisPatience = std::chrono::seconds(3);
// A failover can lose writes without a sign.
constexpr Micros kComparisonInterval = std::chrono::minutes(1);
// No call holds up Redis for longer than about a millisecond.
constexpr std::size_t kEntriesInCall = 256;
constexpr std::int64_t kBytesInCall = 500'000;
constexpr std::int64_t kMaxRoundBytes = 8'000'000;
// For the other hosts to fetch a block, before it may be evicted.
constexpr Micros kTimeToFetch = std::chrono::seconds(10);

const redis::Script& read_catalog_script() {
  static const redis::Script script(
      "return {redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2] or '', redis.call('ZRANGE', "
      "KEYS[1], ARGV[1], '+inf', 'BYSCORE', 'LIMIT', 0, ARGV[2], 'WITHSCORES')}");
  return script;
}

const redis::Script& change_catalog_script() {
  static const redis::Script script(
#include "change_catalog.inc"
  );
  return script;
}

redis::Reply successful(redis::Reply reply) {
  if (reply.failed()) throw std::runtime_error(reply.failure());
  return reply;
}

}  // namespace

HistorySync::HistorySync(HistoryFile& file, redis::BlockingClient& redis, const std::string& prefix)
    : file_(file),
      redis_(redis),
      key_prefix_(prefix + ":1:{history}:"),
      catalog_key_(key_prefix_ + "catalog"),
      random_(random_u64()) {}

void HistorySync::run(const HistoryPolicy& policy, Instant now) {
  policy_ = policy;
  now_ = now;
  read_catalog();
  upload();
  download();
}

bool HistorySync::is_kept(const SegmentId& segment) const {
  return now_ < segment.expires_at(policy_) && segment.start >= file_.dropped_before(segment.kind);
}

std::int64_t HistorySync::round_bytes() const {
  return std::min(kMaxRoundBytes, policy_.max_redis_bytes / 8);
}

bool HistorySync::lacks_part_of(const HourRange& range) const {
  return std::ranges::any_of(to_download_,
                             [&](const SegmentId& segment) { return range.overlaps(segment); });
}

void HistorySync::read_catalog() {
  const bool in_step = compared_at_ &&
                       std::chrono::abs(now_ - *compared_at_) < kComparisonInterval &&
                       read_entries(false);
  if (!in_step) {
    catalog_ = {};
    read_through_score_ = 0;
    to_download_.clear();
    to_remove_.clear();
    if (!read_entries(true)) throw std::runtime_error("Redis lost the history while it was read");
    compared_at_ = now_;
  }
  to_upload_.merge(file_.take_changed(!in_step));
}

// Reads to the end. Returns false if the catalog is not the one that was read so far.
bool HistorySync::read_entries(bool from_start) {
  for (bool more = true; more;) {
    const redis::Reply reply = successful(redis_.run(
        read_catalog_script(), {catalog_key_},
        {fmt::format("({}", read_through_score_), std::to_string(kEntriesInCall)}, kRedisPatience));
    const std::string& created = reply.elements.at(0).text;
    if (std::exchange(catalog_created_, created) != created &&
        (!from_start || read_through_score_ != 0))
      return false;
    const std::vector<redis::Reply>& page = reply.elements.at(1).elements;
    for (std::size_t index = 0; index + 1 < page.size(); index += 2) {
      const double score = parse_number<double>(page[index + 1].text).value_or(0);
      if (score <= static_cast<double>(read_through_score_) || score > 0x1p53)
        throw std::runtime_error("another program has changed " + catalog_key_);
      read_through_score_ = static_cast<std::int64_t>(score);
      auto entry = CatalogEntry::parse(page[index].text);
      if (!entry) continue;
      if (now_ >= entry->segment.expires_at(policy_)) {
        to_remove_.push_back(page[index].text);
        continue;
      }
      entry->score = read_through_score_;
      // Whoever adds an entry removes those that it replaces, but may not know them all.
      for (const CatalogEntry& replaced : catalog_.add(*entry)) {
        if (from_start && replaced.name() != entry->name()) to_remove_.push_back(replaced.name());
      }
      to_download_.insert(entry->segment);
      to_upload_.insert(entry->segment);
    }
    more = page.size() == 2 * kEntriesInCall;
  }
  return true;
}

// The newest first, so that catching up delays nothing that is live.
void HistorySync::download() {
  std::vector<SegmentId> segments(to_download_.begin(), to_download_.end());
  std::ranges::sort(segments, std::greater(), [](const SegmentId& segment) {
    return std::pair(segment.end(), segment.kind);
  });
  std::vector<Block> blocks;
  std::vector<Addition> wanted;
  std::int64_t bytes = 0;
  for (const SegmentId& segment : segments) {
    const std::int64_t held = file_.held(segment).version;
    if (bytes > kMaxRoundBytes || !is_kept(segment) || held >= catalog_.version_of(segment))
      continue;
    const std::vector<CatalogEntry> path = catalog_.blocks_after(segment, held);
    const auto is_this_wish = [held](const CatalogEntry& entry) {
      return entry.type == EntryType::kWanted && entry.first == held + 1;
    };
    if (path.empty() && std::ranges::none_of(catalog_.entries_of(segment), is_this_wish))
      wanted.push_back({{EntryType::kWanted, segment, held + 1, held + 1}});
    for (const CatalogEntry& entry : path) {
      const std::string key = key_prefix_ + entry.name();
      redis::Reply reply = successful(redis_.command(key, {"GET", key}, kRedisPatience));
      if (!visit_block(reply.text, [](std::string_view, const UsageAmounts&) {})) {
        catalog_.mark_lost(entry);
        break;
      }
      bytes += entry.size_in_redis();
      blocks.push_back({segment, entry.first, entry.last, std::move(reply.text)});
    }
  }
  file_.merge(blocks);
  std::erase_if(to_download_, [this](const SegmentId& segment) {
    return !is_kept(segment) || file_.held(segment).version >= catalog_.version_of(segment);
  });
  send(std::move(wanted));
}

// Nothing if Redis needs none of this host's blocks.
std::optional<std::int64_t> HistorySync::version_to_send_from(const SegmentId& segment,
                                                              bool has_room) const {
  const HistoryFile::Held held = file_.held(segment);
  const std::int64_t known = catalog_.version_of(segment);
  std::int64_t from = known;
  std::int64_t blocks = 0;
  for (const CatalogEntry& entry : catalog_.entries_of(segment)) {
    if (entry.type == EntryType::kWanted) from = std::min(from, entry.first - 1);
    if (entry.type == EntryType::kBlock) ++blocks;
  }
  // A segment that is final takes less room as one block, and may come back after an eviction.
  if (now_ >= segment.closes_at() && held.blocks == 1 && held.version == known &&
      (blocks > 1 || (blocks == 0 && has_room)))
    from = 0;
  return from < held.version && is_kept(segment) ? std::optional(from) : std::nullopt;
}

void HistorySync::upload() {
  // Shuffled, so that hosts that refill an empty Redis mostly send different segments.
  std::vector<SegmentId> segments(to_upload_.begin(), to_upload_.end());
  std::ranges::shuffle(segments, random_);
  std::ranges::stable_sort(segments, std::greater(), [this](const SegmentId& segment) {
    return std::pair(now_ < segment.closes_at(), segment.kind);
  });
  std::vector<Addition> additions;
  std::int64_t bytes = 0;
  for (const SegmentId& segment : segments) {
    const HistoryFile::Held held = file_.held(segment);
    const bool has_room = catalog_.bytes() + bytes + held.bytes < policy_.max_redis_bytes / 4 * 3;
    if (const auto from = version_to_send_from(segment, has_room)) {
      // What is old, and not asked for, takes only room that is free. But the others are told of
      // it at once, so that none takes its own copy for whole.
      const bool is_old = now_ >= segment.closes_at() && catalog_.entries_of(segment).empty();
      const bool must_wait = bytes > round_bytes();
      if (is_old && (must_wait || !has_room)) {
        additions.push_back({{EntryType::kEvicted, segment, 1, held.version}});
        continue;
      }
      if (must_wait) continue;
      for (Block& block : file_.blocks_after(segment, *from)) {
        additions.push_back({CatalogEntry::of(block), std::move(block.bytes)});
        bytes += additions.back().entry.size_in_redis();
      }
    }
    to_upload_.erase(segment);
  }
  send(evictions(bytes));
  send(std::move(additions));
}

std::vector<HistorySync::Addition> HistorySync::evictions(std::int64_t needed_bytes) const {
  std::int64_t excess = catalog_.bytes() + needed_bytes - policy_.max_redis_bytes;
  if (excess <= 0) return {};
  excess += policy_.max_redis_bytes / 10;  // so that this is not done in every round
  struct Candidate {
    bool is_new;
    SegmentId segment;
    std::int64_t bytes;
  };
  std::vector<Candidate> candidates;
  for (const auto& [segment, entries] : catalog_.segments()) {
    Candidate candidate{false, segment, 0};
    for (const CatalogEntry& entry : entries) {
      if (entry.type != EntryType::kBlock) continue;
      candidate.is_new |= Micros(read_through_score_ - entry.score) < kTimeToFetch;
      candidate.bytes += entry.size_in_redis();
    }
    if (candidate.bytes != 0) candidates.push_back(candidate);
  }
  std::ranges::sort(candidates, {}, [](const Candidate& candidate) {
    return std::tuple(candidate.is_new, candidate.segment);
  });
  std::vector<Addition> evicted;
  for (const Candidate& candidate : candidates) {
    if (excess <= 0) break;
    excess -= candidate.bytes;
    evicted.push_back(
        {{EntryType::kEvicted, candidate.segment, 1, catalog_.version_of(candidate.segment)}});
  }
  return evicted;
}

// The catalog learns of these as of any other host's, in the next round.
void HistorySync::send(std::vector<Addition> additions) {
  for (auto next = additions.begin(); next != additions.end() || !to_remove_.empty();) {
    std::vector<std::string> keys{catalog_key_};
    std::vector<std::string> arguments{""};
    for (std::int64_t bytes = 0;
         next != additions.end() && bytes < kBytesInCall && keys.size() <= kEntriesInCall; ++next) {
      const CatalogEntry& entry = next->entry;
      const std::string name = entry.name();
      for (const CatalogEntry& earlier : catalog_.entries_of(entry.segment)) {
        if (entry.replaces(earlier)) to_remove_.push_back(earlier.name());
      }
      std::erase(to_remove_, name);
      bytes += entry.bytes;
      keys.push_back(key_prefix_ + name);
      arguments.push_back(name);
      arguments.push_back(std::move(next->bytes));
      arguments.push_back(std::to_string(
          std::max<std::int64_t>(ceil_seconds(entry.segment.expires_at(policy_) - now_), 1)));
    }
    arguments.front() = std::to_string(keys.size() - 1);
    for (std::size_t count = 0; count < kEntriesInCall && !to_remove_.empty(); ++count) {
      keys.push_back(key_prefix_ + to_remove_.back());
      arguments.push_back(std::move(to_remove_.back()));
      to_remove_.pop_back();
    }
    successful(
        redis_.run(change_catalog_script(), std::move(keys), std::move(arguments), kRedisPatience));
  }
}

}  // namespace headgate
