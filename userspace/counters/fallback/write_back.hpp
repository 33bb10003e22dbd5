#pragma once

#include <cstddef>
#include <cstdint>

#include "counters/fallback/fallback_state.hpp"
#include "counters/fallback/remote_counters.hpp"

namespace headgate {

// Goes round the known quotas, so that Redis gets back those it has lost also while nobody asks for
// them, and this host learns what the others have charged. It goes slowly, and at full speed after
// an outage or once something was missing.
class WriteBack {
 public:
  WriteBack(RemoteCounters& remote, FallbackState& shared);

  // Called ten times a second.
  void tick();

 private:
  void verify_next(std::size_t at_most);
  void note_verified(RemoteOutcome outcome);

  RemoteCounters& remote_;
  FallbackState& shared_;
  KnownQuotas::Cursor cursor_;
  std::size_t unanswered_ = 0;
  bool all_answered_ = true;
  Deadline next_slow_round_at_;

  bool wants_fast_round_ = true;
  std::size_t fast_left_ = 0;  // subjects
  Deadline fast_round_began_at_;
  Deadline next_fast_round_at_;
  std::uint64_t written_back_seen_ = 0;
};

}  // namespace headgate
