#include "history/usage_recorder.hpp"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "base/random.hpp"
#include "model/usage_event.hpp"

namespace headgate {
namespace {

// Between two flushes. It is reached only if the disk stalls, or ids are very long.
constexpr std::size_t kMaxThreadBytes = std::size_t{64} << 20;
constexpr std::size_t kRowOverheadBytes = 160;
constexpr std::int64_t kPartBytes = 1'000'000;
constexpr std::int64_t kUsualOwnerBytes = 128;
constexpr std::int64_t kMaxNamedSettlements = 100'000;  // in a day
constexpr std::size_t kMaxOtherUnits = 64;
constexpr std::size_t kMaxUnitBytes = 64;

// With room above it for the parts.
std::int64_t new_writer() { return static_cast<std::int64_t>(random_u64() >> 2); }

std::string_view without_ticket(std::string_view packed) {
  packed.remove_suffix(UsageOwner::unpack(packed).value_or(UsageOwner{}).ticket.size());
  return packed;
}

}  // namespace

void UsageRecorder::ThreadUsage::on_usage(const UsageEvent& event) {
  const std::scoped_lock lock(mutex_);
  UsageTable& table = hours_[std::chrono::floor<std::chrono::hours>(event.at)];
  std::optional<std::string> summed;
  if (bytes_ > kMaxThreadBytes && !table.contains(event.owner))
    summed = recorder_.summary_owner(event.owner);
  if (summed) ++recorder_.summed_requests_;
  const std::size_t rows = table.size();
  UsageAmounts& amounts = table[summed ? std::string_view(*summed) : event.owner];
  if (table.size() != rows) bytes_ += kRowOverheadBytes + event.owner.size();

  amounts.allowed += event.allowed ? 1 : 0;
  amounts.refused += event.refused_by.empty() ? 0 : 1;
  add_amount(amounts.cost, event.cost);
  for (const auto& [unit, amount] : event.units)
    add_amount(amounts.units, name_of_unit(unit), amount);
  for (const std::string_view cause : event.refused_by) add_amount(amounts.refused_by, cause, 1);
}

std::string_view UsageRecorder::ThreadUsage::name_of_unit(std::string_view unit) {
  if (std::ranges::find(known_units_, unit) != known_units_.end()) return unit;
  if (!recorder_.admit_unit(unit)) return kOtherSubject;
  known_units_.emplace_back(unit);
  return unit;
}

std::map<Hour, UsageTable> UsageRecorder::ThreadUsage::take() {
  const std::scoped_lock lock(mutex_);
  bytes_ = 0;
  known_units_.clear();
  return std::exchange(hours_, {});
}

UsageRecorder::UsageRecorder(const AccountCache& account_cache, const Policy& policy)
    : account_cache_(account_cache), first_writer_(new_writer()) {
  note_configured_units(policy);
}

DecisionListener& UsageRecorder::new_listener() {
  const std::scoped_lock lock(mutex_);
  return threads_.emplace_back(*this);
}

// What is left of an owner without all that a client could have invented. Nothing if that is all.
std::optional<std::string> UsageRecorder::summary_owner(std::string_view packed) const {
  UsageOwner owner = UsageOwner::unpack(packed).value_or(UsageOwner{.user = kOtherSubject});
  const auto key =
      owner.key.empty() ? std::nullopt : account_cache_.key_by_id(id_of_subject(owner.key));
  const std::string_view tenant = id_of_subject(owner.tenant);
  const bool keeps_key = owner.key.empty() || key;
  const bool keeps_tenant =
      tenant.empty() || (key && key->tenant == tenant) || account_cache_.tier_of_tenant(tenant);
  if (keeps_key && keeps_tenant && (owner.user.empty() || owner.user == kOtherSubject))
    return std::nullopt;
  if (!keeps_key) owner.key = {};
  if (!keeps_tenant) owner.tenant = {};
  owner.user = kOtherSubject;
  std::string summed;
  owner.pack(summed);
  return summed;
}

bool UsageRecorder::admit_unit(std::string_view unit) {
  const std::scoped_lock lock(units_mutex_);
  if (configured_units_.contains(unit) || other_units_.contains(unit)) return true;
  if (other_units_.size() >= kMaxOtherUnits || unit.size() > kMaxUnitBytes) return false;
  other_units_.emplace(unit);
  return true;
}

void UsageRecorder::note_configured_units(const Policy& policy) {
  std::set<std::string, std::less<>> units;
  const auto add = [&units](const std::vector<Limit>& limits) {
    for (const Limit& limit : limits) units.insert(limit.unit);
  };
  add(policy.api.limits);
  for (const auto& [name, tier] : policy.tiers) add(tier.limits);
  for (const Route& route : policy.routes) add(route.limits);
  const std::scoped_lock lock(units_mutex_);
  configured_units_.swap(units);
}

std::optional<std::int64_t> UsageRecorder::writer_for(
    std::string_view owner, Parts& parts, std::optional<std::int64_t> max_owners) const {
  // Keyed, so that no client can pass for an owner that has its room.
  const std::uint64_t hash = XXH3_64bits_withSeed(owner.data(), owner.size(), first_writer_);
  auto& known = parts.by_hash_of_owner;
  if (const auto found = known.find(hash); found != known.end()) return found->second;
  if (max_owners &&
      (std::ssize(known) >= *max_owners || parts.bytes >= *max_owners * kUsualOwnerBytes))
    return std::nullopt;
  parts.bytes += std::ssize(owner);
  return known[hash] = first_writer_ + parts.bytes / kPartBytes;
}

void UsageRecorder::gather(Hour hour, const UsageTable& table, const HistoryPolicy& policy) {
  const auto [entry, is_new] = days_.try_emplace(std::chrono::floor<std::chrono::days>(hour));
  if (is_new && days_.size() > 1) {
    const std::scoped_lock lock(units_mutex_);
    other_units_.clear();
  }
  Day& day = entry->second;
  for (const auto& [packed, amounts] : table) {
    std::string_view owner = packed;
    if (without_ticket(owner) != owner && ++day.named_settlements > kMaxNamedSettlements)
      owner = without_ticket(owner);
    const std::optional<std::string> summed = summary_owner(owner);
    const std::string_view in_summary = summed ? *summed : owner;
    const std::int64_t part = *writer_for(in_summary, day.summary, std::nullopt);
    unwritten_[{SegmentKind::kHourSummary, hour, part}][in_summary].add(amounts);
    if (!summed) continue;
    if (const auto writer = writer_for(without_ticket(owner), day.detail, policy.max_unstored)) {
      UsageTable& detail = unwritten_[{SegmentKind::kHourDetail, hour, *writer}];
      detail[owner].add(amounts);
      detail[*summed].add(amounts, -1);
    } else {
      summed_requests_ += amounts.allowed + amounts.refused;
    }
  }
  // Settlements still come for the day before.
  std::erase_if(days_, [hour](const auto& other) {
    return other.first + std::chrono::days(1) + 2 * kTicketLifetime < hour;
  });
}

void UsageRecorder::flush(HistoryFile& file, const Policy& policy) {
  const std::scoped_lock lock(mutex_);
  note_configured_units(policy);
  for (ThreadUsage& thread : threads_) {
    for (const auto& [hour, table] : thread.take()) gather(hour, table, policy.history);
  }
  std::vector<Block> blocks;
  for (const auto& [segment, table] : unwritten_) {
    std::string bytes = pack_block(table);
    const SegmentId day{
        is_detail(segment.kind) ? SegmentKind::kDayDetail : SegmentKind::kDaySummary,
        std::chrono::floor<std::chrono::days>(segment.start), segment.writer};
    blocks.push_back({.segment = segment, .bytes = bytes});
    blocks.push_back({.segment = day, .bytes = std::move(bytes)});
  }
  file.append(std::move(blocks));
  unwritten_.clear();
}

void UsageRecorder::restart(HistoryFile& file) {
  const std::scoped_lock lock(mutex_);
  file.set_aside();
  first_writer_ = new_writer();
  days_.clear();
  unwritten_.clear();
}

}  // namespace headgate
