#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "history/segment.hpp"

namespace headgate {

// One member of the sorted set in Redis through which hosts exchange blocks.
struct CatalogEntry {
  enum class Type : char {
    kBlock = 'b',    // Redis has these versions
    kEvicted = 'e',  // they exist, but Redis has no room for them
    kWanted = 'w',   // a host lacks this version, and cannot get it from Redis
  };
  Type type = Type::kBlock;
  SegmentId segment;
  std::int64_t first = 0;
  std::int64_t last = 0;
  std::int64_t bytes = 0;
  std::int64_t score = 0;  // when it was added, on Redis's clock
  bool lost = false;       // its bytes turned out to be gone

  static CatalogEntry of(const Block& block);
  static std::optional<CatalogEntry> parse(std::string_view name);
  [[nodiscard]] std::string name() const;
  // With what Redis spends on a key and a member.
  [[nodiscard]] std::int64_t size_in_redis() const;
  // Of two entries of a segment, whether this later one makes the other useless.
  [[nodiscard]] bool replaces(const CatalogEntry& earlier) const;
};

// A host's copy of that set. Removals are not announced: they follow from the additions.
class Catalog {
 public:
  // Returns the entries that it replaces.
  std::vector<CatalogEntry> add(const CatalogEntry& entry);
  void mark_lost(const CatalogEntry& block);

  [[nodiscard]] const auto& segments() const { return segments_; }
  [[nodiscard]] std::span<const CatalogEntry> entries_of(const SegmentId& segment) const;
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }

  // The highest that any host is known to have.
  [[nodiscard]] std::int64_t version_of(const SegmentId& segment) const;
  // The blocks that take a holder of `version` as far as Redis can, in order.
  [[nodiscard]] std::vector<CatalogEntry> blocks_after(const SegmentId& segment,
                                                       std::int64_t version) const;

 private:
  std::map<SegmentId, std::vector<CatalogEntry>> segments_;
  std::int64_t bytes_ = 0;
};

}  // namespace headgate
