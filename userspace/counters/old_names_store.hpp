#pragma once

#include <memory>

#include "counters/memory/retired_quotas.hpp"
#include "model/counter_store.hpp"

namespace headgate {

// Counts each renamed quota under its old name until its fleet switches to the new one. So the
// hosts that have reloaded share a counter with those that have not.
std::unique_ptr<CounterStore> make_old_names_store(std::unique_ptr<CounterStore> store,
                                                   const RetiredQuotas& retired);

}  // namespace headgate
