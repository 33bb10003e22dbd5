// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// SYN floods: following handshakes to find one, and admitting real clients during one.
#pragma once

#include "flood_evidence.h"
#include "limited_sources.h"
#include "syn_answers.h"

#define SYN_SAMPLES_PER_WINDOW 128

// A watched handshake's entry is its tag, and in these bits the slots that count it.
#define WATCHED_FOR_PORT 1
#define WATCHED_FOR_ANY 2
#define WATCH_BITS 3U

// Why a SYN was admitted, in the low bits of hg_handshake.admitted.
enum admission { NOT_ADMITTED, BY_PROOF, BY_RETRANSMISSION, UNCHALLENGED };
#define ADMISSION_BITS 3U

#define PROOF_WAYS 4
#define PROOF_SPENT (1ULL << 32)
#define PROOF_TAG_BITS (~0ULL << 33)

// hg_handshake.answered ends in eight bits of time, in units of 134 ms.
#define ANSWER_TIME_SHIFT 27
#define SOONEST_RETRANSMISSION 4
#define LATEST_RETRANSMISSION 128

#define CREDIT_BITS 0xfU
#define MAX_CREDITS 8

#define RETRIES_TO_STAND_DOWN 3
#define PROOF_LASTS_NS 600000000000ULL
#define STAND_DOWN_NS 300000000000ULL

// Every TCP packet computes this, so it is cheap rather than secret.
HG_INLINE __u32 watch_tag(const struct packet* packet) {
  const __u32 ports = packet->flow.sport | packet->flow.dport << 16;
  return ((__u32)packet->flow.saddr.low ^ ports) * 0x9e3779b9U;
}

HG_INLINE __u32* watch_entry(__u32 tag) { return &floods.watched[tag >> (32 - HG_WATCH_BITS)]; }

HG_INLINE bool is_watched(const struct packet* packet) {
  const __u32 tag = watch_tag(packet);
  return (*watch_entry(tag) ^ tag) <= WATCH_BITS;
}

// Few SYNs are all inspected, since even those can spend a client's limit. Returns the weight of
// this sample.
HG_INLINE __u32 pace_syn_samples(__u64 now_ns) {
  const __u32 weight = floods.syn_one_in;
  __u32 one_in = weight;
  floods.syn_packets += weight;
  if (floods.syn_window_ns + HG_FLOOD_WINDOW_NS <= now_ns) {
    one_in = floods.syn_packets / SYN_SAMPLES_PER_WINDOW + 1;
    floods.syn_window_ns = now_ns;
    floods.syn_packets = 0;
    if (floods.limited_syn_ns + 2 * HG_FLOOD_WINDOW_NS <= now_ns) floods.limited_syn_ns = 0;
  } else if (floods.syn_packets > 2 * SYN_SAMPLES_PER_WINDOW * weight) {
    one_in = 2 * weight;
  }
  if (one_in > HG_FLOOD_ONE_IN) one_in = HG_FLOOD_ONE_IN;
  if (one_in && one_in != weight) {
    floods.syn_one_in = one_in;
    floods.inspect_below[HG_KIND_SYN] = ~0U / one_in;
  }
  return weight;
}

