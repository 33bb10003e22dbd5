// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// A token bucket is one timestamp that all CPUs share: the time at which it is full again.
#pragma once

#include "packet.h"

// More than the clocks that two CPUs read for their packets can be apart.
#define CLOCK_SLACK_TICKS (1000000000ULL << HG_TICK_BITS)

struct charge {
  __u64 now_ticks;
  __u64 cost_ticks;
  __u64 empty_ticks;  // the timestamp of a bucket that is empty now
};

HG_INLINE struct charge packet_cost(const volatile struct hg_limit* limit,
                                    const struct packet* packet, __u64 now_ticks) {
  struct charge charge = {now_ticks, limit->unit_ticks, now_ticks + limit->burst_ticks};
  if (config.counts_bytes && limit->counts_bytes) {
    const __u64 bytes = packet->bytes;
    charge.cost_ticks = bytes * charge.cost_ticks + (bytes * limit->unit_fraction >> 32);
  }
  return charge;
}

HG_INLINE __u64 after_charge(const struct charge* charge, __u64 full_at_ticks) {
  return (full_at_ticks > charge->now_ticks ? full_at_ticks : charge->now_ticks) +
         charge->cost_ticks;
}

HG_INLINE bool has_tokens(const struct charge* charge, __u64 full_at_ticks) {
  return after_charge(charge, full_at_ticks) <= charge->empty_ticks;
}

// A refusal writes nothing, so a drained bucket stays in every CPU's cache. The exception is a
// bucket that is emptier than empty, which a packet for its slot's last owner can leave behind.
HG_INLINE void clamp_to_empty(__u64* bucket, __u64 seen_ticks, const struct charge* charge) {
  if (unlikely(seen_ticks > charge->empty_ticks + charge->cost_ticks + CLOCK_SLACK_TICKS))
    __sync_val_compare_and_swap(bucket, seen_ticks, charge->empty_ticks);
}

// Takes the tokens from a bucket that afforded them when it read `seen_ticks`.
HG_INLINE bool take_tokens(__u64* bucket, __u64 seen_ticks, const struct charge* charge) {
  const __u64 wanted_ticks = after_charge(charge, seen_ticks);
  if (likely(__sync_val_compare_and_swap(bucket, seen_ticks, wanted_ticks) == seen_ticks))
    return true;
  // Another CPU has just brought the timestamp up to date, so adding is enough, and cannot fail
  // however many compete.
  if (has_tokens(charge, __sync_fetch_and_add(bucket, charge->cost_ticks))) return true;
  __sync_fetch_and_sub(bucket, charge->cost_ticks);
  return false;
}

// The bucket of an ASN, a country or the host. These have fixed places and are never evicted.
HG_INLINE __u64* cell_at(__u32 cell) {
  struct hg_page* page = array_lookup(&hg_buckets, cell / HG_CELLS_PER_PAGE);
  return_if_null(page);
  return &page->cells[cell % HG_CELLS_PER_PAGE];
}
