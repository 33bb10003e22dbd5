#include "accounts/staged_records.hpp"

#include <utility>
#include <vector>

namespace headgate {

void stage_records(StateDatabase& database, std::span<const Record> records) {
  constexpr std::size_t kBlockBytes = 256 << 10;
  database.stage_blocks([&] {
    RecordBatch block;
    for (; !records.empty() && block.bytes().size() < kBlockBytes; records = records.subspan(1))
      block.add(records.front());
    return block.bytes();
  });
}

void merge_staged_records(StateDatabase& database) {
  while (auto block = database.staged_block_after(0)) {
    const RecordBatch batch(std::move(block->bytes));
    std::vector<Record> records;
    batch.unpack(0, records);
    database.write_records(records, StateDatabase::Write::kIfNewer);
    database.drop_staged_block(block->number);
    StateDatabase::let_others_in();
  }
}

void read_staged_records(StateDatabase& database, RecordBatch& into) {
  for (auto block = database.staged_block_after(0); block;
       block = database.staged_block_after(block->number))
    visit_packed_records(block->bytes, [&](const Record& record) { into.add(record); });
}

}  // namespace headgate