__noinline int sample_syn(struct xdp_md* context, struct inspection* in, verdict_t verdict,
                          __u32 weight) {
  if (!in) return 0;
  const __u32 reason = reason_of(verdict);
  const bool is_limited = reason >= HG_OVER_LIMIT && reason < HG_OVER_LIMIT + HG_PERS;
  struct hg_flood_evidence sample = {weight, is_limited};
  const bool is_defended = defended_slot(HG_FLOOD_SYN, &in->packet, in->now_ns) != NO_SLOT;
  if (is_defended) {
    // Only an admitted SYN meets a limit. It is a real client's, and would have completed.
    sample.begun = weight;
    sample.completed = is_limited ? weight : 0;
  } else if (action_of(verdict) == XDP_PASS) {
    sample.begun = !is_accept_queue_full(context, in);
  }
  if (is_limited && !is_defended) {
    if (floods.limited_syn_ns + HG_FLOOD_WINDOW_NS <= in->now_ns)
      floods.limited_syn_ns = in->now_ns;
    if (reason == HG_OVER_LIMIT + HG_PER_IP) note_limited_source(in);
  }
  const enum source_state source = count_source_handshakes(in, sample.begun, sample.completed);
  sample.forged = source == FORGED;
  const __u16 port = in->packet.flow.dport;
  const int of_port = count_sample(port_slot(HG_SYN_PORTS, port), port, &sample, in->now_ns);
  const int of_any = of_port & ABSORBED
                         ? 0
                         : count_sample(HG_ANY_PORT_SLOTS + HG_FLOOD_SYN, 0, &sample, in->now_ns);
  const __u32 slots =
      (of_port & FOLLOWED ? WATCHED_FOR_PORT : 0) | (of_any & FOLLOWED ? WATCHED_FOR_ANY : 0);
  const __u32 tag = watch_tag(&in->packet);
  const bool is_followed = slots || (sample.begun && source != NOT_LIMITED);
  if (is_followed && !is_defended) *watch_entry(tag) = (tag & ~WATCH_BITS) | slots;
  return 0;
}

HG_INLINE void count_completion(const struct packet* packet, __u32 slots) {
  struct hg_flood_slot* slot = slot_at(port_slot(HG_SYN_PORTS, packet->flow.dport));
  if (slots & WATCHED_FOR_PORT && slot->port == packet->flow.dport) slot->window.completed++;
  if (slots & WATCHED_FOR_ANY) floods.slots[HG_ANY_PORT_SLOTS + HG_FLOOD_SYN].window.completed++;
}

HG_INLINE struct hg_handshake* handshake_of(struct hg_flood_tables* tables,
                                            const struct inspection* in) {
  return &tables->handshakes[index_below(in->hash, HG_HANDSHAKES)];
}

HG_INLINE __u32 admission_tag(const struct inspection* in) {
  return in->hash >> 32 & ~ADMISSION_BITS;
}

HG_INLINE enum admission admission_of(struct hg_flood_tables* tables, const struct inspection* in) {
  const __u32 admission = handshake_of(tables, in)->admitted ^ admission_tag(in);
  return admission <= ADMISSION_BITS ? admission : NOT_ADMITTED;
}

HG_INLINE struct hg_answer_path* answer_path(const struct xdp_md* context) {
  return &floods.paths[index_below(context->ingress_ifindex, HG_ANSWER_PATHS)];
}

// Stacks other than Linux's wait a second after a challenge, so an address that has connected is
// spared the next few. A forger can use them up, and gains nothing else. Returns whether the
// address had credits.
__noinline int add_credits(const struct inspection* in, int change) {
  struct hg_flood_tables* tables = flood_tables();
  if (!in || !tables) return false;
  const __u64 hash = hash_address(&in->packet.flow.saddr, floods.secret[0]);
  __u32* entry = &tables->credits[index_below(hash, HG_KNOWN_CLIENTS)];
  const __u32 tag = hash >> 32 & ~CREDIT_BITS;
  const int had = (*entry ^ tag) <= CREDIT_BITS ? *entry & CREDIT_BITS : 0;
  const int has = had + change;
  if (has >= 0) *entry = tag | (has < MAX_CREDITS ? has : MAX_CREDITS);
  return had > 0;
}

// A forged live host returns tokens for all of its ports. So that those seldom overwrite its real
// one, the proofs of a flow spread over neighbouring entries, by the bits in which they differ.
HG_INLINE __u64* proof_place(struct hg_flood_tables* tables, const struct inspection* in,
                             __u32 way) {
  return &tables->handshakes[index_below(in->hash ^ (way % PROOF_WAYS), HG_HANDSHAKES)].proof;
}

