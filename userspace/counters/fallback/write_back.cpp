#include "counters/fallback/write_back.hpp"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace headgate {
namespace {

constexpr std::size_t kSubjectsPerTick = 64;
constexpr std::size_t kSubjectsPerFastStep = 128;
constexpr auto kShortestSlowRound = std::chrono::milliseconds(500);
// A Redis that keeps evicting would otherwise be written to without a pause.
constexpr int kRestPerFastRound = 4;

}  // namespace

WriteBack::WriteBack(RemoteCounters& remote, FallbackState& shared)
    : remote_(remote), shared_(shared) {}

void WriteBack::tick() {
  if (unanswered_ > 0) return;
  const Deadline now = std::chrono::steady_clock::now();
  const std::uint64_t written_back = shared_.written_back;
  if (std::exchange(written_back_seen_, written_back) != written_back) wants_fast_round_ = true;
  if (fast_left_ == 0 && wants_fast_round_ && now >= next_fast_round_at_) {
    wants_fast_round_ = false;
    fast_left_ = shared_.known.size();
    fast_round_began_at_ = now;
  }
  if (fast_left_ > 0) {
    verify_next(std::min(fast_left_, kSubjectsPerFastStep));
  } else if (now >= next_slow_round_at_) {
    verify_next(kSubjectsPerTick);
  }
}

void WriteBack::verify_next(std::size_t at_most) {
  const auto subjects =
      std::make_shared<std::vector<std::string>>(shared_.known.next_subjects(cursor_, at_most));
  if (subjects->size() < at_most)
    next_slow_round_at_ = std::chrono::steady_clock::now() + kShortestSlowRound;
  if (subjects->empty() && fast_left_ > 0)
    *subjects = shared_.known.next_subjects(cursor_, at_most);
  fast_left_ = subjects->empty() ? 0 : fast_left_ - std::min(fast_left_, subjects->size());
  unanswered_ = subjects->size();
  all_answered_ = true;
  const Deadline deadline = shared_.next_deadline();
  for (const std::string& subject : *subjects)
    remote_.verify(subject, deadline,
                   [this, subjects](RemoteOutcome outcome) { note_verified(outcome); });
}

void WriteBack::note_verified(RemoteOutcome outcome) {
  all_answered_ = all_answered_ && outcome == RemoteOutcome::kDone;
  if (--unanswered_ > 0) return;
  if (!all_answered_) {
    // The round starts again when Redis answers, which may be with nothing in it.
    wants_fast_round_ = true;
    fast_left_ = 0;
    return;
  }
  if (fast_left_ > 0) {
    verify_next(std::min(fast_left_, kSubjectsPerFastStep));
  } else if (fast_round_began_at_ != Deadline()) {
    const Deadline now = std::chrono::steady_clock::now();
    next_fast_round_at_ = now + kRestPerFastRound * (now - std::exchange(fast_round_began_at_, {}));
    written_back_seen_ = shared_.written_back;
  }
}

}  // namespace headgate
