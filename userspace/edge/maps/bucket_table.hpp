#pragma once

#include <cstdint>
#include <span>

#include "edge/compile/compiled_plan.hpp"
#include "edge/maps/bpf_map.hpp"

namespace headgate {

// The map of token buckets: see headgate/buckets.h. Packets may use it during any of these calls.
class BucketTable {
 public:
  // With every bucket full.
  BucketTable(const BucketLayout& layout, std::uint64_t secret);
  // One that an earlier daemon made. Throws if it is not one.
  explicit BucketTable(FileDescriptor map);

  [[nodiscard]] int fd() const { return map_.get(); }
  [[nodiscard]] std::uint64_t secret() const { return header().secret; }
  [[nodiscard]] std::span<std::uint32_t> asns() const;
  [[nodiscard]] BucketLayout layout() const;
  [[nodiscard]] bool has_layout(const BucketLayout& layout) const;

  // Makes each bucket owe at least the packets or bytes that it owes in `older`, which has the same
  // secret, up to its own burst.
  void carry_from(const BucketTable& older, std::uint64_t now_ticks);

  [[nodiscard]] std::uint64_t slots() const { return sources().size() * kSlotsPerPage; }
  // An estimate.
  [[nodiscard]] std::uint64_t slots_in_use(std::uint64_t now_ticks) const;

 private:
  class Conversion;
  static constexpr std::uint64_t kSlotsPerPage = sizeof(hg_page) / sizeof(hg_slot);

  [[nodiscard]] const hg_bucket_map_header& header() const {
    return *memory_.as<hg_bucket_map_header>();
  }
  [[nodiscard]] std::span<hg_page> sources() const;

  void carry_cells(const BucketTable& older, const Conversion& conversion);
  void put_source(std::uint64_t key, std::uint64_t full_at_ticks, std::uint64_t now_ticks);

  FileDescriptor map_;
  Mapping memory_;
};

}  // namespace headgate
