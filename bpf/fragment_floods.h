// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Fragments that never complete. The kernel keeps 4 MB of them for 30 s, and refuses real ones
// meanwhile. A few thousand fill that, so every fragment is counted and the defence starts at once.
#pragma once

#include "flood_evidence.h"

// A datagram weighs more than each further fragment, since real ones arrive in long runs.
#define DATAGRAM_WEIGHT 4
#define WEIGHT_TO_START 1024
#define WEIGHT_TO_START_AGAIN 128
#define WEIGHT_FORGIVEN_A_WINDOW 32
// During a flood, a port that takes any sender may leave this much incomplete in a window.
#define MAX_FRAGMENT_DEBT (4 * DATAGRAM_WEIGHT)

struct fragment {
  __u32 id;
  __u32 offset;
  __u32 bytes;
  bool is_last;
};

HG_INLINE bool read_fragment(struct xdp_md* context, const struct inspection* in,
                             struct fragment* fragment) {
  const struct packet* packet = &in->packet;
  if (!in->is_ipv6) {
    const __u16 field = bpf_ntohs(in->ip.v4.frag_off);
    *fragment = (struct fragment){
        in->ip.v4.id | in->ip.v4.protocol << 16, (field & IPV4_FRAGMENT_OFFSET) * 8,
        ip_packet_bytes(in) - in->ip.v4.ihl * 4, !(field & IPV4_MORE_FRAGMENTS)};
    return true;
  }
  struct {
    __be16 next_header;
    __be16 field;
    __u32 id;
  } header;
  if (bpf_xdp_load_bytes(context, packet->fragment_offset, &header, sizeof(header))) return false;
  const __u16 field = bpf_ntohs(header.field);
  const __u32 headers_bytes = packet->fragment_offset - packet->network_offset + sizeof(header);
  *fragment = (struct fragment){header.id, field & IPV6_FRAGMENT_OFFSET,
                                ip_packet_bytes(in) - headers_bytes, !(field & 1)};
  return true;
}

HG_INLINE struct hg_flood_slot* fragment_slot(void) {
  return &floods.slots[HG_ANY_PORT_SLOTS + HG_FLOOD_FRAGMENTS];
}

HG_INLINE bool is_mostly_incomplete(const struct hg_flood_evidence* seen, __u32 least_weight) {
  return seen->completed * 2ULL < seen->begun && seen->begun - seen->completed >= least_weight;
}

// What is incomplete carries over, less what the kernel can bear.
__noinline int close_fragment_window(__u64 now_ns) {
  struct hg_flood_slot* slot = fragment_slot();
  const __u64 began_ns = READ_ONCE(slot->window_ns);
  if (!claim_window(slot, began_ns, now_ns)) return 0;
  __s64 carried = 0;
  if (is_mostly_incomplete(&slot->window, WEIGHT_FORGIVEN_A_WINDOW)) {
    if (slot->until_ns > now_ns) {
      extend_flood(slot, began_ns + HG_FLOOD_WINDOW_NS);
    } else if (slot->until_ns <= began_ns) {
      carried = slot->window.begun - slot->window.completed -
                (now_ns - began_ns) / HG_FLOOD_WINDOW_NS * WEIGHT_FORGIVEN_A_WINDOW;
    }
  }
  slot->window = (struct hg_flood_evidence){.begun = carried > 0 ? carried : 0};
  __builtin_memset(floods.fragment_debts, 0, sizeof(floods.fragment_debts));
  return 0;
}

// Returns whether there is a flood.
HG_INLINE bool count_fragment(__u32 weight, __u64 now_ns) {
  struct hg_flood_slot* slot = fragment_slot();
  slot->window.packets++;
  slot->window.begun += weight;
  if (slot->until_ns > now_ns) return true;
  if (!is_mostly_incomplete(&slot->window,
                            is_recent(slot, now_ns) ? WEIGHT_TO_START_AGAIN : WEIGHT_TO_START))
    return false;
  start_flood(slot, now_ns);
  extend_flood(slot, now_ns);
  slot->window = (struct hg_flood_evidence){};
  return true;
}

