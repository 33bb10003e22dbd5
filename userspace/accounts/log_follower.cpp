#include "accounts/log_follower.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <sstream>
#include <utility>

#include "accounts/fleet_merge.hpp"

namespace headgate {
namespace {

constexpr std::size_t kLockRestoreAboveBytes = 1 << 20;
constexpr Micros kSeenPrecision = std::chrono::hours(1);
// Reading a log costs the fleet that owns it, so a refused host does so seldom.
constexpr Micros kRefusalRecheck = std::chrono::seconds(30);
constexpr const char* kLogRewritten = "the log in Redis was rewritten while it was being read";

}  // namespace

bool LogFollower::Download::add(SharedLog& log, const LogEntry& entry) {
  std::optional<RecordBatch> batch = log.records_of(entry);
  if (batch) batches.emplace_back(std::move(*batch)).unpack(entry.version, records);
  return batch.has_value();
}

LogFollower::LogFollower(SharedLog& log, LocalReplica& replica, StateDatabase& database,
                         Clock clock, std::string address, bool has_accounts)
    : log_(log),
      replica_(replica),
      clock_(std::move(clock)),
      address_(std::move(address)),
      history_(database),
      unsent_since_(std::atoll(database.setting(kFleetUnsentSetting).c_str())),
      may_write_(history_.refused_address != address_ &&
                 (history_.was_ever_in_step() ? history_.address == address_ : !has_accounts)),
      was_ever_in_step_(history_.was_ever_in_step()) {
  std::istringstream(database.setting(kFleetPositionSetting)) >> position_.sequence >>
      position_.token;
}

void LogFollower::catch_up() {
  log_.check_layout();
  const LogEntry head = log_.head();
  if (is_still_refused(head)) throw foreign_fleet();
  LateBans late_bans(read_unsent());
  if (!follow_to(head, late_bans)) compare_everything(late_bans);
  may_write_ = was_ever_in_step_ = true;
  if (const RecordBatch longer = late_bans.to_put_again(clock_()); longer.count() != 0)
    hold_back(longer);
  send_held_back();
  if (!position_.token.empty() && std::chrono::abs(clock_() - saved_at_) > kSeenPrecision)
    advance(position_, {});
}

// Returns false if the log does not lead from our position to its head.
bool LogFollower::follow_to(const LogEntry& head, LateBans& late_bans) {
  if (position_.token.empty()) return false;
  if (head.token == position_.token) {
    position_ = head;  // a saved position lacks the other fields
    return true;
  }
  if (head.sequence <= position_.sequence) return false;
  while (position_.sequence < head.sequence) {
    const std::vector<LogEntry> entries = log_.entries_after(position_.sequence);
    if (entries.empty() || entries.front().previous_token != position_.token) return false;
    Download download;
    for (const LogEntry& entry : entries)
      if (!entry.is_checkpoint && !download.add(log_, entry)) return false;
    late_bans.meet(download.records, Instant{});
    advance(entries.back(), std::move(download.records));
  }
  return true;
}

LogFollower::Download LogFollower::download_everything() {
  Download fleet;
  for (std::vector<LogEntry> entries;
       !(entries = log_.entries_after(fleet.last.sequence)).empty();) {
    if (fleet.last.sequence != 0 && entries.front().previous_token != fleet.last.token)
      throw LogUnavailable(kLogRewritten);
    for (const LogEntry& entry : entries)
      if (!fleet.add(log_, entry)) fleet.unreadable = entry;
    fleet.last = entries.back();
  }
  keep_newest(fleet.records);
  return fleet;
}

// Serves a new host, one that the log has left behind, and a Redis that has lost changes.
void LogFollower::compare_everything(LateBans& late_bans) {
  ++divergences_;
  position_ = {};
  Download fleet = download_everything();
  if (fleet.unreadable) discard_broken(std::move(fleet));

  const FoundLog found{address_, fleet.last.log_born_at, fleet.records};
  Differences differences = compare_with_fleet(replica_, found, history_.seen_at, clock_());
  if (!found.has_any_of(replica_.ticket_keys()) &&
      !may_adopt(found, history_, differences.brings_accounts))
    refuse(fleet.last);
  refusal_.reset();
  may_write_ = true;

  for (const std::string& line : differences.dropped) spdlog::warn("{}", line);
  late_bans.meet(fleet.records, history_.seen_at);
  fleet.records = std::vector<Record>();
  differences.retired.unpack(0, differences.incoming);
  replica_.apply(std::move(differences.incoming), StateDatabase::Write::kIfNewer,
                 {{kFleetPositionSetting, ""}});
  if (differences.outgoing.count() != 0) restore(differences.outgoing, fleet.last);
  if (!fleet.last.token.empty()) advance(std::move(fleet.last), {});
}

// What can still be read is kept, if it is known to be this fleet's.
void LogFollower::discard_broken(Download fleet) {
  const bool is_own = FoundLog{.records = fleet.records}.has_any_of(replica_.ticket_keys());
  if (is_own)
    replica_.apply(std::move(fleet.records), StateDatabase::Write::kIfNewer,
                   {{kFleetPositionSetting, ""}});
  if (!is_own && !may_write_) throw LogUnavailable("a part of the log in Redis is missing");
  throw LogUnavailable(log_.discard_if_broken(*fleet.unreadable)
                           ? "Redis has lost or evicted keys, tenants or bans; the hosts will "
                             "write them again (set its maxmemory-policy to noeviction)"
                           : kLogRewritten);
}

void LogFollower::refuse(const LogEntry& head) {
  may_write_ = false;
  refusal_ = {head, std::chrono::steady_clock::now()};
  history_.refused_address = address_;
  replica_.apply({}, StateDatabase::Write::kOwn, {{kFleetRefusedSetting, address_}});
  throw foreign_fleet();
}

bool LogFollower::is_still_refused(const LogEntry& head) const {
  return refusal_ && head.log_born_at == refusal_->head.log_born_at &&
         (head.keys_token == refusal_->head.keys_token ||
          std::chrono::steady_clock::now() < refusal_->at + kRefusalRecheck);
}

ForeignFleet LogFollower::foreign_fleet() const {
  return ForeignFleet{fmt::format(
      "{}, so this host writes nothing there. Correct store.url or store.prefix, or run `headgate "
      "fleet join`, with --merge to add this host's keys, tenants and bans to that fleet's",
      history_.was_ever_in_step()
          ? "this Redis belongs to another fleet"
          : "this Redis belongs to another fleet, which lacks this host's keys, tenants or bans")};
}

Warnings LogFollower::join(OwnRecords own) {
  Download fleet = download_everything();
  if (fleet.unreadable) throw LogUnavailable(kLogRewritten);
  const FoundLog found{address_, fleet.last.log_born_at, fleet.records};
  Differences differences;
  if (found.has_identity()) {
    differences = compare_for_joining(replica_, found, own, clock_());
  } else if (own == OwnRecords::kDrop) {
    throw LogUnavailable(
        "Redis holds no fleet just now; --merge fills it with this host's records");
  }
  for (const std::string& line : differences.dropped) spdlog::warn("{}", line);
  differences.retired.unpack(0, differences.incoming);

  // What this host keeps is found, and sent, by the comparison in the next catch_up().
  StateDatabase::Settings settings = note_in_step();
  settings[kFleetPositionSetting] = "";
  replica_.apply(std::move(differences.incoming), StateDatabase::Write::kOwn, settings);
  refusal_.reset();
  return differences.dropped;
}

// Moves `last` on if nobody else wrote meanwhile.
void LogFollower::restore(const RecordBatch& missing, LogEntry& last) {
  std::optional<SharedLog::CompactionLock> lock;
  if (missing.bytes().size() > kLockRestoreAboveBytes && !lock.emplace(log_))
    throw LogUnavailable("another host is writing the fleet's keys to Redis");
  const LogEntry entry =
      log_.append(SharedLog::ChunkedPayload(log_, missing),
                  {.lowest_version = replica_.highest_version() + 1, .changes_keys = true})
          .value();
  spdlog::warn("Redis lacked {} of this host's records (it is new, or lost data), and now has them",
               missing.count());
  if (entry.previous_token == last.token) last = entry;
  log_.sweep();
}

bool LogFollower::append(const RecordBatch& batch, const SharedLog::ChunkedPayload& payload,
                         SharedLog::AppendConditions conditions) {
  conditions.lowest_version = replica_.highest_version() + 1;
  std::optional<LogEntry> entry = log_.append(payload, conditions);
  if (!entry) return false;
  std::vector<Record> records;
  if (!entry->is_checkpoint) batch.unpack(entry->version, records);
  // After others' entries, ours is applied early and read again later, to no further effect.
  advance(entry->previous_token == position_.token ? *entry : position_, std::move(records));
  return true;
}

void LogFollower::append_ahead(const RecordBatch& batch, const SharedLog::ChunkedPayload& payload) {
  const LogEntry entry =
      log_.append(payload, {.lowest_version = replica_.highest_version() + 1}).value();
  std::vector<Record> records;
  batch.unpack(entry.version, records);
  replica_.apply(std::move(records), StateDatabase::Write::kIfNewer);
}

void LogFollower::hold_back(const RecordBatch& batch) {
  const std::scoped_lock lock(unsent_mutex_);
  ++divergences_;
  ++hold_backs_;
  const std::int64_t version = replica_.new_version();
  if (unsent_since_ == 0) unsent_since_ = version;
  replica_.apply_own(batch, version, {{kFleetUnsentSetting, std::to_string(unsent_since_)}});
}

// It may include what has come from the fleet since, which does no harm.
RecordBatch LogFollower::read_unsent() {
  std::unique_lock lock(unsent_mutex_);
  const std::int64_t since = unsent_since_;
  lock.unlock();
  RecordBatch unsent;
  if (since == 0) return unsent;
  replica_.read_records(
      [&](const Record& record) {
        if (record.version >= since) unsent.add(record);
      },
      RecordKind::kManualBan);
  return unsent;
}

void LogFollower::send_held_back() {
  std::unique_lock lock(unsent_mutex_);
  if (unsent_since_ == 0) return;
  const std::uint64_t hold_backs = hold_backs_;
  lock.unlock();
  if (const RecordBatch unsent = read_unsent(); unsent.count() != 0)
    log_.append(SharedLog::ChunkedPayload(log_, unsent),
                {.lowest_version = replica_.highest_version() + 1});
  lock.lock();
  if (hold_backs_ != hold_backs) return;
  unsent_since_ = 0;
  replica_.apply({}, StateDatabase::Write::kIfNewer, {{kFleetUnsentSetting, ""}});
}

void LogFollower::advance(LogEntry to, std::vector<Record> records) {
  StateDatabase::Settings settings = note_in_step();
  settings[kFleetPositionSetting] =
      to.token.empty() ? "" : fmt::format("{} {}", to.sequence, to.token);
  replica_.apply(std::move(records), StateDatabase::Write::kIfNewer, settings);
  position_ = std::move(to);
  saved_at_ = history_.seen_at;
}

// Returns the settings to save.
StateDatabase::Settings LogFollower::note_in_step() {
  history_.seen_at = clock_();
  history_.address = address_;
  history_.refused_address.clear();
  return {{kFleetSeenSetting, std::to_string(history_.seen_at.time_since_epoch().count())},
          {kFleetAddressSetting, address_},
          {kFleetRefusedSetting, ""}};
}

}  // namespace headgate
