#include "edge/maps/bucket_table.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

#include "headgate/state.h"

namespace headgate {
namespace {

__u64 load_shared(__u64& word) { return std::atomic_ref(word).load(std::memory_order_relaxed); }

void raise_to(__u64& word, __u64 value) {
  const std::atomic_ref shared(word);
  for (__u64 seen = shared.load(); seen < value && !shared.compare_exchange_weak(seen, value);) {
  }
}

long double ticks_per_unit(const hg_bucket_rate& rate) {
  return static_cast<long double>(rate.unit_ticks) + rate.unit_fraction * 0x1p-32L;
}

}  // namespace

// From the timestamps of one limit to those of its successor.
class BucketTable::Conversion {
 public:
  Conversion(const hg_bucket_rate& from, const hg_bucket_rate& to, std::uint64_t number,
             __u64 now_ticks)
      : from(from), to(to), number(number), now_ticks_(now_ticks) {}

  // 0 for a full bucket.
  __u64 operator()(__u64 full_at_ticks) const {
    if (full_at_ticks <= now_ticks_) return 0;
    const auto owed_ticks = static_cast<long double>(full_at_ticks - now_ticks_);
    const long double converted = owed_ticks * (ticks_per_unit(to) / ticks_per_unit(from));
    return now_ticks_ + static_cast<__u64>(std::min<long double>(converted, to.burst_ticks));
  }

  hg_bucket_rate from;
  hg_bucket_rate to;
  std::uint64_t number;  // of the successor

