#include "history/catalog.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/number.hpp"

namespace headgate {

CatalogEntry CatalogEntry::of(const Block& block) {
  return {Type::kBlock, block.segment, block.first, block.last, std::ssize(block.bytes)};
}

std::string CatalogEntry::name() const {
  return fmt::format("{}:{}:{}:{}:{}:{}:{}", static_cast<char>(type),
                     static_cast<int>(segment.kind), segment.start.time_since_epoch().count(),
                     segment.writer, first, last, bytes);
}

std::optional<CatalogEntry> CatalogEntry::parse(std::string_view name) {
  constexpr std::int64_t kMaxHour = 10'000'000;
  constexpr std::int64_t kMaxCount = std::int64_t{1} << 32;
  if (name.empty() || std::string_view("bew").find(name.front()) == std::string_view::npos)
    return std::nullopt;
  std::array<std::int64_t, 6> numbers{};
  std::string_view rest = name;
  for (std::int64_t& number : numbers) {
    rest.remove_prefix(rest.find(':') + 1);
    number = parse_number<std::int64_t>(rest.substr(0, rest.find(':'))).value_or(-1);
    if (number < 0) return std::nullopt;
  }
  const auto [kind, hour, writer, first, last, bytes] = numbers;
  if (kind >= std::int64_t{kSegmentKinds} || hour > kMaxHour || last == 0 || last > kMaxCount ||
      bytes > kMaxCount || (first != 1 && first != last))
    return std::nullopt;
  const CatalogEntry entry{static_cast<Type>(name.front()),
                           {static_cast<SegmentKind>(kind), Hour(std::chrono::hours(hour)), writer},
                           first,
                           last,
                           bytes};
  return entry.name() == name ? std::optional(entry) : std::nullopt;
}

std::int64_t CatalogEntry::size_in_redis() const {
  constexpr std::int64_t kMemberBytes = 160;
  constexpr std::int64_t kKeyBytes = 200;
  // Redis's allocator rounds up by as much as a quarter.
  return kMemberBytes + (type == Type::kBlock ? kKeyBytes + bytes + bytes / 4 : 0);
}

bool CatalogEntry::replaces(const CatalogEntry& earlier) const {
  if (earlier.first < first || earlier.last > last) return false;
  return type == Type::kBlock || (type == Type::kWanted) == (earlier.type == Type::kWanted);
}

std::vector<CatalogEntry> Catalog::add(const CatalogEntry& entry) {
  std::vector<CatalogEntry>& entries = segments_[entry.segment];
  std::vector<CatalogEntry> replaced;
  std::erase_if(entries, [&](const CatalogEntry& earlier) {
    if (!entry.replaces(earlier)) return false;
    replaced.push_back(earlier);
    bytes_ -= earlier.size_in_redis();
    return true;
  });
  entries.push_back(entry);
  bytes_ += entry.size_in_redis();
  return replaced;
}

void Catalog::mark_lost(const CatalogEntry& block) {
  for (CatalogEntry& entry : segments_.at(block.segment)) entry.lost |= entry.score == block.score;
}

std::span<const CatalogEntry> Catalog::entries_of(const SegmentId& segment) const {
  const auto found = segments_.find(segment);
  return found == segments_.end() ? std::span<const CatalogEntry>() : found->second;
}

std::int64_t Catalog::version_of(const SegmentId& segment) const {
  std::int64_t version = 0;
  for (const CatalogEntry& entry : entries_of(segment)) {
    if (entry.type != CatalogEntry::Type::kWanted) version = std::max(version, entry.last);
  }
  return version;
}

std::vector<CatalogEntry> Catalog::blocks_after(const SegmentId& segment,
                                                std::int64_t version) const {
  std::vector<CatalogEntry> blocks;
  for (;;) {
    const CatalogEntry* next = nullptr;
    for (const CatalogEntry& entry : entries_of(segment)) {
      if (entry.type == CatalogEntry::Type::kBlock && !entry.lost && entry.first <= version + 1 &&
          entry.last > (next == nullptr ? version : next->last))
        next = &entry;
    }
    if (next == nullptr) return blocks;
    blocks.push_back(*next);
    version = next->last;
  }
}

}  // namespace headgate
