#pragma once

#include "counters/memcached/shared_state.hpp"
#include "counters/stored_subject.hpp"

namespace headgate::memcached {

// Waits, on connections of its own, and writes nothing. It gives only quotas and histories. Returns
// whether it got to the end. Throws std::runtime_error if a server is down or refuses.
bool scan_subjects(SharedState& shared, const SubjectScan& scan);

}  // namespace headgate::memcached
