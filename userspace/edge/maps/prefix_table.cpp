#include "edge/maps/prefix_table.hpp"

#include <bpf/bpf.h>

#include <algorithm>
#include <atomic>
#include <limits>

#include "edge/compile/address_halves.hpp"
#include "edge/compile/bloom_filter.hpp"
#include "edge/compile/compiled_plan.hpp"

namespace headgate {
namespace {

constexpr std::uint64_t kForeverNs = std::numeric_limits<std::uint64_t>::max();

// So that promotions can never leave bans without room.
constexpr std::size_t kMostPromotedPrefixes = HG_MAX_PREFIXES / 2;

hg_prefix key_of(const Prefix& prefix) {
  return {high_half(prefix.base), low_half(prefix.base), static_cast<__u64>(prefix.length)};
}

// 0 if it has passed.
std::uint64_t monotonic_deadline(std::optional<Instant> deadline, const EdgeTime& now) {
  if (!deadline || *deadline > now.wall + std::chrono::years(100)) return kForeverNs;
  if (*deadline <= now.wall) return 0;
  return now.monotonic_ns + std::chrono::nanoseconds(*deadline - now.wall).count();
}

hg_prefix_state encode_prefix_state(const PrefixState& state, const EdgeTime& now) {
  hg_prefix_state encoded{};
  for (const Ban& ban : state.bans) {
    if (ban.scope == BanScope::kRequests) continue;
    __u64& until_ns = ban.scope == BanScope::kEverything ? encoded.banned_until_ns
                                                         : encoded.ports_banned_until_ns;
    until_ns = std::max<__u64>(until_ns, monotonic_deadline(ban.expires_at, now));
  }
  for (const Promotion& promotion : state.promotions) {
    const hg_promotion wanted{name_hash(promotion.tier),
                              monotonic_deadline(promotion.expires_at, now)};
    hg_promotion* place = std::ranges::find(encoded.promotions, wanted.tier, &hg_promotion::tier);
    if (place == std::end(encoded.promotions))
      place = std::ranges::min_element(encoded.promotions, {}, &hg_promotion::until_ns);
    if (wanted.until_ns > place->until_ns) *place = wanted;
  }
  return encoded;
}

bool has_bans(const hg_prefix_state& state) {
  return state.banned_until_ns != 0 || state.ports_banned_until_ns != 0;
}

std::uint64_t end_of(const hg_prefix_state& state) {
  __u64 until_ns = std::max(state.banned_until_ns, state.ports_banned_until_ns);
  for (const hg_promotion& promotion : state.promotions)
    until_ns = std::max(until_ns, promotion.until_ns);
  return until_ns;
}

void publish_length(hg_lengths& in_use, __u8 length) {
  const std::span places(in_use.lengths, in_use.count);
  if (std::ranges::find(places, length) != places.end()) return;
  const auto place = static_cast<__u32>(std::ranges::find(places, HG_NO_LENGTH) - places.begin());
  std::atomic_ref(in_use.lengths[place]).store(length);
  std::atomic_ref(in_use.count).store(std::max(in_use.count, place + 1));
}

void withdraw_length(hg_lengths& in_use, __u8 length) {
  std::ranges::replace(std::span(in_use.lengths, in_use.count), length, __u8{HG_NO_LENGTH});
  while (in_use.count > 0 && in_use.lengths[in_use.count - 1] == HG_NO_LENGTH) --in_use.count;
}

}  // namespace

PrefixTable::PrefixTable(FileDescriptor map) : map_(std::move(map)) {
  for_each_entry<hg_prefix, hg_prefix_state>(fd(), [this](const auto& key, const auto& state) {
    remember({join_halves(key.high, key.low), static_cast<int>(key.length)}, state);
  });
}

void PrefixTable::update(std::span<const PrefixState> states, const EdgeTime& now) {
  std::size_t refused = 0;
  for (const PrefixState& state : states) {
    const hg_prefix_state encoded = encode_prefix_state(state, now);
    if (end_of(encoded) != 0) {
      refused += !put(state.prefix, encoded) && has_bans(encoded);
    } else if (const auto entry = entries_.find(state.prefix); entry != entries_.end()) {
      erase(entry);
    }
  }
  if (refused != 0) {
    throw std::runtime_error("the edge has room for " + std::to_string(HG_MAX_PREFIXES) +
                             " banned or promoted prefixes, and " +
                             std::to_string(HG_MAX_PREFIXES + refused) + " are wanted");
  }
}

void PrefixTable::replace(std::span<const PrefixState> states, const EdgeTime& now) {
  std::vector<Prefix> named;
  named.reserve(states.size());
  for (const PrefixState& state : states) named.push_back(state.prefix);
  std::ranges::sort(named);
  // A narrow ban may be giving way to a wider one, so the new go in before the old go out, if there
  // is room for both.
  const auto forget_others = [&] {
    for (auto entry = entries_.begin(); entry != entries_.end();)
      entry = std::ranges::binary_search(named, entry->first) ? std::next(entry) : erase(entry);
  };
  if (entries_.size() + named.size() > kMostPromotedPrefixes) forget_others();
  update(states, now);
  forget_others();
}

void PrefixTable::forget_expired(std::uint64_t now_ns) {
  if (now_ns >= next_expiry_ns_) {
    next_expiry_ns_ = kForeverNs;
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const std::uint64_t until_ns = entry->second.until_ns;
      if (until_ns > now_ns) next_expiry_ns_ = std::min(next_expiry_ns_, until_ns);
      entry = until_ns > now_ns ? std::next(entry) : erase(entry);
    }
  }
  // A stale bit only costs a lookup, so they are cleared in bulk.
  if (erased_since_rebuild_ > entries_.size() / 4) rebuild_filter();
}

