// What the history reads from Redis and the disk.
#include "fuzz/targets.hpp"
#include "history/catalog.hpp"
#include "history/usage_rows.hpp"
#include "model/usage_event.hpp"

namespace headgate::fuzz {
namespace {

bool check_history_block(std::string_view bytes) {
  const auto entry = CatalogEntry::parse(bytes);
  require(!entry || (entry->name() == bytes && entry->first <= entry->last),
          "an entry has one name");
  UsageTable table;
  const auto add = [&table](std::string_view packed, const UsageAmounts& amounts) {
    UsageOwner::unpack(packed);
    table[packed].add(amounts);
  };
  const bool is_read = visit_block(bytes, add) || visit_rows(bytes, add);
  std::size_t rows = 0;
  const auto count = [&rows](std::string_view, const UsageAmounts&) { ++rows; };
  require(visit_block(pack_block(table), count) && rows == table.size(), "a block round-trips");
  return entry || is_read;
}

}  // namespace

Target history_blocks() {
  std::string owner;
  UsageOwner{"key:k1", "", "tenant:acme", "pro"}.pack(owner);
  UsageTable table;
  table[owner] = {5, 1, -3, {{"tokens", 1200}}, {{"quota", 1}}};
  std::string rows;
  append_row(rows, owner, table[owner]);
  return {"history_blocks",
          check_history_block,
          {rows, pack_block(table), "b:3:499608:77:1:9:120", "w:0:499608:77:4:4:0"},
          {":", "-", "\xff\xff\xff\xff\xff\xff\xff\xff\xff\1", "\x80"}};
}

}  // namespace headgate::fuzz
