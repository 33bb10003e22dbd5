// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// What a daemon and its programs both change as they run. None of it is pinned.
#pragma once

#include "headgate/bloom_filter.h"
#include "headgate/layout.h"
#include "headgate/patterns.h"

// The lengths that hg_prefixes has. A length never moves while in use, so a packet cannot miss it;
// one that is given up becomes HG_NO_LENGTH.
#define HG_LENGTH_SLOTS 132
#define HG_NO_LENGTH 0xff

struct hg_lengths {
  __u32 count;
  __u8 lengths[HG_LENGTH_SLOTS];
};
HG_SIZE(hg_lengths, 136);

// Spares most packets the lookups in hg_prefixes. Each daemon builds it from that map.
struct hg_prefix_index {
  struct hg_lengths lengths[HG_FAMILIES];
  struct hg_bloom_filter filter;
};
HG_OFFSET(hg_prefix_index, filter, 272);

// In host order. Ports are 0 where the packet has none within reach.
struct hg_flow_key {
  struct hg_address saddr;
  struct hg_address daddr;
  __u16 sport;
  __u16 dport;
  __u8 protocol;
  __u8 reserved[3];
};
HG_SIZE(hg_flow_key, 40);
HG_OFFSET(hg_flow_key, sport, 32);

// How a packet found the limits that it shares with others. One that they refused found them busy.
enum hg_shared { HG_NOT_SHARED, HG_CALM, HG_BUSY };

// One packet that stands for `weight` like it.
struct hg_sample {
  struct hg_flow_key flow;
  __u32 bytes;
  __u32 weight;
  __u8 tcp_flags;
  __u8 action;  // an xdp_action
  __u8 reason;  // an hg_reason
  __u8 shared;  // an hg_shared
  __u32 counter_row;
  struct hg_headers headers;  // unless it is HG_NOT_SHARED
};
HG_SIZE(hg_sample, 152);
HG_OFFSET(hg_sample, tcp_flags, 48);

// The daemon sets both from the traffic that it sees. When the budget is spent the program samples
// ever less by itself, so neither a sudden flood nor a dead daemon makes sampling dear.
struct hg_sampling {
  __u32 one_in;  // a power of two
  __s32 budget;
};
HG_SIZE(hg_sampling, 8);
#define HG_RAREST_SAMPLING (1U << 30)

// Used only by a program that runs offline: the time in, the last packet's outcome out.
struct hg_test_run {
  __u64 now_ns;
  __u32 rule;  // HG_MAX_RULES for none
  __u16 reason;
  __u16 shadowed;  // a bit for each hg_per
};
HG_SIZE(hg_test_run, 16);
