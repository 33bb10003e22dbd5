#include "edge/compile/range_table.hpp"

#include <algorithm>
#include <bit>

#include "edge/compile/address_halves.hpp"

namespace headgate {
namespace {

// A range's first address, aligned to the left so that both families have the same leading bits.
Uint128 start_of(const hg_step& range) { return Uint128{range.first} << 96; }
Uint128 start_of(const hg_range& range) {
  return join_halves(range.first_high, range.first_low).bits;
}

template <typename Entry>
void push_range(std::vector<Entry>& ranges, const Entry& range) {
  if (start_of(ranges.back()) == start_of(range)) ranges.pop_back();
  if (ranges.empty() || ranges.back().value != range.value) ranges.push_back(range);
}

template <typename Entry>
std::uint32_t write_run(TableImage& image, std::span<const Entry> ranges) {
  const std::uint64_t count = ranges.size();
  const std::uint32_t offset = image.append_bytes(std::as_bytes(std::span(&count, 1)));
  image.append_bytes(std::as_bytes(ranges));
  return HG_LEAF_RUN | offset;
}

// Divides the addresses that share their first `known_bits` by the `key_bits` after those. Calls
// visit(key, ranges) with the ranges that a key's addresses meet, for every key that differs from
// the one before. The first of `ranges` covers the first of those addresses.
template <typename Entry, typename Visit>
void divide(std::span<const Entry> ranges, int known_bits, int key_bits, Visit visit) {
  const auto start = [&](std::size_t i) { return i == 0 ? 0 : start_of(ranges[i]) << known_bits; };
  const auto key_of = [&](std::size_t i) {
    return i < ranges.size() ? static_cast<std::uint64_t>(start(i) >> (128 - key_bits))
                             : std::uint64_t{1} << key_bits;
  };
  for (std::size_t first = 0, end = 0; first < ranges.size(); first = end) {
    const std::uint64_t key = key_of(first);
    while (key_of(end) == key) ++end;
    // Unless a range starts with the key, the one before reaches into it.
    if (start(first) << key_bits != 0) --first;
    visit(key, ranges.subspan(first, end - first));
    if (end - first > 1 && key_of(end) != key + 1) visit(key + 1, ranges.subspan(end - 1, 1));
  }
}

template <typename Entry>
std::uint32_t write_cell(TableImage& image, std::span<const Entry> ranges, int cell_bits) {
  const auto leaf_of = [&](std::span<const Entry> part) {
    return part.size() == 1 ? static_cast<std::uint32_t>(part[0].value) : write_run(image, part);
  };
  if (ranges.size() == 1) return leaf_of(ranges);

  // Only IPv6 ranges can start inside a step. Where most do, steps would only double the size.
  const std::size_t too_fine = std::ranges::count_if(ranges.subspan(1), [&](const Entry& range) {
    return start_of(range) << (cell_bits + 32) != 0;
  });
  std::vector<hg_step> steps;
  if (too_fine > ranges.size() / 2) {
    steps.push_back({0, leaf_of(ranges)});
  } else {
    divide(ranges, cell_bits, 32, [&](std::uint64_t key, std::span<const Entry> part) {
      steps.push_back({static_cast<__u32>(key), leaf_of(part)});
    });
  }
  return write_run<hg_step>(image, steps);
}

// Routes end on /24s, so finer cells would not divide them further. Small tables get coarser cells
// and stay in the cache; with the coarsest, steps are still /48s.
int cell_bits_for(std::size_t ranges) {
  return std::clamp(static_cast<int>(std::bit_width(ranges)) + 8, 16, 24);
}

template <typename Entry>
hg_range_table write_family(TableImage& image, const std::vector<Entry>& ranges) {
  if (ranges.size() == 1) return {.only = static_cast<std::uint32_t>(ranges.front().value)};
  const int cell_bits = cell_bits_for(ranges.size());
  std::vector<hg_node> nodes((std::size_t{1} << cell_bits) / HG_CELLS_PER_NODE);
  std::vector<std::uint32_t> leaves;
  divide(std::span(ranges), 0, cell_bits, [&](std::uint64_t cell, std::span<const Entry> part) {
    nodes[cell / HG_CELLS_PER_NODE].starts |= 1U << cell % HG_CELLS_PER_NODE;
    leaves.push_back(write_cell(image, part, cell_bits));
  });

  constexpr std::uint32_t kLeafBytes = sizeof(std::uint32_t);
  std::uint32_t leaf_before = image.append(leaves) - kLeafBytes;
  for (hg_node& node : nodes) {
    node.leaf_before = leaf_before;
    leaf_before += kLeafBytes * std::popcount(node.starts);
  }
  return {.nodes = image.append(nodes), .cell_shift = static_cast<std::uint32_t>(32 - cell_bits)};
}

}  // namespace

void RangeTableBuilder::add(Address first, std::uint32_t value) {
  if (first <= kAllIpv4.last) push_range(ipv4_, {first.is_ipv4() ? first.ipv4() : 0, value});
  // What starts among the IPv4 addresses matters to IPv6 only where they end.
  const Address ipv6_first = first.is_ipv4() ? Address{kAllIpv4.last.bits + 1} : first;
  push_range(ipv6_, {high_half(ipv6_first), low_half(ipv6_first), value});
}

void RangeTableBuilder::write(TableImage& image,
                              std::span<hg_range_table, HG_FAMILIES> tables) const {
  tables[HG_IPV4] = write_family(image, ipv4_);
  tables[HG_IPV6] = write_family(image, ipv6_);
}

}  // namespace headgate
