// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// All that the program is loaded with. The daemon creates the maps from these declarations, and
// gives them to each program that it loads.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#include "headgate/buckets.h"
#include "headgate/config.h"
#include "headgate/floods.h"
#include "headgate/runtime.h"
#include "headgate/state.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define READ_ONCE(place) (*(const volatile typeof(place)*)&(place))
#define WRITE_ONCE(place, value) (*(volatile typeof(place)*)&(place) = (value))

// Keeps a structure on the stack. Left to itself the compiler holds the members in registers, has
// too few, and spills and reloads them all at every branch.
#define keep_in_memory(object) asm volatile("" : : "r"(&(object)) : "memory")

const volatile struct hg_config config;

// An array that the daemon maps into its memory.
#define SHARED_ARRAY(value_type)    \
  __uint(type, BPF_MAP_TYPE_ARRAY); \
  __type(key, __u32);               \
  __type(value, value_type);        \
  __uint(max_entries, 1);           \
  __uint(map_flags, BPF_F_MMAPABLE)

// Pinned: whose program this is, and which generation of programs charges buckets.
struct {
  SHARED_ARRAY(struct hg_control);
} hg_control SEC(".maps");

// Pinned: token buckets, in as many pages as the policy needs.
struct {
  SHARED_ARRAY(struct hg_page);
} hg_buckets SEC(".maps");

// Pinned: bans and promotions.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __type(key, struct hg_prefix);
  __type(value, struct hg_prefix_state);
  __uint(max_entries, HG_MAX_PREFIXES);
  __uint(map_flags, BPF_F_NO_PREALLOC);
} hg_prefixes SEC(".maps");

// Pinned: the addresses of the daemon's store.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __type(key, struct hg_address);
  __type(value, __u8);
  __uint(max_entries, HG_MAX_STORE_PEERS);
  __uint(map_flags, BPF_F_NO_PREALLOC);
} hg_store_peers SEC(".maps");

// Pinned: packets and bytes, by rule and reason.
struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __type(key, __u32);
  __type(value, struct hg_counter_row);
  __uint(max_entries, HG_COUNTER_ROWS);
} hg_counters SEC(".maps");

// Pinned, for the daemon alone: a hash of the name of the rule that has each row; 0 if it is free.
struct {
  SHARED_ARRAY(__u64[HG_COUNTER_ROWS]);
} hg_row_owners SEC(".maps");

// Pinned: the sources that come first when a shared limit is spent.
struct {
  SHARED_ARRAY(struct hg_known);
} hg_known SEC(".maps");

// The floods' patterns, and the shared buckets that are spent.
struct {
  SHARED_ARRAY(struct hg_drop_order);
} hg_drop_order SEC(".maps");

// Compiled lists, ports and geo data, as many bytes as they take: see headgate/config.h.
struct {
  SHARED_ARRAY(__u8);
} hg_tables SEC(".maps");

// A hash of a tier's name, to the rules that name it.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __type(key, __u64);
  __type(value, __u64);
  __uint(max_entries, 1);
} hg_tiers SEC(".maps");

// Every packet reads these two, and a variable is reached in a fifth of the instructions of a map's
// entry. Each is alone in its section, which makes it a map of that name.
struct hg_prefix_index prefix_index SEC(".bss");    // what to try in hg_prefixes
struct hg_sampling sampling SEC(".data.sampling");  // how many packets go to hg_samples

// Of hg_sample.
struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 2 << 20);
} hg_samples SEC(".maps");

#ifdef HG_FLOOD_DEFENCES

// Pinned as hg_floods: the floods, their evidence and the secret. A variable, for the same reason.
struct hg_floods floods SEC(".data.floods");

// Pinned: what the flood defences remember of handshakes, fragments and flows.
struct {
  SHARED_ARRAY(struct hg_flood_tables);
} hg_flood_tables SEC(".maps");

// The destinations that they defend.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __type(key, struct hg_address);
  __type(value, __u8);
  __uint(max_entries, HG_MAX_OWN_ADDRESSES);
  __uint(map_flags, BPF_F_NO_PREALLOC);
} hg_own_addrs SEC(".maps");

#endif

// One packet on its way through one rule.
struct rule_ctx {
  __u64 now_ticks;
  __u64 known_key;  // 0 if the rule's drops are not ordered
  __u32 geo;
  __u8 handshake;
  __u8 from_proxy;
  __u8 refuser;  // the place of a host limit that has already refused the packet, or 0
  __u8 busy;
};

// Each program has its own.
struct cpu_state {
  __u64 jiffies;  // at which this CPU last read the clock
  __u64 now_ticks;
  __u64 early_tries;
  // Not on the stack: Linux 6.1 has too little, and verifies a loop anew for each value held there.
  struct rule_ctx charging;
  struct hg_headers headers;
};
struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __type(key, __u32);
  __type(value, struct cpu_state);
  __uint(max_entries, 1);
} hg_cpu SEC(".maps");

// The clock and the outcome of an offline run.
struct {
  SHARED_ARRAY(struct hg_test_run);
} hg_test_run SEC(".maps");

HG_INLINE void* array_lookup(void* map, __u32 index) { return bpf_map_lookup_elem(map, &index); }

// Keeps the compiler from adding to a pointer before it has been tested, which the verifier
// refuses.
#define return_if_null(pointer)          \
  if (unlikely(!(pointer))) return NULL; \
  barrier_var(pointer)

HG_INLINE __u64 clock_ns(void) {
  if (likely(!config.offline)) return bpf_ktime_get_ns();
  const struct hg_test_run* run = array_lookup(&hg_test_run, 0);
  return run ? run->now_ns : 0;
}
