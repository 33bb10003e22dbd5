#pragma once

#include <cstdint>
#include <string>

namespace headgate {

struct CountersHealth {
  bool up = true;
  std::string failure;       // why it is not up
  std::string copy_failure;  // why the last scan for the other hosts' quotas failed
  std::uint64_t local_counters = 0;
  std::uint64_t memory_bytes = 0;
  std::uint64_t evictions = 0;
  std::uint64_t backlog = 0;          // subjects and settlements that Redis has yet to hear of
  std::uint64_t backlog_dropped = 0;  // charges that it never will, for want of memory
  std::uint64_t written_back = 0;     // quotas that Redis lacked, and got from this host
  std::string eviction_policy;        // Redis's maxmemory-policy, if that is one that evicts
};

}  // namespace headgate