bool PrefixTable::put(const Prefix& prefix, const hg_prefix_state& state) {
  if (!entries_.contains(prefix) && (entries_.size() >= HG_MAX_PREFIXES ||
                                     (!has_bans(state) && without_bans_ >= kMostPromotedPrefixes)))
    return false;
  remember(prefix, state);
  const hg_prefix key = key_of(prefix);
  if (bpf_map_update_elem(fd(), &key, &state, BPF_ANY) != 0)
    throw_errno("tell the edge about " + to_string(prefix));
  return true;
}

void PrefixTable::remember(const Prefix& prefix, const hg_prefix_state& state) {
  const Entry wanted{end_of(state), has_bans(state)};
  const auto [entry, is_new] = entries_.try_emplace(prefix, wanted);
  if (is_new) {
    add_to_bloom_filter(index_->filter, prefix.range());
    count_length(prefix, 1);
  } else {
    without_bans_ -= !std::exchange(entry->second, wanted).bans;
  }
  without_bans_ += !wanted.bans;
  next_expiry_ns_ = std::min(next_expiry_ns_, wanted.until_ns);
}

PrefixTable::Entries::iterator PrefixTable::erase(Entries::iterator entry) {
  const hg_prefix key = key_of(entry->first);
  if (bpf_map_delete_elem(fd(), &key) != 0 && errno != ENOENT)
    throw_errno("make the edge forget " + to_string(entry->first));
  count_length(entry->first, -1);
  without_bans_ -= !entry->second.bans;
  ++erased_since_rebuild_;
  return entries_.erase(entry);
}

void PrefixTable::count_length(const Prefix& prefix, int change) {
  const hg_family family = prefix.base.is_ipv4() ? HG_IPV4 : HG_IPV6;
  std::uint32_t& users = users_of_length_.at(family).at(prefix.length);
  const auto length = static_cast<__u8>(prefix.length);
  if (users == 0) publish_length(index_->lengths[family], length);
  users += change;
  if (users == 0) withdraw_length(index_->lengths[family], length);
}

void PrefixTable::rebuild_filter() {
  const auto fresh = std::make_unique<hg_bloom_filter>();
  for (const auto& [prefix, entry] : entries_) add_to_bloom_filter(*fresh, prefix.range());
  overwrite_bloom_filter(index_->filter, *fresh);
  erased_since_rebuild_ = 0;
}

}  // namespace headgate
