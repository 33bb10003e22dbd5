#pragma once

#include <vector>

#include "net/address.hpp"

namespace headgate {

class AddressSet {
 public:
  AddressSet() = default;
  // In any order, overlapping or not. Each stands for what for_each_part() says.
  explicit AddressSet(std::vector<Range> ranges);

  // All three take NAT64 addresses for the IPv4 addresses that they stand for.
  [[nodiscard]] bool contains(Address address) const;
  [[nodiscard]] bool overlaps(const Range& range) const;
  [[nodiscard]] bool covers(const Range& range) const;
  [[nodiscard]] bool empty() const { return ranges_.empty(); }
  // Ascending; each is of one family, and no two of a family touch.
  [[nodiscard]] const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

}  // namespace headgate
