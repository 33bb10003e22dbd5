#pragma once

#include <span>

#include "accounts/record_batch.hpp"
#include "transport/sqlite/state_database.hpp"

// A large change on a host that has the only copy. One transaction would keep bans and quotas from
// the disk for seconds, so it is stored whole as packed blocks, and then merged in small steps.
namespace headgate {

// The records have their versions. All or nothing.
void stage_records(StateDatabase& database, std::span<const Record> records);
// Each yields to a later change of its record, so this may be interrupted and repeated.
void merge_staged_records(StateDatabase& database);
// Adds those that have not been merged yet.
void read_staged_records(StateDatabase& database, RecordBatch& into);

}  // namespace headgate
