// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// What a program is loaded with and never changes. None of it is pinned.
#pragma once

#include "headgate/buckets.h"
#include "headgate/layout.h"

// What rules can tell apart, other than source and ports.
enum hg_kind {
  HG_KIND_SYN,
  HG_KIND_TCP,
  HG_KIND_UDP,  // ports are known up to here
  HG_KIND_ICMP,
  HG_KIND_OTHER,
  HG_KIND_TCP_FRAGMENT,  // not the first
  HG_KIND_UDP_FRAGMENT,
  HG_KIND_TCP_HIDDEN,  // from here on, headers that should be in the packet are out of reach
  HG_KIND_UDP_HIDDEN,
  HG_KIND_HIDDEN,
  HG_KINDS,
};

// The tables whose size depends on the data are one map value, and refer to each other by byte
// offsets into it. Any offset up to hg_config.last_offset may be read for HG_TABLE_SLACK bytes.
#define HG_TABLE_SLACK 32
#define HG_PORTS 65536

// A range table gives every address of a family a 31-bit value. The leading bits of an address
// choose a cell, and a cell that differs from the one before starts a leaf. A leaf is the value,
// or HG_LEAF_RUN and the offset of the hg_steps that divide the cell by the next 32 bits. A step's
// value may in turn be HG_LEAF_RUN and the offset of hg_ranges, which hold whole addresses.
#define HG_LEAF_RUN 0x80000000U
#define HG_CELLS_PER_NODE 32

struct hg_node {
  __u32 starts;       // a bit for each cell that starts a leaf
  __u32 leaf_before;  // the offset of the last leaf that an earlier node started
};
HG_SIZE(hg_node, 8);
HG_OFFSET(hg_node, leaf_before, 4);

// A run is a 64-bit count followed by that many of either of these, ascending.
struct hg_step {
  __u32 first;
  __u32 value;
};
HG_SIZE(hg_step, 8);

struct hg_range {
  __u64 first_high;
  __u64 first_low;
  __u64 value;
};
HG_SIZE(hg_range, 24);

struct hg_range_table {
  __u32 nodes;       // 0 if every address has the value `only`
  __u32 cell_shift;  // of the leading 32 bits of an address
  __u32 only;
};
HG_SIZE(hg_range_table, 12);

// A geo value is an ASN's place in the bucket map's header, from 1, above a country's number,
// from 1.
#define HG_COUNTRY_BITS 10

// What the lists say of a source.
#define HG_CLASS_ALLOW 1
#define HG_CLASS_DENY 2
#define HG_CLASS_PROXY 4

struct hg_class {
  __u64 rules;  // whose `from` matches
  __u64 flags;
};
HG_SIZE(hg_class, 16);
HG_OFFSET(hg_class, flags, 8);

// Several lists, merged.
struct hg_lists {
  struct hg_range_table classes[HG_FAMILIES];  // to the offset of an hg_class; 0 if on none
  __u32 filter;  // the offset of an hg_bloom_filter; 0 if they are short
  __u32 in_use;
};
HG_SIZE(hg_lists, 32);
HG_OFFSET(hg_lists, filter, 24);

#define HG_RULE_GEO 1           // it has a limit per ASN or country
#define HG_RULE_SHARED 2        // it has a limit that several sources share, and that can drop
#define HG_RULE_CACHED_CLOCK 4  // each of its bursts lasts many jiffies

struct hg_rule {
  __u16 counter_row;
  __u16 traits;
  __u32 first_asn_cell;  // of its first limit per ASN
};
HG_SIZE(hg_rule, 8);

struct hg_limit {
  __u64 seed;  // the bucket map's secret mixed with the limit's identity
  __u64 burst_ticks;
  __u64 unit_ticks;
  __u64 ipv6_high_mask;
  __u64 ipv6_low_mask;
  __u32 unit_fraction;
  __u32 first_cell;
  // (owed ticks >> share_shift) * share_scale is the share of the burst in use, out of 2^48.
  __u64 share_scale;
  __u8 share_shift;
  __u8 ipv4_host_bits;
  __u8 per;
  __u8 counts_bytes;
  __u8 shadow;
  __u8 in_use;  // a rule's limits end at the first that is not
  __u16 number;
};
HG_SIZE(hg_limit, 64);
HG_OFFSET(hg_limit, unit_fraction, 40);
HG_OFFSET(hg_limit, share_scale, 48);
HG_OFFSET(hg_limit, per, 58);

enum hg_flood_kind {
  HG_FLOOD_SYN,
  HG_FLOOD_TCP,  // that belongs to no connection
  HG_FLOOD_UDP,  // that nothing asked for
  HG_FLOOD_FRAGMENTS,
  HG_FLOOD_LIMIT,  // whatever spends a shared limit
  HG_FLOOD_KINDS,
};
enum hg_flood_mode { HG_FLOODS_OFF, HG_FLOODS_SHADOW, HG_FLOODS_ON };

// The verifier sees these as constants, and removes the stages that a policy does not use.
struct hg_config {
  struct hg_rule rules[HG_MAX_RULES];
  __u64 rules_of_kind[HG_KINDS];
  __u64 usual_rules;  // those without `from`
  // Apart, so that a source in a rule's wide range is not searched for in a long deny list.
  struct hg_lists flag_lists;  // allow, deny and the proxies
  struct hg_lists from_lists;
  struct hg_range_table geo[HG_FAMILIES];
  __u64 secret;

  // Offsets; 0 for a table that is not needed.
  __u32 port_sets;         // for each port, a 16-bit place among the 64-bit rule sets that follow
  __u32 source_port_sets;  // likewise
  __u32 ban_ports;         // a bit for each port; 0 if such bans cover all traffic
  __u32 last_offset;

  __u32 first_source_page;
  __u32 source_pages;
  __u32 generation;  // 0 charges whatever hg_control says
  __u8 most_limits;  // of any one rule
  __u8 has_tiers;
  __u8 bare_ip;  // the interface has no Ethernet header
  __u8 offline;
  __u8 counts_bytes;  // some limit does
  __u8 has_remote_store;
  __u8 has_ban_exemptions;                       // such a store, or api.allow
  __u8 drops_early;                              // some rule has a host limit behind another limit
  struct hg_range_table api_allow[HG_FAMILIES];  // to 1 for an address in it
  __u8 floods[HG_FLOOD_KINDS];                   // an hg_flood_mode for each
  __u8 has_conntrack;                            // the kernel has bpf_xdp_ct_lookup()
  __u8 reserved[6];

  // Last, since an instruction reaches only the first 32 KiB by itself.
  struct hg_limit limits[HG_MAX_LIMITS];
};
HG_OFFSET(hg_config, rules_of_kind, 512);
HG_OFFSET(hg_config, secret, 688);
HG_OFFSET(hg_config, generation, 720);
HG_OFFSET(hg_config, limits, 768);
HG_SIZE(hg_config, 35072);