HG_INLINE __s16* fragment_debt(__u64 port) {
  return &floods.fragment_debts[index_below(port, HG_FRAGMENT_PORTS)];
}

// The kernel has its room for fragments once for each IP version.
HG_INLINE __u32 debt_place(const struct inspection* in) {
  return in->packet.flow.dport * 2 + in->is_ipv6;
}

HG_INLINE __u32* fragment_sender(struct hg_flood_tables* tables, __u64 source_hash) {
  return &tables->fragment_senders[index_below(source_hash, HG_FRAGMENT_SENDERS)];
}

__noinline int may_begin_datagram(struct xdp_md* context, struct inspection* in,
                                  __u64 source_hash) {
  struct hg_flood_tables* tables = flood_tables();
  if (!in || !tables) return false;
  const __u32 kind = in->packet.kind;
  const enum owner owner = kind == HG_KIND_UDP   ? find_udp_owner(context, in)
                           : kind <= HG_KIND_TCP ? find_tcp_owner(context, in)
                                                 : OPEN_PORT;
  if (owner == NO_OWNER || owner == CONNECTION) return owner == CONNECTION;
  __s16* debt = fragment_debt(debt_place(in));
  if (*debt >= MAX_FRAGMENT_DEBT) {
    // Each complete datagram earns its sender the next, whatever others owe.
    __u32* sender = fragment_sender(tables, source_hash);
    if (*sender != source_hash >> 32) return false;
    *sender = 0;
  }
  *debt += DATAGRAM_WEIGHT;
  return true;
}

// Returns whether that completes the datagram.
HG_INLINE bool add_fragment(struct hg_datagram* datagram, const struct fragment* fragment) {
  datagram->bytes += fragment->bytes;
  if (fragment->is_last) datagram->total_bytes = fragment->offset + fragment->bytes;
  if (datagram->bytes != datagram->total_bytes) return false;
  fragment_slot()->window.completed += datagram->weight;
  // It repays a little more than it owed, which makes room for real loss.
  __s16* debt = fragment_debt(datagram->port_place);
  if (*debt > -1024) *debt -= DATAGRAM_WEIGHT + 1;
  *datagram = (struct hg_datagram){};
  return true;
}

// During a flood a datagram passes if its first fragment comes first and has an owner.
__noinline verdict_t check_fragment(struct xdp_md* context, struct inspection* in) {
  struct hg_flood_tables* tables = flood_tables();
  struct fragment fragment;
  if (!in || !tables || !read_fragment(context, in, &fragment)) return CONTINUE;
  const __u64 source_hash = hash_address(&in->packet.flow.saddr, floods.secret[0]);
  const __u64 hash = hash64(source_hash ^ fragment.id);
  struct hg_datagram* datagram = &tables->datagrams[index_below(hash, HG_DATAGRAMS)];
  const bool is_known = datagram->tag == hash >> 32;
  const __u32 weight = is_known ? 1 : DATAGRAM_WEIGHT;
  close_fragment_window(in->now_ns);
  if (count_fragment(weight, in->now_ns) && config.floods[HG_FLOOD_FRAGMENTS] == HG_FLOODS_ON &&
      !(fragment.offset ? is_known && datagram->has_first
                        : may_begin_datagram(context, in, source_hash)))
    return DROP(HG_STRAY_FRAGMENT);

  if (!is_known) *datagram = (struct hg_datagram){hash >> 32};
  datagram->weight += weight;
  if (!fragment.offset) {
    datagram->has_first = true;
    datagram->port_place = debt_place(in);
  }
  if (add_fragment(datagram, &fragment)) *fragment_sender(tables, source_hash) = source_hash >> 32;
  return CONTINUE;
}
