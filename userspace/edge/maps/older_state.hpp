#pragma once

#include <optional>

#include "edge/maps/bpf_map.hpp"
#include "edge/maps/pin_folder.hpp"
#include "headgate/state.h"

namespace headgate {

// What an older release's programs go on using until this release's take over.
struct OlderState {
  std::optional<SharedValue<hg_control>> control;
  FileDescriptor buckets;
};

// If the folder holds the state of an older release, pins copies of its bans and counters in
// today's layout. The older state itself is left as it is.
OlderState migrate_older_state(const PinFolder& pins);

}  // namespace headgate
