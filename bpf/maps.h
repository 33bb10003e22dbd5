// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// All that the program is loaded with. The daemon creates the maps, at the sizes that it needs.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#include "headgate/buckets.h"
#include "headgate/config.h"
#include "headgate/state.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define READ_ONCE(place) (*(const volatile typeof(place)*)&(place))
#define WRITE_ONCE(place, value) (*(volatile typeof(place)*)&(place) = (value))

// Hides a value's history from the compiler, so that it keeps a check or a piece of arithmetic in
// the form that the verifier can follow.
#define opaque(variable) asm volatile("" : "+r"(variable))

// Keeps a structure on the stack. Left to itself the compiler holds the members in registers, has
// too few, and spills and reloads them all at every branch.
#define keep_in_memory(object) asm volatile("" : : "r"(&(object)) : "memory")

const volatile struct hg_config config;

#define DECLARE_MAP(name, map_type) \
  struct {                          \
    __uint(type, map_type);         \
  } name SEC(".maps")

DECLARE_MAP(hg_control, BPF_MAP_TYPE_ARRAY);          // one hg_control
DECLARE_MAP(hg_buckets, BPF_MAP_TYPE_ARRAY);          // hg_page
DECLARE_MAP(hg_standings, BPF_MAP_TYPE_HASH);         // hg_prefix to hg_standing
DECLARE_MAP(hg_store_peers, BPF_MAP_TYPE_HASH);       // a set of hg_address
DECLARE_MAP(hg_counters, BPF_MAP_TYPE_PERCPU_ARRAY);  // hg_counter_row
DECLARE_MAP(hg_tables, BPF_MAP_TYPE_ARRAY);           // one value: see headgate/config.h
DECLARE_MAP(hg_tiers, BPF_MAP_TYPE_HASH);             // a tier's hash to the rules that name it
DECLARE_MAP(hg_samples, BPF_MAP_TYPE_RINGBUF);        // hg_sample

HG_INLINE void* element(void* map, __u32 index) { return bpf_map_lookup_elem(map, &index); }

HG_INLINE __u64 clock_ns(void) {
  if (likely(!config.sandboxed)) return bpf_ktime_get_ns();
  const struct hg_control* control = element(&hg_control, 0);
  return control ? control->sandbox.now_ns : 0;
}
