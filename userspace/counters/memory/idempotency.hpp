#pragma once

#include "counters/memory/sharded_table.hpp"
#include "model/counter_store.hpp"

// Idempotency keys as entries of the table. The lock is that of the request.
namespace headgate {

[[nodiscard]] bool is_free_repeat(const ShardedTable::Lock& lock, const ChargeRequest& request);
// Gives a repeat the ticket and the receipts of the first request.
void copy_ticket_of_first(const ShardedTable::Lock& lock, ChargeResult& repeat);
// Does nothing unless the request has a key and was admitted.
void note_idempotency_key(const ShardedTable::Lock& lock, const ChargeRequest& request,
                          const ChargeResult& result);

}  // namespace headgate
