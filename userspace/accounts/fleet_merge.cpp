#include "accounts/fleet_merge.hpp"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "accounts/staged_records.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

// Records that this host gives up, for one line of the log.
class DroppedRecords {
 public:
  void add(const Record& record) {
    constexpr std::size_t kMostNamed = 10;
    if (!is_set_by_operator(record) || ++count_ > kMostNamed) return;
    if (record.kind == RecordKind::kManualBan)
      names_.push_back("ban " + to_string(read_ban(record).target));
    else
      names_.push_back((record.kind == RecordKind::kKey ? "key " : "tenant ") + quote(record.id));
  }

  void report(std::string_view what, std::vector<std::string>& lines) const {
    if (count_ != 0)
      lines.push_back(fmt::format("{} of this host's records {}: {}{}", count_, what,
                                  fmt::join(names_, ", "), count_ > names_.size() ? ", ..." : ""));
  }

 private:
  std::size_t count_ = 0;
  std::vector<std::string> names_;
};

// Walks the fleet's records beside this host's, which come in the same order.
class FleetComparison {
 public:
  // Records up to `forgotten_up_to` that the fleet lacks were removed too long ago to leave a
  // trace.
  FleetComparison(std::span<const Record> fleet, std::int64_t forgotten_up_to, Instant now,
                  std::optional<OwnRecords> joining = std::nullopt)
      : fleet_(fleet),
        next_(fleet.begin()),
        forgotten_up_to_(forgotten_up_to),
        over_by_us_((now - kExpiryGrace).time_since_epoch().count()),
        joining_(joining) {}

  void visit(const Record& own) {
    while (next_ != fleet_.end() && next_->identity() < own.identity()) take_unless_over(*next_++);
    if (next_ != fleet_.end() && next_->identity() == own.identity())
      choose(own, *next_++);
    else if (!is_over(own))
      offer(own);
  }

  Differences finish() {
    while (next_ != fleet_.end()) take_unless_over(*next_++);
    overridden_.report("give way to the fleet's, and remain in the backup in the state folder",
                       differences_.dropped);
    forgotten_.report("were removed from the fleet during its long absence, and are dropped",
                      differences_.dropped);
    return std::move(differences_);
  }

 private:
  [[nodiscard]] bool is_over(const Record& record) const {
    return record.keep_until_us != 0 && record.keep_until_us <= over_by_us_;
  }

  void take_unless_over(const Record& theirs) {
    if (!is_over(theirs)) differences_.incoming.push_back(theirs);
  }

  void choose(const Record& own, const Record& theirs) {
    if (joining_) {
      differences_.incoming.push_back(theirs);
      if (own.value != theirs.value) overridden_.add(own);
    } else if (own.version > theirs.version) {
      differences_.outgoing.add(own);
    } else if (own.version < theirs.version || own.value != theirs.value) {
      differences_.incoming.push_back(theirs);
      if (own.version == kPreFleetVersion && own.value != theirs.value) overridden_.add(own);
    }
  }

  void offer(const Record& own) {
    const bool is_pre_fleet = own.version == kPreFleetVersion;
    const bool stays_behind =
        joining_ && (joining_ == OwnRecords::kDrop || !is_set_by_operator(own));
    if (own.version <= forgotten_up_to_) {
      retire(own, forgotten_);
    } else if (stays_behind || ((is_pre_fleet || joining_) && fleet_has_secret_of(own))) {
      retire(own, overridden_);
    } else {
      differences_.outgoing.add(own);
      if (is_set_by_operator(own) && (is_pre_fleet || own.kind != RecordKind::kManualBan))
        differences_.brings_accounts = true;
    }
  }

  // The removal is over at once, so it is never offered to the fleet.
  void retire(const Record& own, DroppedRecords& dropped) {
    dropped.add(own);
    differences_.retired.add({.kind = own.kind,
                              .id = own.id,
                              .version = joining_ ? kPreFleetVersion : own.version,
                              .keep_until_us = 1});
  }

  bool fleet_has_secret_of(const Record& own) {
    const auto is_key = [](const Record& r) { return r.kind == RecordKind::kKey && !r.removed(); };
    if (!is_key(own)) return false;
    if (!std::exchange(secrets_listed_, true)) {
      for (const Record& theirs : fleet_)
        if (is_key(theirs)) secrets_.push_back(read_key(theirs).secret_hash);
      std::ranges::sort(secrets_);
    }
    return std::ranges::binary_search(secrets_, read_key(own).secret_hash);
  }

  std::span<const Record> fleet_;
  std::span<const Record>::iterator next_;
  std::int64_t forgotten_up_to_;
  std::int64_t over_by_us_;
  std::optional<OwnRecords> joining_;
  std::vector<SecretHash> secrets_;
  bool secrets_listed_ = false;
  Differences differences_;
  DroppedRecords overridden_;
  DroppedRecords forgotten_;
};

void save_settings(StateDatabase& database, const StateDatabase::Settings& settings) {
  std::vector<Record> none;
  database.write_records(none, StateDatabase::Write::kOwn, settings);
}

}  // namespace

bool is_set_by_operator(const Record& record) {
  return !record.removed() && record.kind <= RecordKind::kManualBan;
}

void join_fleet(StateDatabase& database, const std::string& prefix, Instant now) {
  merge_staged_records(database);
  const std::string earlier_prefix = database.setting(kFleetPrefixSetting);
  if (earlier_prefix == prefix) return;

  std::size_t held = 0;
  database.read_records([&](const Record& record) { held += is_set_by_operator(record) ? 1 : 0; });
  if (held != 0) {
    const std::string backup = printable(database.back_up(now).native());
    if (earlier_prefix.empty())
      spdlog::warn(
          "offering this host's {} keys, tenants and bans to Redis; {} is a backup of them", held,
          backup);
    else
      spdlog::warn(
          "store.prefix was {}: this host's copy of its {} keys, tenants and bans is set "
          "aside in {}",
          quote(earlier_prefix), held, backup);
  }

  // The prefix is set last, so that after a crash all this is done again.
  save_settings(database, {{kFleetPositionSetting, ""},
                           {kFleetSeenSetting, ""},
                           {kFleetAddressSetting, ""},
                           {kFleetRefusedSetting, ""},
                           {kFleetUnsentSetting, ""}});
  if (earlier_prefix.empty())
    database.restamp_records(kPreFleetVersion);
  else
    database.clear_records();
  save_settings(database, {{kFleetPrefixSetting, prefix}});
}

Differences compare_with_fleet(const LocalReplica& replica, const FoundLog& log, Instant seen_at,
                               Instant now) {
  const bool missed_removals =
      !log.records.empty() && log.born_at < seen_at && now - seen_at > kRemovalMemory;
  FleetComparison comparison(log.records, missed_removals ? seen_at.time_since_epoch().count() : 0,
                             now);
  replica.read_records([&](const Record& own) { comparison.visit(own); });
  return comparison.finish();
}

Differences compare_for_joining(const LocalReplica& replica, const FoundLog& log, OwnRecords own,
                                Instant now) {
  FleetComparison comparison(log.records, 0, now, own);
  replica.read_records([&](const Record& record) { comparison.visit(record); });
  return comparison.finish();
}

}  // namespace headgate
