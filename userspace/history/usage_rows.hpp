#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <boost/unordered/unordered_flat_map.hpp>

// The rows of the history, in memory and as they are stored.
namespace headgate {

using NamedAmounts = std::vector<std::pair<std::string, std::int64_t>>;

// Sums stop at the ends of the range.
void add_amount(std::int64_t& sum, std::int64_t amount);
void add_amount(NamedAmounts& sums, std::string_view name, std::int64_t amount);

struct UsageAmounts {
  std::int64_t allowed = 0;
  std::int64_t refused = 0;
  std::int64_t cost = 0;
  NamedAmounts units;
  NamedAmounts refused_by;  // several limits may refuse one request

  // `sign` is 1 or -1.
  void add(const UsageAmounts& other, int sign = 1);
  [[nodiscard]] bool is_zero() const;
};

// Amounts by packed UsageOwner.
class UsageTable {
 public:
  UsageAmounts& operator[](std::string_view owner);
  [[nodiscard]] bool contains(std::string_view owner) const { return rows_.contains(owner); }
  [[nodiscard]] std::size_t size() const { return rows_.size(); }
  [[nodiscard]] auto begin() const { return rows_.begin(); }
  [[nodiscard]] auto end() const { return rows_.end(); }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  boost::unordered_flat_map<std::string, UsageAmounts, Hash, std::equal_to<>> rows_;
};

using RowVisitor = std::function<void(std::string_view owner, const UsageAmounts& amounts)>;

void append_row(std::string& rows, std::string_view owner, const UsageAmounts& amounts);
// These take any bytes, and return false where they stop making sense.
bool visit_rows(std::string_view rows, const RowVisitor& visit);
bool visit_block(std::string_view block, const RowVisitor& visit);

// A block is compressed rows, with a checksum.
std::string pack_block(const UsageTable& table);

}  // namespace headgate
