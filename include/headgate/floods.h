// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The pinned state of the flood defences. docs/internals/floods.md explains them. Changing a layout
// or a meaning here bumps HG_STATE_VERSION.
#pragma once

#include "headgate/config.h"

// Evidence is weighed once a window. A flood lasts for the hold after its last window.
#define HG_FLOOD_WINDOW_NS (1ULL << 28)
#define HG_FLOOD_HOLD_NS 650000000ULL

// One in this many TCP and UDP packets is inspected, and at least this share of the SYNs.
#define HG_FLOOD_ONE_IN 64

// The slots come in groups, within which a port has one place. After the groups comes a slot for
// each hg_flood_kind, for what has no port in common.
enum hg_flood_group {
  HG_SYN_PORTS,
  HG_TCP_PORTS,
  HG_UDP_PORTS,
  HG_UDP_SOURCE_PORTS,
  HG_FLOOD_GROUPS,
};
#define HG_SLOTS_PER_GROUP 64
#define HG_ANY_PORT_SLOTS 256
#define HG_FLOOD_SLOTS 260
HG_ASSERT(HG_ANY_PORT_SLOTS == HG_FLOOD_GROUPS * HG_SLOTS_PER_GROUP, "slots");

HG_INLINE __u32 hg_kind_of_slot(__u32 index) {
  if (index >= HG_ANY_PORT_SLOTS) return index - HG_ANY_PORT_SLOTS;
  return index >= HG_UDP_PORTS * HG_SLOTS_PER_GROUP ? (__u32)HG_FLOOD_UDP
                                                    : index / HG_SLOTS_PER_GROUP;
}

struct hg_flood_evidence {
  __u32 packets;    // SYNs, fragments, or packets that nothing on the host seems to own
  __u32 limited;    // samples of SYNs that a limit dropped
  __u32 novel;      // packets whose addresses and ports had not been seen
  __u32 begun;      // handshakes or datagrams that were followed
  __u32 completed;  // of those
  __u32 forged;     // samples of SYNs from a limited source whose handshakes fail
};
HG_SIZE(hg_flood_evidence, 24);

// CPUs race on these counts. That loses a few of them, and no decision needs them exact.
struct hg_flood_slot {
  // The flood that is going on, or else the last one. Times are on the monotonic clock.
  __u64 started_ns;
  __u64 until_ns;
  __u64 flood_packets;
  __u32 peak_packets;   // in one window
  __u32 least_packets;  // in a window that keeps it going
  __s32 allowance;      // of unproven packets that may still pass in this window
  __u16 flood_port;
  __u8 reserved[17];
  // For the loader: what was done to the last flood whose end it has logged, and its start.
  __u8 logged_action;
  __u64 logged_ns;

  // The port that is being observed. It has its own cache line, since samples write to it.
  __u64 window_ns;
  struct hg_flood_evidence window;
  __u32 wanted_packets;  // in a window in which the kernel was found to want them
  __u16 port;
  __u8 votes;    // for keeping this port, by the Boyer-Moore majority vote
  __u8 windows;  // in a row that had the evidence
  __u8 was_busy;
  __u8 reserved_too[23];
};
HG_SIZE(hg_flood_slot, 128);
HG_OFFSET(hg_flood_slot, window_ns, 64);

// What the kernel's own counters say of the packets for which the program found no owner.
enum hg_kernel_verdict {
  HG_NO_VERDICT,
  HG_KERNEL_REFUSES,
  HG_KERNEL_WANTS,
  HG_KERNEL_WANTS_DEFENDED,  // and they are the ones that a defence lets through
};
#define HG_VERDICT_LASTS_NS 3000000000ULL

struct hg_unowned {
  // The program counts those that passed and that the kernel would count if it refused them.
  __u64 undefended_packets;
  __u64 defended_packets;
  // The loader judges.
  __u64 judged_ns;
  __u64 wanted_ns;
  __u32 verdict;
  __u32 reserved;
};
HG_SIZE(hg_unowned, 40);

// Whether answers that leave by XDP_TX arrive. An interface has the place of its index.
#define HG_ANSWER_PATHS 64

