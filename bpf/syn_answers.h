// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Turning a SYN into a SYN-ACK, and the token that it may carry.
#pragma once

#include "flood_inspection.h"

// The key of the tokens changes every 69 s, and the previous one stays good.
#define EPOCH_SHIFT 36
#define TOKEN_MASK 0xffff
#define ANSWER_HOP_LIMIT 64

HG_INLINE __u64 rotate_left(__u64 bits, const int by) { return bits << by | bits >> (64 - by); }

HG_INLINE void sip_round(__u64 v[4]) {
  v[0] += v[1], v[1] = rotate_left(v[1], 13) ^ v[0], v[0] = rotate_left(v[0], 32);
  v[2] += v[3], v[3] = rotate_left(v[3], 16) ^ v[2];
  v[0] += v[3], v[3] = rotate_left(v[3], 21) ^ v[0];
  v[2] += v[1], v[1] = rotate_left(v[1], 17) ^ v[2], v[2] = rotate_left(v[2], 32);
}

HG_INLINE void sip_absorb(__u64 v[4], __u64 word) {
  v[3] ^= word;
  sip_round(v);
  v[0] ^= word;
}

// SipHash-1-3 of the flow's hash, under the key of that epoch.
__noinline __u32 token_bits(__u64 flow_hash, __u64 epoch) {
  const __u64 k0 = floods.secret[0], k1 = floods.secret[1] + epoch;
  __u64 v[4] = {k0 ^ 0x736f6d6570736575, k1 ^ 0x646f72616e646f6d, k0 ^ 0x6c7967656e657261,
                k1 ^ 0x7465646279746573};
  sip_absorb(v, flow_hash);
  sip_absorb(v, 8ULL << 56);
  v[2] ^= 0xff;
#pragma unroll
  for (int i = 0; i < 3; i++) sip_round(v);
  return v[0] ^ v[1] ^ v[2] ^ v[3];
}

HG_INLINE bool is_token(const struct inspection* in, __u32 number) {
  const __u64 epoch = in->now_ns >> EPOCH_SHIFT;
  return !((number ^ token_bits(in->hash, epoch)) & TOKEN_MASK) ||
         !((number ^ token_bits(in->hash, epoch - 1)) & TOKEN_MASK);
}

struct syn_ack {
  union ip_header ip;
  struct tcphdr tcp;
  __be32 mss_option;
};

// Of a constant number of bytes, in the one's complement arithmetic of RFC 1071.
HG_INLINE __u64 sum_words(const void* start, const int bytes) {
  __u64 sum = 0;
#pragma unroll
  for (int i = 0; i < bytes / 4; i++) sum += ((const __u32 __attribute__((may_alias))*)start)[i];
  return sum;
}

HG_INLINE __u16 checksum_of(__u64 sum) {
  sum = (sum & 0xffffffff) + (sum >> 32);
#pragma unroll
  for (int i = 0; i < 3; i++) sum = (sum & 0xffff) + (sum >> 16);
  return ~sum;
}

HG_INLINE bool swap_link_addresses(struct xdp_md* context) {
  __u8 addresses[3 * ETH_ALEN];
  return config.bare_ip || (!bpf_xdp_load_bytes(context, 0, addresses, 2 * ETH_ALEN) &&
                            (__builtin_memcpy(addresses + 2 * ETH_ALEN, addresses, ETH_ALEN),
                             !bpf_xdp_store_bytes(context, 0, addresses + ETH_ALEN, 2 * ETH_ALEN)));
}

