// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The flood defences: one stage before the policy, and a sample of its verdicts for the evidence.
// docs/internals/floods.md has the design.
#pragma once

#include "packet.h"

#ifdef HG_FLOOD_DEFENCES

#include "bans.h"
#include "fragment_floods.h"
#include "lists.h"
#include "syn_floods.h"

#define STRAYS_PER_TRICKLE 512

// edge.allow is exempt, and what deny or a ban drops gets no answer.
__noinline int is_decided_by_source(const struct packet* packet) {
  const void* tables = array_lookup(&hg_tables, 0);
  if (!packet || !tables) return true;
  struct hg_class source = {};
  return check_lists(tables, packet, 0, &source) != CONTINUE ||
         check_bans(tables, packet, &source) != CONTINUE;
}

// Notes the flow, and returns whether it had been seen lately.
HG_INLINE bool is_repeated(struct hg_flood_tables* tables, const struct inspection* in) {
  __u16* entry = &tables->stray_flows[index_below(in->hash, HG_STRAY_FLOWS)];
  const __u16 tag = in->hash >> 48;
  if (*entry == tag) return true;
  *entry = tag;
  return false;
}

// Whether the kernel counts it when it refuses this packet. TCP ignores some in silence, and a
// container refuses those that DNAT takes to it.
HG_INLINE bool is_refusal_counted(const struct hg_flood_tables* tables,
                                  const struct packet* packet) {
  return packet->kind == HG_KIND_UDP || ((packet->tcp_flags & (TCP_ACK | TCP_RST)) == TCP_ACK &&
                                         !is_published(tables, false, packet->flow.dport));
}

// A real sender tries again, so repeats pass within the allowance. That brings a peer the reset
// which tells it that a connection is gone, and a new client to a port that DNAT forwards. A
// trickle of the rest lets the loader see that the kernel still refuses them.
__noinline int lets_stray_pass(const struct inspection* in, __u32 slot) {
  struct hg_flood_tables* tables = flood_tables();
  if (!in || !tables) return true;
  const bool is_trickle = !((in->hash + (in->now_ns >> 20)) % STRAYS_PER_TRICKLE);
  if (!(is_repeated(tables, in) || is_trickle) || !take_allowance(slot)) return false;
  if (is_refusal_counted(tables, &in->packet))
    unowned_of(hg_kind_of_slot(slot))->defended_packets++;
  return true;
}

__noinline verdict_t check_tcp(struct xdp_md* context, struct inspection* in) {
  struct hg_flood_tables* tables = flood_tables();
  if (!in || !tables) return CONTINUE;
  bool is_admitted = false;
  if (defended_slot(HG_FLOOD_SYN, &in->packet, in->now_ns) != NO_SLOT) {
    if (in->packet.tcp_flags & TCP_RST) {
      const bool has_token = note_proof(tables, in);
      count_reset(context, has_token, in->now_ns);
      if (has_token) return DROP(HG_SYN_FLOOD);
    }
    is_admitted = admission_of(tables, in) != NOT_ADMITTED;
  }
  const bool is_followed = is_watched(&in->packet);
  const __u32 slot = defended_slot(HG_FLOOD_TCP, &in->packet, in->now_ns);
  if (!is_admitted && !is_followed && slot == NO_SLOT) return CONTINUE;

  const enum owner owner = find_tcp_owner(context, in);
  if (is_admitted || is_followed) follow_handshake(in, owner, is_admitted);
  return owner > OPEN_PORT || slot == NO_SLOT || lets_stray_pass(in, slot) ? CONTINUE
                                                                           : DROP(HG_STRAY_TCP);
}

HG_INLINE verdict_t check_udp(struct xdp_md* context, struct inspection* in) {
  const __u32 slot = defended_slot(HG_FLOOD_UDP, &in->packet, in->now_ns);
  return slot == NO_SLOT || find_udp_owner(context, in) || lets_stray_pass(in, slot)
             ? CONTINUE
             : DROP(HG_STRAY_UDP);
}

HG_INLINE bool is_fragment_checked(const struct packet* packet) {
  return config.floods[HG_FLOOD_FRAGMENTS] && packet->fragment_offset;
}

HG_INLINE bool may_hide_syn(const struct packet* packet) {
  return config.floods[HG_FLOOD_SYN] == HG_FLOODS_ON && packet->kind >= HG_KIND_TCP_HIDDEN &&
         packet->kind != HG_KIND_UDP_HIDDEN;
}

HG_INLINE __u64* defended_until_ns(const struct packet* packet) {
  return &floods.defended_until_ns[index_below(packet->kind, 16)];
}

// Returns an enum handshake above the verdict.
__noinline __u64 defend(struct xdp_md* context, const struct packet* packet) {
  struct inspection* in = array_lookup(&hg_inspection, 0);
  if (!packet || !in) return CONTINUE;
  in->now_ns = bpf_ktime_get_coarse_ns();
  __u64* until_ns = defended_until_ns(packet);
  const __u64 seen_ns = READ_ONCE(*until_ns);
  if (seen_ns && seen_ns <= in->now_ns) __sync_val_compare_and_swap(until_ns, seen_ns, 0);
  if (!begin_inspection(context, packet, in) || is_decided_by_source(packet)) return CONTINUE;

  verdict_t verdict = is_fragment_checked(packet) ? check_fragment(context, in) : CONTINUE;
  if (verdict != CONTINUE) return verdict;
  if (packet->kind == HG_KIND_SYN) {
    const __u32 slot = defended_slot(HG_FLOOD_SYN, packet, in->now_ns);
    if (slot != NO_SLOT) verdict = defend_syn(context, in, slot);
  } else if (packet->kind == HG_KIND_TCP) {
    verdict = check_tcp(context, in);
  } else if (packet->kind == HG_KIND_UDP) {
    verdict = check_udp(context, in);
  } else if (may_hide_syn(packet)) {
    verdict = check_hidden_syn(in->now_ns);
  }
  return (__u64)in->handshake << 32 | verdict;
}