// Returns whether the reset answers a challenge.
HG_INLINE bool note_proof(struct hg_flood_tables* tables, const struct inspection* in) {
  const __u32 token = bpf_ntohl(in->tcp.seq);
  if (!is_token(in, token)) return false;
  __u64* entry = proof_place(tables, in, token >> 16);
  const __u64 proof = (in->hash & PROOF_TAG_BITS) | token;
  if (*entry != (proof | PROOF_SPENT)) *entry = proof;
  return true;
}

// A live host resets any challenge, also one to a SYN that was forged in its name. So a proof
// admits one SYN, with the ports and the sequence number that were challenged.
HG_INLINE bool spend_proof(struct hg_flood_tables* tables, const struct inspection* in) {
#pragma unroll
  for (__u32 way = 0; way < PROOF_WAYS; way++) {
    __u64* place = proof_place(tables, in, way);
    const __u64 proof = *place;
    if ((proof ^ (in->hash & PROOF_TAG_BITS)) < PROOF_SPENT &&
        bpf_ntohl(in->tcp.seq) - (__u32)proof <= TOKEN_MASK) {
      *place = proof | PROOF_SPENT;
      return true;
    }
  }
  return false;
}

// Notes the SYN, and returns whether the same one was answered half a second ago or more.
HG_INLINE bool is_retransmission(struct hg_handshake* handshake, const struct inspection* in) {
  const __u32 tag = ((in->hash >> 32) + in->tcp.seq) * 0x9e3779b9U & ~0xffU;
  const __u8 time = in->now_ns >> ANSWER_TIME_SHIFT;
  const bool is_same = (handshake->answered ^ tag) <= 0xff;
  const __u8 age = time - handshake->answered;
  if (is_same && age < SOONEST_RETRANSMISSION) return false;
  handshake->answered = tag | time;
  return is_same && age <= LATEST_RETRANSMISSION;
}

HG_INLINE bool may_be_answered(const struct inspection* in) {
  const struct packet* packet = &in->packet;
  const __u32 headers_bytes = packet->transport_offset - packet->network_offset + in->tcp.doff * 4;
  if (in->tcp.doff < 5 || headers_bytes > ip_packet_bytes(in) ||
      packet->tcp_flags & (TCP_RST | TCP_FIN))
    return false;
  // No answer goes to a multicast, loopback or unspecified address.
  const __u8 first = packet->leading >> 56;
  if (packet->family == HG_IPV6) return first != 0xff && packet->leading;
  return first != 0 && first != 127 && (first & 0xf0) != 224 && packet->leading >> 32 != 0xffffffff;
}

__noinline verdict_t defend_syn(struct xdp_md* context, struct inspection* in, __u32 slot) {
  struct hg_flood_tables* tables = flood_tables();
  if (!in || !tables) return CONTINUE;
  if (!may_be_answered(in)) return DROP(HG_SYN_FLOOD);
  struct hg_handshake* handshake = handshake_of(tables, in);
  enum admission admission = UNCHALLENGED;
  verdict_t verdict = CONTINUE;
  if (spend_proof(tables, in)) {
    admission = BY_PROOF;
  } else if (answer_path(context)->lost_until_ns <= in->now_ns && !add_credits(in, -1)) {
    // A firewall may swallow the challenge or the reset. Forgers can retransmit too, so beyond the
    // allowance such a client gets a cookie, which costs it window scaling and SACK.
    if (!is_retransmission(handshake, in)) return send_challenge(context, in);
    admission = BY_RETRANSMISSION;
    if (!take_allowance(slot)) {
      if (floods.no_cookies) return send_challenge(context, in);
      verdict = send_cookie(context, in);
    }
  }
  handshake->admitted = admission_tag(in) | admission;
  in->handshake = HANDSHAKE_BEGUN;
  return verdict;
}

