// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The sources that were in steady use while their rule's shared limits had room. The table is small
// enough to stay in the cache, since every packet of a flood is looked up in it.
#pragma once

#include "source_buckets.h"
#include "tables.h"

#define EPOCH_BITS (29 + HG_TICK_BITS)
#define USES_SHIFT 32
#define STEADY_USES 3ULL
#define TAG_SHIFT 34
#define MOST_IDLE_EPOCHS 560  // five minutes

// A source earns its standing with each rule apart. The row stands for the rule's name. Never 0.
HG_INLINE __u64 known_key(const struct packet* packet, __u64 counter_row) {
  return hash64(packet->leading ^ config.secret * (2 * counter_row + 1)) | 1ULL << USES_SHIFT;
}

HG_INLINE struct hg_known_set* known_set(__u64 key) {
  struct hg_known* known = array_lookup(&hg_known, 0);
  return_if_null(known);
  barrier_var(key);
  return &known->sets[key % HG_KNOWN_SETS];
}

HG_INLINE __u64 known_slot(__u64 key, __u64 uses, __u64 now_ticks) {
  return key >> TAG_SHIFT << TAG_SHIFT | uses << USES_SHIFT | now_ticks >> EPOCH_BITS;
}

HG_INLINE __u64 uses_of(__u64 slot, __u64 now_ticks) {
  const __u64 forgotten_at = (__u64)(__u32)slot + MOST_IDLE_EPOCHS;
  return forgotten_at < now_ticks >> EPOCH_BITS ? 0 : slot >> USES_SHIFT & STEADY_USES;
}

HG_INLINE __u64* find_known(struct hg_known_set* set, __u64 key) {
#pragma unroll
  for (int i = 0; i < HG_KNOWN_SLOTS_PER_SET; i++)
    if (!((set->slots[i] ^ key) >> TAG_SHIFT)) return &set->slots[i];
  return NULL;
}

HG_INLINE bool is_known(__u64 key, __u64 now_ticks) {
  struct hg_known_set* set = known_set(key);
  const __u64* slot = set ? find_known(set, key) : NULL;
  return slot && uses_of(*slot, now_ticks) == STEADY_USES;
}

// The rule keeps tokens for its known sources for as long as it may have any.
HG_INLINE void expect_known(struct hg_rule_order* order, __u64 now_ticks) {
  const __u64 until_ticks = ((now_ticks >> EPOCH_BITS) + MOST_IDLE_EPOCHS) << EPOCH_BITS;
  if (order->known_until_ticks < until_ticks) order->known_until_ticks = until_ticks;
}

HG_INLINE struct hg_rule_order* order_of_rule(__u64 counter_row) {
  struct hg_drop_order* order = array_lookup(&hg_drop_order, 0);
  return_if_null(order);
  return &order->rules[at_most(counter_row, HG_COUNTER_ROWS - 1)];
}

// While a limit is busy no source gains or loses anything, but the known ones stay fresh. CPUs may
// race on a slot, which costs a source one of its uses.
__noinline int count_use(__u64 key, __u64 now_ticks, __u64 counter_row, __u64 busy) {
  struct hg_known_set* set = known_set(key);
  struct hg_rule_order* order = order_of_rule(counter_row);
  if (!set || !order) return 0;
  __u64* slot = find_known(set, key);
  __u64 uses = slot ? uses_of(*slot, now_ticks) : 0;
  if (uses != STEADY_USES) {
    if (busy || order->calm_after_ticks > now_ticks) return 0;
    ++uses;
  }
  if (uses == STEADY_USES) expect_known(order, now_ticks);
  // A newcomer takes the slot with the fewest uses, and never that of a known source.
  if (!slot) {
    __u64 least = ~0ULL;
#pragma unroll
    for (int i = 0; i < HG_KNOWN_SLOTS_PER_SET; i++) {
      const __u64 other = set->slots[i];
      const __u64 rank = uses_of(other, now_ticks) << 34 | (__u64)(__u32)other << 2 | i;
      if (rank < least) least = rank;
    }
    if (least >> 34 == STEADY_USES) return 0;
    barrier_var(least);
    slot = &set->slots[least % HG_KNOWN_SLOTS_PER_SET];
  }
  WRITE_ONCE(*slot, known_slot(key, uses, now_ticks));
  return 0;
}

// For a packet that passed. Only a source's first in an epoch changes anything.
HG_INLINE void note_use(__u64 key, __u64 now_ticks, __u64 counter_row, __u64 busy) {
  const struct hg_known_set* set = known_set(key);
  if (unlikely(!set)) return;
  const __u64 current = known_slot(key, STEADY_USES, now_ticks);
#pragma unroll
  for (int i = 0; i < HG_KNOWN_SLOTS_PER_SET; i++)
    if ((set->slots[i] | STEADY_USES << USES_SHIFT) == current) return;
  count_use(key, now_ticks, counter_row, busy);
}