struct hg_answer_path {
  __u64 proven_ns;  // when tokens last came back beyond doubt
  __u64 lost_until_ns;
  __u16 retried;  // clients since then that connected only by retransmitting
  __u16 resets;   // rises steeply with each that returns a token, and falls with any other
  __u32 ifindex;
};
HG_SIZE(hg_answer_path, 24);

// A source that has met its own limit for SYNs. Times are in units of 67 ms, and wrap.
struct hg_limited_source {
  __u16 tag;
  __s16 failures;  // one up for each handshake that begins, three down for each that completes
  __u16 first_seen;
  __u16 last_seen;
};
HG_SIZE(hg_limited_source, 8);

#define HG_LIMITED_SOURCES 256
#define HG_FRAGMENT_SENDERS 4096
#define HG_WATCH_BITS 11
#define HG_FRAGMENT_PORTS 256

struct hg_floods {
  // By hg_kind. Every packet reads these two.
  __u64 defended_until_ns[16];  // 0 without a flood
  __u32 inspect_below[16];      // of a packet's 32-bit hash

  // The loader sets these.
  __u64 secret[2];
  __u32 is_blind;            // conntrack knows of flows, and the program cannot ask it
  __u32 no_cookies;          // conntrack would drop the ACK of a SYN that it has not seen
  __u64 no_flows_until_ns;   // conntrack has never had one, so it need not be asked
  __u8 has_published_ports;  // the program sets this, with the first entry of is_published
  __u8 reserved[23];

  __u64 limited_syn_ns;  // when a limit was last seen to drop a SYN; 0 if that is long ago
  __u64 syn_window_ns;
  __u32 syn_packets;  // in that window
  __u32 syn_one_in;
  struct hg_unowned unowned[2];  // TCP, UDP
  __u64 hidden_syn_ns;           // when a packet that hides its ports last passed
  __u8 reserved_too[24];

  struct hg_flood_slot slots[HG_FLOOD_SLOTS];
  struct hg_answer_path paths[HG_ANSWER_PATHS];
  __u32 watched[1 << HG_WATCH_BITS];  // handshakes that are followed for evidence
  __s16 fragment_debts[HG_FRAGMENT_PORTS];
  struct hg_limited_source limited_sources[HG_LIMITED_SOURCES];
};
HG_OFFSET(hg_floods, secret, 192);
HG_OFFSET(hg_floods, slots, 384);
HG_SIZE(hg_floods, 45952);

// In the tables below a new entry overwrites an old one, so a flood takes no memory. Each entry
// has a tag, which is more bits of the hash that chose its place.
struct hg_handshake {
  __u64 proof;     // the token that a reset returned
  __u32 answered;  // when its SYN was
  __u32 admitted;  // why its SYN passed without being charged
};
HG_SIZE(hg_handshake, 16);

struct hg_datagram {
  __u32 tag;
  __u32 bytes;        // seen so far
  __u32 total_bytes;  // 0 until the last fragment
  __u16 weight;       // that it has added to the evidence
  __u8 has_first;
  __u8 port_place;  // in fragment_debts
};
HG_SIZE(hg_datagram, 16);

#define HG_HANDSHAKES (1 << 19)
#define HG_KNOWN_CLIENTS (1 << 16)
#define HG_STRAY_FLOWS (1 << 16)
#define HG_DATAGRAMS (1 << 13)

struct hg_flood_tables {
  struct hg_handshake handshakes[HG_HANDSHAKES];
  struct hg_datagram datagrams[HG_DATAGRAMS];
  __u32 credits[HG_KNOWN_CLIENTS];  // SYNs of an address that may pass unchallenged
  __u16 stray_flows[HG_STRAY_FLOWS];
  __u32 fragment_senders[HG_FRAGMENT_SENDERS];  // whose last datagram was complete
  __u8 is_published[2][65536];  // TCP and UDP ports that conntrack was seen to forward by DNAT
};

// The host's own addresses, in a hash whose one-byte values mean nothing. It is not pinned.
#define HG_MAX_OWN_ADDRESSES 16384