HG_INLINE verdict_t check_floods(struct xdp_md* context, struct packet* packet,
                                 struct match* match) {
  if (likely(!*defended_until_ns(packet) && !is_fragment_checked(packet) && !may_hide_syn(packet) &&
             (packet->kind != HG_KIND_TCP || !is_watched(packet))) ||
      match->standby)
    return CONTINUE;
  const __u64 outcome = defend(context, packet);
  match->handshake = outcome >> 32;
  if (match->handshake == HANDSHAKE_COMPLETE) packet->kind = HG_KIND_SYN;
  return outcome;
}

__noinline int sample_stray(struct xdp_md* context, struct inspection* in, verdict_t verdict) {
  struct hg_flood_tables* tables = flood_tables();
  if (!in || !tables) return 0;
  const struct packet* packet = &in->packet;
  const bool is_udp = packet->kind == HG_KIND_UDP;
  const __u32 kind = is_udp ? HG_FLOOD_UDP : HG_FLOOD_TCP;
  struct hg_flood_evidence sample = {HG_FLOOD_ONE_IN};
  if (reason_of(verdict) != HG_STRAY_TCP && reason_of(verdict) != HG_STRAY_UDP) {
    if (is_udp ? find_udp_owner(context, in) : find_tcp_owner(context, in) > OPEN_PORT) return 0;
    const bool is_counted = is_refusal_counted(tables, packet);
    const __u32 slot = is_udp ? defended_slot(HG_FLOOD_UDP, packet, in->now_ns)
                              : defended_slot(HG_FLOOD_TCP, packet, in->now_ns);
    if (is_counted && slot == NO_SLOT && action_of(verdict) == XDP_PASS)
      unowned_of(kind)->undefended_packets += HG_FLOOD_ONE_IN;
    if (!is_counted || !is_repeated(tables, in)) sample.novel = HG_FLOOD_ONE_IN;
  }
  const __u16 port = packet->flow.dport, source_port = packet->flow.sport;
  if (count_sample(port_slot(kind, port), port, &sample, in->now_ns) & ABSORBED) return 0;
  if (is_udp &&
      count_sample(port_slot(HG_UDP_SOURCE_PORTS, source_port), source_port, &sample, in->now_ns) &
          ABSORBED)
    return 0;
  return count_sample(HG_ANY_PORT_SLOTS + kind, 0, &sample, in->now_ns);
}

// An answered SYN is gone from the frame, but this CPU's inspection of it is still there.
__noinline int gather_evidence(struct xdp_md* context, const struct packet* packet,
                               verdict_t verdict, bool is_sample) {
  struct inspection* in = array_lookup(&hg_inspection, 0);
  if (!packet || !in) return 0;
  in->now_ns = bpf_ktime_get_coarse_ns();
  const __u32 kind = packet->kind, reason = reason_of(verdict);
  const __u32 weight = kind == HG_KIND_SYN && is_sample ? pace_syn_samples(in->now_ns) : 0;
  if (kind > HG_KIND_UDP || !config.floods[index_below(kind, 4)] ||
      (reason >= HG_ALLOW && reason <= HG_MALFORMED) || reason == HG_STRAY_FRAGMENT)
    return 0;
  if (reason != HG_SYN_ANSWERED && !begin_inspection(context, packet, in)) return 0;
  if (kind == HG_KIND_SYN) return sample_syn(context, in, verdict, weight);
  return reason == HG_SYN_FLOOD || packet->fragment_offset ? 0 : sample_stray(context, in, verdict);
}
HG_ASSERT((int)HG_KIND_SYN == HG_FLOOD_SYN && (int)HG_KIND_TCP == HG_FLOOD_TCP &&
              (int)HG_KIND_UDP == HG_FLOOD_UDP && (int)HG_UDP_PORTS == HG_FLOOD_UDP,
          "a packet's kind is that of its flood, and of its group of slots");

// `hash` is spread evenly over the packets.
HG_INLINE void observe_for_floods(struct xdp_md* context, const struct packet* packet,
                                  verdict_t verdict, const struct match* match, __u32 hash) {
  if (unlikely(match->handshake == HANDSHAKE_COMPLETE)) {
    if (action_of(verdict) == XDP_PASS)
      complete_admission(context, array_lookup(&hg_inspection, 0));
    return;
  }
  const bool is_sample = hash < floods.inspect_below[index_below(packet->kind, 16)];
  // While a limit drops SYNs, too few pass for a sample of them to show anything.
  if (unlikely(is_sample || (packet->kind == HG_KIND_SYN && action_of(verdict) == XDP_PASS &&
                             floods.limited_syn_ns)) &&
      !match->standby)
    gather_evidence(context, packet, verdict, is_sample);
}

#else

#define check_floods(context, packet, match) CONTINUE
#define observe_for_floods(context, packet, verdict, match, hash) (void)(context)

#endif
