#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "edge/compile/table_image.hpp"
#include "headgate/config.h"
#include "net/address.hpp"

namespace headgate {

// Builds the range tables of both families: see headgate/config.h.
class RangeTableBuilder {
 public:
  // `value` holds from `first` to the next call's. Calls ascend; before the first the value is 0.
  void add(Address first, std::uint32_t value);

  [[nodiscard]] std::size_t ranges() const { return ipv4_.size() + ipv6_.size(); }
  void write(TableImage& image, std::span<hg_range_table, HG_FAMILIES> tables) const;

 private:
  std::vector<hg_step> ipv4_{hg_step{}};
  std::vector<hg_range> ipv6_{hg_range{}};
};

}  // namespace headgate
