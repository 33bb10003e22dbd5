// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The buckets of addresses and subnets: a fixed table in which each has two sets to choose from.
#pragma once

#include "bucket.h"
#include "packet.h"

HG_INLINE __u64 hash64(__u64 bits) {
  bits *= 0x9e3779b97f4a7c15;
  bits ^= bits >> 32;
  bits *= 0xd6e8feb86659fd93;
  return bits ^ bits >> 32;
}

// The secret keeps an IPv6 prefix from being chosen to match an IPv4 client.
HG_INLINE __u64 ipv6_client(const volatile struct hg_limit* limit, const struct packet* packet) {
  const __u64 high = (packet->flow.saddr.high & limit->ipv6_high_mask) ^ config.secret;
  const __u64 low_mask = limit->ipv6_low_mask;
  return likely(!low_mask) ? high : hash64(high) ^ (packet->flow.saddr.low & low_mask);
}

HG_INLINE __u64 source_key(const volatile struct hg_limit* limit, const struct packet* packet) {
  const __u64 client = packet->family == HG_IPV4 ? packet->flow.saddr.low >> limit->ipv4_host_bits
                                                 : ipv6_client(limit, packet);
  return (hash64(client ^ limit->seed) & ~HG_KEY_LIMIT_MASK) | limit->number;
}

HG_INLINE struct hg_page* page_of(__u64 key) {
  return array_lookup(&hg_buckets,
                      config.first_source_page + hg_key_page(key, config.source_pages));
}

HG_INLINE struct hg_set* second_set(struct hg_page* page, __u64 key) {
  // Linux 6.1 forgets a value's bounds at an exclusive or, so the mask must come after it.
  __u64 place = hg_second_set(key);
  barrier_var(place);
  return &page->sets[place % HG_SETS_PER_PAGE];
}

HG_INLINE __u64* find_in_set(struct hg_set* set, __u64 key) {
#pragma unroll
  for (int i = 0; i < HG_SLOTS_PER_SET; i++)
    if (set->slots[i].key == key) return &set->slots[i].full_at_ticks;
  return NULL;
}

// A source that has no slot has a full bucket.
HG_INLINE __u64* find_source(struct hg_page* page, __u64 key) {
  __u64* bucket = find_in_set(&page->sets[hg_first_set(key)], key);
  return bucket ? bucket : find_in_set(second_set(page, key), key);
}

// A bit for each slot whose bucket is full, and so can be forgotten at no cost.
HG_INLINE __u64 free_slots(const struct hg_set* set, __u64 now_ticks) {
  __u64 free = 0;
#pragma unroll
  for (int i = 0; i < HG_SLOTS_PER_SET; i++) {
    // No timestamp is 2^63 ticks from now, so the sign of the difference orders them.
    __u64 wait_ticks = now_ticks - set->slots[i].full_at_ticks;
    barrier_var(wait_ticks);
    free |= (~wait_ticks >> 63) << i;
  }
  return free;
}

// Tables of sixteen nibbles, one for each value of free_slots().
HG_INLINE __u64 free_count(__u64 free) { return 0x4332322132212110 >> free * 4 & 7; }
HG_INLINE __u64 first_free(__u64 free) { return 0x0102010301020100 >> free * 4 & 3; }

HG_INLINE __u64 share_in_use(const struct hg_slot* slot, __u64 now_ticks) {
  __u64 number = slot->key & HG_KEY_LIMIT_MASK;
  barrier_var(number);
  if (number >= HG_MAX_LIMITS) return 0;
  const volatile struct hg_limit* limit = &config.limits[number];
  return ((slot->full_at_ticks - now_ticks) >> limit->share_shift) * limit->share_scale;
}

HG_INLINE void claim_slot(struct hg_slot* slot, __u64 key, __u64 full_at_ticks) {
  // If another CPU wins the slot, this one packet goes uncharged.
  const __u64 seen = READ_ONCE(slot->key);
  if (__sync_val_compare_and_swap(&slot->key, seen, key) == seen)
    WRITE_ONCE(slot->full_at_ticks, full_at_ticks);
}

// Forgets the bucket that has used the smallest share of its burst, so that sources that send a
// packet or two push out each other and never an offender.
__noinline int evict_for(__u64 key, __u64 now_ticks, __u64 full_at_ticks) {
  struct hg_page* page = page_of(key);
  struct hg_counter_row* row = array_lookup(&hg_counters, 0);
  if (!page || !row) return 0;
  struct hg_set* sets[] = {&page->sets[hg_first_set(key)], second_set(page, key)};
  // The place rides in the low bits of the share, so one minimum finds both.
  __u64 least = ~0ULL;
#pragma unroll
  for (int i = 0; i < 2 * HG_SLOTS_PER_SET; i++) {
    const struct hg_slot* slot = &sets[i / HG_SLOTS_PER_SET]->slots[i % HG_SLOTS_PER_SET];
    const __u64 candidate = share_in_use(slot, now_ticks) << 3 | i;
    if (candidate < least) least = candidate;
  }
  struct hg_set* set = least & HG_SLOTS_PER_SET ? sets[1] : sets[0];
  claim_slot(&set->slots[least % HG_SLOTS_PER_SET], key, full_at_ticks);
  row->evictions++;
  return 0;
}

// Choosing the emptier set is what keeps sets from overflowing in a table that is half full.
__noinline int add_to_emptier_set(__u64 key, __u64 now_ticks, __u64 full_at_ticks) {
  struct hg_page* page = page_of(key);
  if (!page) return 0;
  struct hg_set* set = &page->sets[hg_first_set(key)];
  struct hg_set* second = second_set(page, key);
  __u64 free = free_slots(set, now_ticks);
  const __u64 second_free = free_slots(second, now_ticks);
  if (free_count(second_free) > free_count(free)) {
    set = second;
    free = second_free;
  }
  if (unlikely(!free)) return evict_for(key, now_ticks, full_at_ticks);
  claim_slot(&set->slots[first_free(free)], key, full_at_ticks);
  return 0;
}

// No set is emptier than an empty one, which is the usual case and not worth a call.
HG_INLINE void add_source(struct hg_page* page, __u64 key, __u64 now_ticks, __u64 full_at_ticks) {
  struct hg_set* set = &page->sets[hg_first_set(key)];
  __u64 waits_ticks = 0;
#pragma unroll
  for (int i = 0; i < HG_SLOTS_PER_SET; i++) waits_ticks |= now_ticks - set->slots[i].full_at_ticks;
  if (waits_ticks >> 63) {
    add_to_emptier_set(key, now_ticks, full_at_ticks);
  } else {
    claim_slot(&set->slots[0], key, full_at_ticks);
  }
}