// Live hosts reset the answers to SYNs that were forged in their name. One token in 32,768 can be
// guessed, so it takes several among few other resets to show that answers arrive.
HG_INLINE void count_reset(struct xdp_md* context, bool has_token, __u64 now_ns) {
  enum { TOKEN_WEIGHT = 256, WEIGHT_TO_PROVE = 6 * TOKEN_WEIGHT };
  struct hg_answer_path* path = answer_path(context);
  if (!has_token) {
    if (path->resets) path->resets--;
  } else if (path->proven_ns + HG_FLOOD_WINDOW_NS < now_ns) {
    path->resets += TOKEN_WEIGHT;
    if (path->resets >= WEIGHT_TO_PROVE) *path = (struct hg_answer_path){.proven_ns = now_ns};
  }
}

// XDP_TX fails silently on some drivers, and a VLAN tag that the NIC stripped is not put back. The
// sign is that clients connect only by retransmitting. One that returns a token shows otherwise, so
// nobody can stand the defence down while real clients use it.
HG_INLINE void judge_answer_path(struct xdp_md* context, enum admission admission, __u64 now_ns) {
  struct hg_answer_path* path = answer_path(context);
  if (admission == BY_PROOF) {
    *path = (struct hg_answer_path){.proven_ns = now_ns};
  } else if (admission == BY_RETRANSMISSION &&
             (!path->proven_ns || path->proven_ns + PROOF_LASTS_NS < now_ns) &&
             ++path->retried >= RETRIES_TO_STAND_DOWN) {
    *path = (struct hg_answer_path){.lost_until_ns = now_ns + STAND_DOWN_NS,
                                    .ifindex = context->ingress_ifindex};
  }
}

HG_INLINE void close_admission(struct hg_flood_tables* tables, const struct inspection* in) {
  handshake_of(tables, in)->admitted = 0;
  count_source_handshakes(in, 0, 1);
  const __u32 slot = defended_slot(HG_FLOOD_SYN, &in->packet, in->now_ns);
  count_completion(&in->packet, slot < HG_ANY_PORT_SLOTS ? WATCHED_FOR_PORT : WATCHED_FOR_ANY);
}

// After the limits have passed the ACK of an admitted SYN. If they drop it, the connection's next
// packet is charged in its place.
__noinline int complete_admission(struct xdp_md* context, const struct inspection* in) {
  struct hg_flood_tables* tables = flood_tables();
  if (!in || !tables) return 0;
  judge_answer_path(context, admission_of(tables, in), in->now_ns);
  close_admission(tables, in);
  return add_credits(in, 2);
}

// For a packet that may be the ACK of a SYN that was watched or admitted. With no socket at all the
// handshake may be one that stateless NAT takes elsewhere. Unless the kernel is known to refuse
// such packets it counts against a flood, but since it may be forged it earns and spends nothing.
__noinline int follow_handshake(struct inspection* in, enum owner owner, bool is_admitted) {
  struct hg_flood_tables* tables = flood_tables();
  if (!in || !tables) return 0;
  if (owner != CONNECTION &&
      (owner != NO_OWNER || kernel_verdict(HG_FLOOD_TCP, in->now_ns) == HG_KERNEL_REFUSES))
    return 0;
  if (is_admitted) {
    if (owner == CONNECTION) {
      in->handshake = HANDSHAKE_COMPLETE;
    } else {
      close_admission(tables, in);
    }
    return 0;
  }
  __u32* entry = watch_entry(watch_tag(&in->packet));
  count_completion(&in->packet, *entry);
  count_source_handshakes(in, 0, 1);
  *entry = 0;
  return owner == CONNECTION && add_credits(in, 2);
}

// A packet that hides its ports is charged to the rules for SYNs, and cannot be answered. No real
// sender makes them, so more than one a window would only let a forger spend a client's budget.
HG_INLINE verdict_t check_hidden_syn(__u64 now_ns) {
  if (floods.hidden_syn_ns + HG_FLOOD_WINDOW_NS > now_ns) return DROP(HG_SYN_FLOOD);
  floods.hidden_syn_ns = now_ns;
  return CONTINUE;
}
