#include "history/usage_rows.hpp"

#include <zlib.h>

#include <algorithm>
#include <limits>
#include <new>

#include "base/sized_text.hpp"

namespace headgate {
namespace {

// Zigzag encoding, so that a small refund is as short as a small charge.
void append_signed(std::string& out, std::int64_t number) {
  append_varint(out, (static_cast<std::uint64_t>(number) << 1) ^ (number < 0 ? ~0ULL : 0));
}

bool take_signed(std::string_view& bytes, std::int64_t& number) {
  const auto zigzag = take_varint(bytes);
  if (zigzag) number = static_cast<std::int64_t>((*zigzag >> 1) ^ (0 - (*zigzag & 1)));
  return zigzag.has_value();
}

void append_named(std::string& out, const NamedAmounts& amounts) {
  append_varint(out, amounts.size());
  for (const auto& [name, amount] : amounts) {
    append_sized(out, name);
    append_signed(out, amount);
  }
}

bool take_named(std::string_view& bytes, NamedAmounts& amounts) {
  const auto count = take_varint(bytes);
  if (!count || *count > bytes.size()) return false;
  amounts.resize(*count);
  for (auto& [name, amount] : amounts) {
    const auto text = take_sized(bytes);
    if (!text || !take_signed(bytes, amount)) return false;
    name = *text;
  }
  return true;
}

}  // namespace

void add_amount(std::int64_t& sum, std::int64_t amount) {
  constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
  if (__builtin_add_overflow(sum, amount, &sum)) sum = amount < 0 ? -kMost : kMost;
}

void add_amount(NamedAmounts& sums, std::string_view name, std::int64_t amount) {
  for (auto& [known, sum] : sums) {
    if (known == name) return add_amount(sum, amount);
  }
  sums.emplace_back(name, amount);
}

void UsageAmounts::add(const UsageAmounts& other, int sign) {
  add_amount(allowed, sign * other.allowed);
  add_amount(refused, sign * other.refused);
  add_amount(cost, sign * other.cost);
  for (const auto& [name, amount] : other.units) add_amount(units, name, sign * amount);
  for (const auto& [name, amount] : other.refused_by) add_amount(refused_by, name, sign * amount);
}

bool UsageAmounts::is_zero() const {
  return allowed == 0 && refused == 0 && cost == 0 &&
         std::ranges::all_of(units, [](const auto& unit) { return unit.second == 0; });
}

UsageAmounts& UsageTable::operator[](std::string_view owner) {
  const auto found = rows_.find(owner);
  return found != rows_.end() ? found->second : rows_[std::string(owner)];
}

void append_row(std::string& rows, std::string_view owner, const UsageAmounts& amounts) {
  append_sized(rows, owner);
  for (const std::int64_t amount : {amounts.allowed, amounts.refused, amounts.cost})
    append_signed(rows, amount);
  append_named(rows, amounts.units);
  append_named(rows, amounts.refused_by);
}

bool visit_rows(std::string_view rows, const RowVisitor& visit) {
  UsageAmounts amounts;
  while (!rows.empty()) {
    const auto owner = take_sized(rows);
    if (!owner || !take_signed(rows, amounts.allowed) || !take_signed(rows, amounts.refused) ||
        !take_signed(rows, amounts.cost) || !take_named(rows, amounts.units) ||
        !take_named(rows, amounts.refused_by))
      return false;
    visit(*owner, amounts);
  }
  return true;
}

bool visit_block(std::string_view block, const RowVisitor& visit) {
  constexpr std::uint64_t kMaxDeflateRatio = 1032;
  const auto size = take_varint(block);
  if (!size || *size > block.size() * kMaxDeflateRatio) return false;
  std::string rows(*size, '\0');
  uLongf unpacked = rows.size();
  return uncompress(reinterpret_cast<Bytef*>(rows.data()), &unpacked,
                    reinterpret_cast<const Bytef*>(block.data()), block.size()) == Z_OK &&
         unpacked == rows.size() && visit_rows(rows, visit);
}

std::string pack_block(const UsageTable& table) {
  std::string rows;
  for (const auto& [owner, amounts] : table) append_row(rows, owner, amounts);
  std::string block;
  append_varint(block, rows.size());
  const std::size_t start = block.size();
  uLongf packed = compressBound(rows.size());
  block.resize(start + packed);
  if (compress2(reinterpret_cast<Bytef*>(&block[start]), &packed,
                reinterpret_cast<const Bytef*>(rows.data()), rows.size(), Z_BEST_SPEED) != Z_OK)
    throw std::bad_alloc();
  block.resize(start + packed);
  return block;
}

}  // namespace headgate
