#pragma once

#include <string_view>

#include "counters/fallback/fallback_state.hpp"
#include "counters/stored_subject.hpp"

namespace headgate {

// Takes a subject's quotas, as a scan of the remote store found them, into the last known values.
// It keeps what this host has heard or decided later, and evicts nothing.
void copy_quotas_to_host(FallbackState& fallback, std::string_view subject,
                         const StoredSubject& records);

}  // namespace headgate
