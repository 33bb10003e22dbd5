// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Who gets the tokens of a shared bucket that is spent. As in trunk reservation, a packet of lower
// rank must leave some in the bucket, so those of higher rank always find one. All tokens are still
// given out, and none beyond the limit.
#pragma once

#include "known_sources.h"
#include "patterns.h"

#define MILLISECOND_TICKS (1000000ULL << HG_TICK_BITS)
#define CALM_AFTER_TICKS (2000 * MILLISECOND_TICKS)

// The steps of reserve that a packet must leave.
enum rank { KNOWN = 0, NEW = 2, KNOWN_BUT_FITS = 3, FITS = 4 };

// Enough for clients that send in step with each other, and soon built up. All four steps are at
// most half the burst.
HG_INLINE __s64 reserve_step(const volatile struct hg_limit* limit, const struct charge* charge) {
  const __u64 most = limit->burst_ticks / 8;
  __u64 step = 4 * charge->cost_ticks;
  if (step < 60 * MILLISECOND_TICKS) step = 60 * MILLISECOND_TICKS;
  return step < most ? step : most;
}

// Short of the half that a flood leaves, so that none of its packets finds a bucket calm.
HG_INLINE bool has_little_room(const volatile struct hg_limit* limit, const struct charge* charge,
                               __u64 seen_ticks) {
  return after_charge(charge, seen_ticks) - charge->now_ticks > limit->burst_ticks / 8 * 3;
}

HG_INLINE struct hg_spent_bucket* spent_entry(const volatile struct hg_limit* limit, __u64 key) {
  struct hg_drop_order* order = array_lookup(&hg_drop_order, 0);
  return_if_null(order);
  const __u64 place = limit->per == HG_PER_HOST
                          ? limit->number
                          : HG_MAX_LIMITS + hash64(key) % HG_SHARED_SPENT_BUCKETS;
  return &order->spent[at_most(place, HG_MAX_LIMITS + HG_SHARED_SPENT_BUCKETS - 1)];
}

// Moves a time forward only by whole steps, so that nearly all drops write nothing.
HG_INLINE void extend_time(__u64* until_ticks, __u64 wanted_ticks, __u64 step_ticks) {
  if (unlikely(*until_ticks + step_ticks < wanted_ticks)) *until_ticks = wanted_ticks;
}

HG_INLINE __u64 cell_key(const volatile struct hg_limit* limit, __u64 place) {
  return place * (HG_KEY_LIMIT_MASK + 1) + limit->number;
}

// `key` tells the bucket from all others, and ends in its limit's number.
__noinline int may_take_tokens(struct xdp_md* context, const struct packet* packet, __u64 key,
                               __u64 seen_ticks, __u64 now_ticks) {
  if (!packet) return false;
  const __u64 number = key % (HG_MAX_RULES * HG_LIMITS_PER_RULE);
  const volatile struct hg_limit* limit = &config.limits[number];
  const struct charge charge = packet_cost(limit, packet, now_ticks);
  const __s64 spare_ticks = charge.empty_ticks - after_charge(&charge, seen_ticks);
  const __s64 step_ticks = reserve_step(limit, &charge);
  if (spare_ticks >= FITS * step_ticks) return true;

  const __u64 counter_row = config.rules[number / HG_LIMITS_PER_RULE].counter_row;
  struct hg_rule_order* order = order_of_rule(counter_row);
  struct hg_spent_bucket* spent = spent_entry(limit, key);
  if (!order || !spent) return spare_ticks >= 0;
  if (unlikely(spent->until_ticks <= now_ticks)) {
    if (spare_ticks >= 0) return true;
    *spent = (struct hg_spent_bucket){key, seen_ticks};
  } else if (unlikely(spent->key != key)) {
    return spare_ticks >= 0;
  }

  if (config.floods[HG_FLOOD_LIMIT] == HG_FLOODS_ON) {
    enum rank rank = order->known_until_ticks > now_ticks ? NEW : KNOWN;
    const bool known = is_known(known_key(packet, counter_row), now_ticks);
    if (known) {
      expect_known(order, now_ticks);
      rank = KNOWN;
    }
    if (spare_ticks >= 0 && order->patterns_until_ticks > now_ticks &&
        fits_pattern(context, packet, order)) {
      rank = known ? KNOWN_BUT_FITS : FITS;
      extend_time(&order->patterns_until_ticks, now_ticks + (HG_PATTERN_LIFE_NS << HG_TICK_BITS),
                  1000 * MILLISECOND_TICKS);
    }
    if (spare_ticks >= rank * step_ticks) return true;
  } else if (spare_ticks >= 0) {
    return true;
  }
  extend_time(&spent->until_ticks, seen_ticks, step_ticks);
  if (limit->per == HG_PER_HOST)
    extend_time(&order->calm_after_ticks, now_ticks + CALM_AFTER_TICKS, 100 * MILLISECOND_TICKS);
  return false;
}
