#pragma once

#include "counters/memcached/shared_state.hpp"
#include "counters/stored_subject.hpp"

namespace headgate::memcached {

// Gives the quotas and histories of the subjects in the servers' indexes, and mends those. It
// waits, on connections of its own, and returns whether it got to the end. Throws
// std::runtime_error if a server is down.
bool scan_subjects(SharedState& shared, const SubjectScan& scan);

}  // namespace headgate::memcached
