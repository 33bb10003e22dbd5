// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// What the stages are given, and what they return.
#pragma once

#include "maps.h"

#define NOT_LINK HG_LINK_KINDS
#define NO_RULE HG_MAX_RULES

struct packet {
  struct hg_flow_key flow;
  __u64 leading;  // the source's first 64 bits within its family
  __u32 bytes;
  __u32 family;
  __u32 kind;
  __u16 link;
  __u16 tcp_flags;
  // From the start of the frame, for bpf_xdp_load_bytes(). The few packets whose sequence numbers
  // or other fields matter have them read from there.
  __u16 network_offset;
  __u16 transport_offset;  // in a fragment that is not the first, of its data
  __u32 fragment_offset;   // of the header that has the fragment's fields; 0 if it is none
};

// During a SYN flood a connection is charged when its handshake completes, which cannot be forged.
// Its address and subnet then have buckets of their own, since forged SYNs may have drained the
// usual ones before the flood was found.
enum handshake {
  NO_HANDSHAKE,
  HANDSHAKE_BEGUN,     // a SYN that its limits may refuse, but that takes no tokens
  HANDSHAKE_COMPLETE,  // an ACK that is charged as the SYN
};

// What the stages have found out, for later ones and for the counters.
struct match {
  __u32 standby;  // whether another program on this interface does the charging
  __u32 rule;
  __u32 counter_row;
  __u32 shadowed;   // a bit for each hg_per whose shadow limit would have dropped the packet
  __u32 handshake;  // an enum handshake
  __u32 busy;       // whether it passed a shared limit that has little room
};

// An xdp_action above an hg_reason. CONTINUE leaves the packet to the next stage.
typedef __u32 verdict_t;
#define CONTINUE 0
#define PASS(reason) (XDP_PASS << 8 | (reason))
#define ANSWER(reason) (XDP_TX << 8 | (reason))
#define DROP(reason) (XDP_DROP << 8 | (reason))

HG_INLINE __u32 action_of(verdict_t verdict) { return verdict >> 8; }
HG_INLINE __u32 reason_of(verdict_t verdict) { return verdict % HG_MAX_REASONS; }