 private:
  __u64 now_ticks_;
};

BucketTable::BucketTable(const BucketLayout& layout, std::uint64_t secret) {
  const std::uint32_t pages = layout.header.first_source_page + layout.header.source_pages;
  map_ = create_map("hg_buckets", {.entries = pages});
  memory_ = Mapping(fd(), pages * sizeof(hg_page));
  *memory_.as<hg_bucket_map_header>() = layout.header;
  memory_.as<hg_bucket_map_header>()->secret = secret;
  std::ranges::copy(layout.asns, asns().begin());
}

BucketTable::BucketTable(FileDescriptor map) : map_(std::move(map)) {
  const bpf_map_info info = describe_map(fd());
  const std::size_t bytes = std::size_t{info.value_size} * info.max_entries;
  if (info.value_size == sizeof(hg_page) && bytes > sizeof(hg_bucket_map_header)) {
    memory_ = Mapping(fd(), bytes);
    if (header().version <= HG_STATE_VERSION &&
        header().first_source_page + header().source_pages == info.max_entries)
      return;
  }
  throw std::runtime_error(
      "the buckets left by an earlier daemon are not in a format that this release knows\n"
      "hint: run \"headgate detach\" to discard them");
}

std::span<std::uint32_t> BucketTable::asns() const {
  return {memory_.as<std::uint32_t>() + sizeof(hg_bucket_map_header) / sizeof(std::uint32_t),
          header().asn_count};
}

std::span<hg_page> BucketTable::sources() const {
  return {memory_.as<hg_page>() + header().first_source_page, header().source_pages};
}

BucketLayout BucketTable::layout() const { return {header(), {asns().begin(), asns().end()}}; }

bool BucketTable::has_layout(const BucketLayout& layout) const {
  hg_bucket_map_header wanted = layout.header;
  wanted.secret = secret();
  return std::memcmp(&wanted, &header(), sizeof(wanted)) == 0 &&
         std::ranges::equal(asns(), layout.asns);
}

void BucketTable::carry_from(const BucketTable& older, std::uint64_t now_ticks) {
  std::vector<std::optional<Conversion>> conversions(HG_KEY_LIMIT_MASK + 1);
  for (std::size_t i = 0; i < HG_MAX_LIMITS; ++i) {
    const hg_bucket_rate& from = older.header().rates[i];
    if (from.identity == 0) continue;
    const hg_bucket_rate* to =
        std::ranges::find(header().rates, from.identity, &hg_bucket_rate::identity);
    if (to == std::end(header().rates)) continue;
    conversions[i].emplace(from, *to, to - header().rates, now_ticks);
    if (from.first_cell != 0) carry_cells(older, *conversions[i]);
  }

  for (hg_page& page : older.sources()) {
    for (hg_set& set : page.sets) {
      for (const volatile hg_slot& slot : set.slots) {
        const __u64 full_at_ticks = slot.full_at_ticks;
        if (full_at_ticks <= now_ticks) continue;
        const __u64 key = slot.key;
        if (const auto& convert = conversions[key & HG_KEY_LIMIT_MASK])
          put_source((key & ~HG_KEY_LIMIT_MASK) | convert->number, (*convert)(full_at_ticks),
                     now_ticks);
      }
    }
  }
}

void BucketTable::carry_cells(const BucketTable& older, const Conversion& conversion) {
  __u64* from = older.memory_.as<__u64>() + conversion.from.first_cell;
  __u64* to = memory_.as<__u64>() + conversion.to.first_cell;
  const __u8 per = header().per[conversion.number];
  if (per != HG_PER_ASN) {
    for (std::size_t i = 0; i < (per == HG_PER_COUNTRY ? kCountryCodes : 1); ++i)
      raise_to(to[i], conversion(load_shared(from[i])));
    return;
  }
  const auto older_asns = older.asns();
  const auto own_asns = asns();
  for (std::size_t i = 0; i < older_asns.size(); ++i) {
    const __u64 full_at_ticks = conversion(load_shared(from[i]));
    if (full_at_ticks == 0) continue;
    const auto place = std::ranges::lower_bound(own_asns, older_asns[i]);
    if (place != own_asns.end() && *place == older_asns[i])
      raise_to(to[place - own_asns.begin()], full_at_ticks);
  }
}

// Places a bucket as the program would, except that a smaller debt never pushes out a larger one.
void BucketTable::put_source(std::uint64_t key, std::uint64_t full_at_ticks,
                             std::uint64_t now_ticks) {
  const auto share_of = [&](__u64 owner, __u64 until_ticks) {
    if (until_ticks <= now_ticks) return 0.0;
    const hg_bucket_rate& rate = header().rates[(owner & HG_KEY_LIMIT_MASK) % HG_MAX_LIMITS];
    return static_cast<double>(until_ticks - now_ticks) / static_cast<double>(rate.burst_ticks);
  };
  hg_page& page = sources()[hg_key_page(key, header().source_pages)];
  hg_slot* victim = nullptr;
  std::pair least{share_of(key, full_at_ticks), 0};  // and minus the free slots beside it
  for (hg_set* set : {&page.sets[hg_first_set(key)], &page.sets[hg_second_set(key)]}) {
    int free = 0;
    for (hg_slot& slot : set->slots) free += load_shared(slot.full_at_ticks) <= now_ticks;
    for (hg_slot& slot : set->slots) {
      const __u64 owner = load_shared(slot.key);
      if (owner == key) {
        raise_to(slot.full_at_ticks, full_at_ticks);
        return;
      }
      const std::pair rank{share_of(owner, load_shared(slot.full_at_ticks)), -free};
      if (rank < least) {
        least = rank;
        victim = &slot;
      }
    }
  }
  if (victim == nullptr) return;
  __u64 seen = load_shared(victim->key);
  if (std::atomic_ref(victim->key).compare_exchange_strong(seen, key))
    std::atomic_ref(victim->full_at_ticks).store(full_at_ticks);
}

std::uint64_t BucketTable::slots_in_use(std::uint64_t now_ticks) const {
  // The hash spreads sources evenly, so any pages are a fair sample.
  const auto sample = sources().first(std::min<std::size_t>(sources().size(), 64));
  std::uint64_t in_use = 0;
  for (hg_page& page : sample)
    for (hg_set& set : page.sets)
      for (hg_slot& slot : set.slots) in_use += load_shared(slot.full_at_ticks) > now_ticks;
  return in_use * sources().size() / sample.size();
}

}  // namespace headgate