// The frame keeps its VLAN tags and its length, and what the answer leaves over is padding: newer
// kernels refuse a member of libxdp's dispatcher that resizes a frame. `mss` is 0 for no option.
__noinline verdict_t send_syn_ack(struct xdp_md* context, const struct inspection* in,
                                  __u32 sequence, __u32 acknowledgement, __u32 mss) {
  if (!in) return DROP(HG_SYN_FLOOD);
  const __u32 tcp_bytes = mss ? sizeof(struct tcphdr) + sizeof(__be32) : sizeof(struct tcphdr);
  struct syn_ack answer = {.tcp = {.source = in->tcp.dest,
                                   .dest = in->tcp.source,
                                   .seq = bpf_htonl(sequence),
                                   .ack_seq = bpf_htonl(acknowledgement),
                                   .doff = tcp_bytes / 4,
                                   .syn = 1,
                                   .ack = 1,
                                   .window = 0xffff},
                           .mss_option = mss ? bpf_htonl(0x02040000 | mss) : 0};
  __u64 sum = sum_words(&answer.tcp, sizeof(answer.tcp)) + answer.mss_option +
              bpf_htons(IPPROTO_TCP + tcp_bytes);
  __u32 offset = in->packet.network_offset;
  long error;
  if (in->is_ipv6) {
    answer.ip.v6 = (struct ipv6hdr){.version = 6,
                                    .payload_len = bpf_htons(tcp_bytes),
                                    .nexthdr = IPPROTO_TCP,
                                    .hop_limit = ANSWER_HOP_LIMIT,
                                    .saddr = in->ip.v6.daddr,
                                    .daddr = in->ip.v6.saddr};
    sum += sum_words(&in->tuple, 2 * sizeof(struct in6_addr));
    error = bpf_xdp_store_bytes(context, offset, &answer.ip, sizeof(answer.ip.v6));
    offset += sizeof(answer.ip.v6);
  } else {
    answer.ip.v4 = (struct iphdr){.version = 4,
                                  .ihl = sizeof(struct iphdr) / 4,
                                  .tot_len = bpf_htons(sizeof(struct iphdr) + tcp_bytes),
                                  .frag_off = bpf_htons(0x4000),  // do not fragment
                                  .ttl = ANSWER_HOP_LIMIT,
                                  .protocol = IPPROTO_TCP,
                                  .saddr = in->ip.v4.daddr,
                                  .daddr = in->ip.v4.saddr};
    answer.ip.v4.check = checksum_of(sum_words(&answer.ip, sizeof(answer.ip.v4)));
    sum += sum_words(&in->tuple, 2 * sizeof(__be32));
    error = bpf_xdp_store_bytes(context, offset, &answer.ip, sizeof(answer.ip.v4));
    offset += sizeof(answer.ip.v4);
  }
  answer.tcp.check = checksum_of(sum);
  error |= mss ? bpf_xdp_store_bytes(context, offset, &answer.tcp, sizeof(answer.tcp) + 4)
               : bpf_xdp_store_bytes(context, offset, &answer.tcp, sizeof(answer.tcp));
  return error || !swap_link_addresses(context) ? DROP(HG_SYN_FLOOD) : ANSWER(HG_SYN_ANSWERED);
}

// The acknowledgement is wrong, so a real client returns it in a reset (RFC 9293, 3.10.7.3). It
// lies less than 64 KiB behind the SYN's sequence number, or the client's firewall would drop it.
HG_INLINE verdict_t send_challenge(struct xdp_md* context, const struct inspection* in) {
  const __u32 bits = token_bits(in->hash, in->now_ns >> EPOCH_SHIFT);
  const __u32 sequence = bpf_ntohl(in->tcp.seq);
  return send_syn_ack(context, in, bits, sequence - ((sequence - bits) & TOKEN_MASK), 0);
}

// The listener's own SYN cookie. CONTINUE if its queue has room, so that it wants the SYN itself.
__noinline verdict_t send_cookie(struct xdp_md* context, struct inspection* in) {
  if (!in) return DROP(HG_SYN_FLOOD);
  __u64 tcp_bytes = in->tcp.doff * 4;
  barrier_var(tcp_bytes);
  if (tcp_bytes < sizeof(in->tcp) || tcp_bytes > MAX_TCP_HEADER_BYTES ||
      bpf_xdp_load_bytes(context, in->packet.transport_offset, in->tcp_bytes, tcp_bytes))
    return DROP(HG_SYN_FLOOD);
  struct bpf_sock* socket = find_tcp_socket(context, in);
  if (!socket) return send_challenge(context, in);
  __s64 cookie = -ENOENT;
  if (socket->state == BPF_TCP_LISTEN)
    cookie = bpf_tcp_gen_syncookie(socket, &in->ip, sizeof(in->ip), &in->tcp, tcp_bytes);
  bpf_sk_release(socket);
  if (cookie < 0) return CONTINUE;
  const __u32 mss = tcp_bytes > sizeof(in->tcp) ? (__u16)(cookie >> 32) : 0;
  return send_syn_ack(context, in, cookie, bpf_ntohl(in->tcp.seq) + 1, mss);
}
