#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/file_descriptor.hpp"
#include "edge/edge.hpp"
#include "edge/maps/bpf_map.hpp"
#include "headgate/state.h"

namespace headgate {

// As in the `reason` label of the metrics. Also names the hg_per that is added to HG_OVER_LIMIT.
std::string_view reason_name(unsigned reason);

using RowOwners = std::array<__u64, HG_COUNTER_ROWS>;

// The per-CPU counters, and which rule has which row of them.
class VerdictCounters {
 public:
  VerdictCounters(FileDescriptor map, FileDescriptor row_owners);

  [[nodiscard]] int fd() const { return map_.get(); }
  [[nodiscard]] int row_owners_fd() const { return row_owners_.fd(); }

  // A row for each rule: the one that its name has, or else a free one, zeroed.
  [[nodiscard]] std::vector<std::uint16_t> choose_rows(const std::vector<EdgeRule>& rules) const;
  // Frees all the others.
  void keep_rows(const std::vector<EdgeRule>& rules, const std::vector<std::uint16_t>& rows);

  // Every count that these rules can have, also while it is zero.
  [[nodiscard]] EdgeStats read(const std::vector<EdgeRule>& rules) const;

 private:
  [[nodiscard]] std::uint32_t row_of(std::uint64_t owner) const;
  [[nodiscard]] hg_counter_row sum_of_cpus(std::uint32_t row) const;

  FileDescriptor map_;
  SharedValue<RowOwners> row_owners_;
};

}  // namespace headgate
