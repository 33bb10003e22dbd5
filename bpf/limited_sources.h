// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Whether the SYNs that spend one address's limit are forged. A limit passes few of them, so among
// a busy port's handshakes they would go unnoticed.
#pragma once

#include "flood_inspection.h"

#define SOURCE_TIME_SHIFT 26
// Longer than a real handshake takes, so that those in flight have completed.
#define SOURCE_AGE_TO_JUDGE 6
#define SOURCE_AGE_TO_FORGET 30
#define FAILURES_TO_JUDGE 4
#define MAX_FAILURES 32

HG_INLINE __u64 leading_hash(const struct inspection* in) {
  return hash64(in->packet.leading ^ floods.secret[0]);
}

HG_INLINE struct hg_limited_source* limited_source(__u64 hash) {
  return &floods.limited_sources[index_below(hash, HG_LIMITED_SOURCES)];
}

// A source whose handshakes fail keeps its place for as long as it sends.
__noinline int note_limited_source(const struct inspection* in) {
  if (!in) return 0;
  const __u64 hash = leading_hash(in);
  struct hg_limited_source* source = limited_source(hash);
  const __u16 tag = hash >> 48, now = in->now_ns >> SOURCE_TIME_SHIFT;
  const bool is_forgotten = (__u16)(now - source->last_seen) > SOURCE_AGE_TO_FORGET;
  if (is_forgotten || (source->tag != tag && source->failures < 0))
    *source = (struct hg_limited_source){.tag = tag, .first_seen = now, .last_seen = now};
  return 0;
}

// What count_source_handshakes() found.
enum source_state { NOT_LIMITED, LIMITED, FORGED };

__noinline enum source_state count_source_handshakes(const struct inspection* in, int begun,
                                                     int completed) {
  if (!in) return NOT_LIMITED;
  const __u64 hash = leading_hash(in);
  struct hg_limited_source* source = limited_source(hash);
  const __u16 now = in->now_ns >> SOURCE_TIME_SHIFT;
  if (source->tag != hash >> 48 || (__u16)(now - source->last_seen) > SOURCE_AGE_TO_FORGET)
    return NOT_LIMITED;
  int failures = source->failures + begun - 3 * completed;
  if (failures > MAX_FAILURES) failures = MAX_FAILURES;
  if (failures < -MAX_FAILURES) failures = -MAX_FAILURES;
  source->failures = failures;
  source->last_seen = now;
  return failures >= FAILURES_TO_JUDGE && (__u16)(now - source->first_seen) >= SOURCE_AGE_TO_JUDGE
             ? FORGED
             : LIMITED;
}
