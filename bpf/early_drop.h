// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// While a CPU is refusing packets, it first asks the one limit that is likely to refuse the next.
// That takes no call, no reading of the clock and no write to shared memory.
//
// Usually it is the address's own. When a host limit refuses a large flood it is that one, which
// spares each drop the cache misses of the narrower limits. But those shield the host's tokens from
// heavy senders, so it is done only while they refuse little. To know that, one source in 64 is
// still charged to them.
#pragma once

#include "drop_order.h"

// How many packets in a row may pass before the CPU stops asking.
#define EARLY_TRIES 4

// A leaky bucket: each such source's packet that the host limit refuses adds this much, so it fills
// from 128,000 refusals a second on. One that a narrower limit refuses takes a third as much away.
#define PRESSURE_TICKS (500000ULL << HG_TICK_BITS)
#define RELIEF_TICKS (PRESSURE_TICKS / 3 / HG_LIMITS_PER_RULE * HG_LIMITS_PER_RULE)
#define ENOUGH_PRESSURE_TICKS (64 * PRESSURE_TICKS)
#define MOST_PRESSURE_TICKS (96 * PRESSURE_TICKS)

// By rule: the time at which that bucket is empty, with the place of the host limit in the low
// bits. CPUs may race on it.
__u64 host_pressure[HG_MAX_RULES] SEC(".data.pressure");

HG_INLINE __u64 read_clock_ticks(struct cpu_state* cpu) {
  cpu->jiffies = bpf_jiffies64();
  return cpu->now_ticks = clock_ns() << HG_TICK_BITS;
}

HG_INLINE bool is_always_charged(const struct packet* packet) {
  return config.drops_early &&
         unlikely(!((packet->leading ^ config.secret) * 0x9e3779b97f4a7c15 >> 58));
}

// For a packet that the limit at `place` has refused in its turn.
HG_INLINE void note_refusal(const struct packet* packet, __u64 rule, __u64 place, __u64 per,
                            __u64 now_ticks) {
  struct cpu_state* cpu = array_lookup(&hg_cpu, 0);
  if (likely(cpu) && (per == HG_PER_IP || per == HG_PER_HOST)) cpu->early_tries = EARLY_TRIES;
  if (!is_always_charged(packet)) return;
  __u64* pressure = &host_pressure[at_most(rule, HG_MAX_RULES - 1)];
  const __u64 seen = READ_ONCE(*pressure);
  if (per != HG_PER_HOST) {
    if (seen > now_ticks) *pressure = seen - RELIEF_TICKS;
  } else if (seen < now_ticks + MOST_PRESSURE_TICKS) {
    const __u64 next = (seen > now_ticks ? seen : now_ticks) + PRESSURE_TICKS;
    *pressure = next / HG_LIMITS_PER_RULE * HG_LIMITS_PER_RULE + place;
  }
}

// The place in its rule of the limit to ask.
HG_INLINE __u64 likely_refuser(__u64 rule, __u64 now_ticks) {
  if (!config.drops_early) return 0;
  const __u64 pressure = READ_ONCE(host_pressure[rule]);
  return pressure > now_ticks + ENOUGH_PRESSURE_TICKS ? pressure % HG_LIMITS_PER_RULE : 0;
}

HG_INLINE bool address_is_over(const struct packet* packet, const volatile struct hg_limit* limit,
                               __u64 now_ticks) {
  const __u64 key = source_key(limit, packet);
  struct hg_page* page = page_of(key);
  __u64* bucket = page ? find_source(page, key) : NULL;
  if (!bucket) return false;
  const struct charge charge = packet_cost(limit, packet, now_ticks);
  const __u64 seen_ticks = READ_ONCE(*bucket);
  clamp_to_empty(bucket, seen_ticks, &charge);
  return !has_tokens(&charge, seen_ticks);
}

HG_INLINE bool host_is_over(struct xdp_md* context, const struct packet* packet,
                            const volatile struct hg_limit* limit, __u64 now_ticks) {
  const __u64* bucket = cell_at(limit->first_cell);
  if (unlikely(!bucket)) return false;
  const __u64 seen_ticks = READ_ONCE(*bucket);
  if (config.floods[HG_FLOOD_LIMIT])
    return !may_take_tokens(context, packet, cell_key(limit, 0), seen_ticks, now_ticks);
  const struct charge charge = packet_cost(limit, packet, now_ticks);
  return !has_tokens(&charge, seen_ticks);
}

// Sets `refuser` if a host limit refuses a packet that must still be charged to the narrower ones.
HG_INLINE verdict_t drop_early(struct xdp_md* context, const struct packet* packet, __u64 rule,
                               bool skips_address, __u64* refuser) {
  struct cpu_state* cpu = array_lookup(&hg_cpu, 0);
  if (unlikely(!cpu) || !cpu->early_tries) return CONTINUE;
  cpu->early_tries--;
  // The last reading is never ahead, so it can only put off a packet's passing, by a jiffy.
  const bool is_recent = !config.offline && config.rules[rule].traits & HG_RULE_CACHED_CLOCK &&
                         cpu->jiffies == bpf_jiffies64();
  const __u64 now_ticks = likely(is_recent) ? cpu->now_ticks : read_clock_ticks(cpu);
  const __u64 place = likely_refuser(rule, now_ticks);
  const volatile struct hg_limit* limit = &config.limits[rule * HG_LIMITS_PER_RULE + place];
  if (unlikely(!limit->in_use || limit->shadow)) return CONTINUE;
  const __u8 per = limit->per;
  if (per == HG_PER_IP) {
    if (skips_address || !address_is_over(packet, limit, now_ticks)) return CONTINUE;
  } else if (per != HG_PER_HOST || !host_is_over(context, packet, limit, now_ticks)) {
    return CONTINUE;
  }
  if (is_always_charged(packet)) {
    *refuser = place;
    return CONTINUE;
  }
  cpu->early_tries = EARLY_TRIES;
  return DROP(HG_OVER_LIMIT + per);
}
