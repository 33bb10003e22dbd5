#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "counters/memcached/shared_state.hpp"
#include "counters/quota_backup.hpp"

// These wait, on connections of their own, and throw std::runtime_error if a server is down.
namespace headgate::memcached {

void back_up_quotas(SharedState& shared, QuotaBackupWriter& writer);
void restore_quotas(SharedState& shared, std::string_view bytes,
                    std::optional<Instant> unless_reset_since);
// Replaces the fleet's CounterNames, which are empty at first, with what `update` makes of them.
void update_counter_names(SharedState& shared,
                          const std::function<std::string(std::string_view)>& update);

}  // namespace headgate::memcached
