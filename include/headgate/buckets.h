// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The pinned map of token buckets. Changing a layout or a meaning here bumps HG_STATE_VERSION.
//
// The map is an array of pages: the header, then the cells of the ASN, country and host buckets,
// then the sets of the address and subnet buckets.
#pragma once

#include "headgate/layout.h"

// A bucket is the time at which it is full again, in ticks since boot. Sixteen ticks a nanosecond
// measure a small frame at 100 Gbit/s to about 1%, and do not wrap for 36 years.
#define HG_TICK_BITS 4

#define HG_SLOTS_PER_SET 4
#define HG_SETS_PER_PAGE 64
#define HG_CELLS_PER_PAGE 512

// The upper bits of a key are a keyed hash of limit and source; these hold the limit's number.
#define HG_KEY_LIMIT_MASK 0x3ffULL

struct hg_slot {
  __u64 key;
  __u64 full_at_ticks;
};
HG_SIZE(hg_slot, 16);
HG_OFFSET(hg_slot, full_at_ticks, 8);

// One cache line.
struct hg_set {
  struct hg_slot slots[HG_SLOTS_PER_SET];
};

struct hg_page {
  union {
    struct hg_set sets[HG_SETS_PER_PAGE];
    __u64 cells[HG_CELLS_PER_PAGE];
  };
};
HG_SIZE(hg_page, 4096);

// A key has two sets to choose from. They share a page, and so one TLB entry.
HG_INLINE __u32 hg_key_page(__u64 key, __u32 pages) { return (__u32)((key >> 32) * pages >> 32); }
HG_INLINE __u64 hg_first_set(__u64 key) { return key >> 10 & (HG_SETS_PER_PAGE - 1); }
HG_INLINE __u64 hg_second_set(__u64 key) {
  return (hg_first_set(key) ^ (key >> 16 | 1)) & (HG_SETS_PER_PAGE - 1);
}

// What a limit's timestamps mean.
struct hg_bucket_rate {
  __u64 identity;       // a hash of the rule's name and of what is counted; 0 if unused
  __u64 burst_ticks;    // the time to fill an empty bucket; 0 refuses everything
  __u64 unit_ticks;     // the time to earn a packet or a byte
  __u32 unit_fraction;  // and 2^-32 of a tick
  __u32 first_cell;     // from the start of the map; 0 for addresses and subnets
};
HG_SIZE(hg_bucket_rate, 32);
HG_OFFSET(hg_bucket_rate, burst_ticks, 8);
HG_OFFSET(hg_bucket_rate, unit_ticks, 16);
HG_OFFSET(hg_bucket_rate, unit_fraction, 24);
HG_OFFSET(hg_bucket_rate, first_cell, 28);

// Lets the next daemon read the map. Followed by `asn_count` ascending 32-bit AS numbers, which
// are the owners of each ASN limit's cells.
struct hg_bucket_map_header {
  __u64 secret;  // keys the hash
  __u32 version;
  __u32 asn_count;
  __u32 first_source_page;
  __u32 source_pages;
  struct hg_bucket_rate rates[HG_MAX_LIMITS];
  __u8 per[HG_MAX_LIMITS];
};
HG_SIZE(hg_bucket_map_header, 17712);
HG_OFFSET(hg_bucket_map_header, version, 8);
HG_OFFSET(hg_bucket_map_header, asn_count, 12);
HG_OFFSET(hg_bucket_map_header, first_source_page, 16);
HG_OFFSET(hg_bucket_map_header, source_pages, 20);
HG_OFFSET(hg_bucket_map_header, rates, 24);
HG_OFFSET(hg_bucket_map_header, per, 17176);
