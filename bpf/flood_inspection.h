// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// A packet that the flood defences take a closer look at, and who on the host owns it.
#pragma once

#include <linux/errno.h>
#include <linux/tcp.h>

#include "parse.h"
#include "source_buckets.h"

#define TCP_FIN 0x01
#define TCP_RST 0x04
#define MAX_TCP_HEADER_BYTES 60

union ip_header {
  struct iphdr v4;
  struct ipv6hdr v6;
};

struct inspection {
  struct packet packet;
  __u64 now_ns;
  __u64 hash;       // of the addresses and ports
  __u64 own_at_ns;  // when the destination was last found among the host's addresses
  __u32 is_ipv6;
  __u32 handshake;  // for struct match
  union ip_header ip;
  union {
    struct tcphdr tcp;  // zeros if the packet has too little of it
    __u8 tcp_bytes[MAX_TCP_HEADER_BYTES + 4];
  };
  struct bpf_sock_tuple tuple;
};

// The stack has no room for it.
struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __type(key, __u32);
  __type(value, struct inspection);
  __uint(max_entries, 1);
} hg_inspection SEC(".maps");

// Linux 6.1 forgets a value's bounds at many operations, so the mask must come last.
HG_INLINE __u64 index_below(__u64 bits, const __u64 power_of_two) {
  barrier_var(bits);
  return bits & (power_of_two - 1);
}

HG_INLINE struct hg_flood_tables* flood_tables(void) { return array_lookup(&hg_flood_tables, 0); }

HG_INLINE __u64 hash_address(const struct hg_address* address, __u64 seed) {
  return hash64(hash64(address->high ^ seed) ^ address->low);
}

HG_INLINE bool load_headers(struct xdp_md* context, struct inspection* in) {
  const struct packet* packet = &in->packet;
  if (bpf_xdp_load_bytes(context, packet->network_offset, &in->ip, sizeof(in->ip.v4))) return false;
  in->is_ipv6 = in->ip.v4.version == 6;
  const __be16 sport = bpf_htons(packet->flow.sport), dport = bpf_htons(packet->flow.dport);
  if (in->is_ipv6) {
    if (bpf_xdp_load_bytes(context, packet->network_offset, &in->ip, sizeof(in->ip.v6)))
      return false;
    __builtin_memcpy(in->tuple.ipv6.saddr, &in->ip.v6.saddr, sizeof(struct in6_addr));
    __builtin_memcpy(in->tuple.ipv6.daddr, &in->ip.v6.daddr, sizeof(struct in6_addr));
    in->tuple.ipv6.sport = sport;
    in->tuple.ipv6.dport = dport;
  } else {
    in->tuple.ipv4 = (typeof(in->tuple.ipv4)){in->ip.v4.saddr, in->ip.v4.daddr, sport, dport};
  }
  if (packet->kind <= HG_KIND_TCP &&
      bpf_xdp_load_bytes(context, packet->transport_offset, &in->tcp, sizeof(in->tcp)))
    in->tcp = (struct tcphdr){};
  return true;
}

// From the start of the IP header.
HG_INLINE __u32 ip_packet_bytes(const struct inspection* in) {
  return in->is_ipv6 ? sizeof(in->ip.v6) + bpf_ntohs(in->ip.v6.payload_len)
                     : bpf_ntohs(in->ip.v4.tot_len);
}

// A flood keeps to one destination, which is looked up once in each tick of the coarse clock.
HG_INLINE bool is_own_address(struct inspection* in, const struct hg_address* destination) {
  const struct hg_address* last = &in->packet.flow.daddr;
  if (in->own_at_ns == in->now_ns && last->low == destination->low &&
      last->high == destination->high)
    return true;
  if (!bpf_map_lookup_elem(&hg_own_addrs, destination)) return false;
  in->own_at_ns = in->now_ns;
  return true;
}

// Returns whether the packet is for this host. What it routes or bridges has its sockets elsewhere,
// and its replies may take another path, so no defence touches that.
__noinline int begin_inspection(struct xdp_md* context, const struct packet* packet,
                                struct inspection* in) {
  if (!packet || !in || floods.is_blind) return false;
  const __u8* frame = (void*)(long)context->data;
  const bool has_link_header = !config.bare_ip && frame + 1 <= (__u8*)(long)context->data_end;
  if (has_link_header && frame[0] & 1) return false;  // multicast
  const struct hg_address destination = packet->flow.daddr;
  if (!is_own_address(in, &destination)) return false;
  in->packet = *packet;
  in->handshake = NO_HANDSHAKE;
  const __u64 ports = (__u64)packet->flow.sport << 16 | packet->flow.dport;
  in->hash =
      hash64(hash_address(&packet->flow.saddr, floods.secret[0]) ^ ports ^ destination.low << 32);
  return load_headers(context, in);
}

// The members of the kernel's structures that are read here. libbpf finds their offsets.
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct sock {
  __u32 sk_ack_backlog;
  __u32 sk_max_ack_backlog;
};
struct tcp_request_sock {
  __u32 snt_isn;
};
struct ip_ct_tcp_state {
  __u32 td_end;
};
struct ip_ct_tcp {
  struct ip_ct_tcp_state seen[2];
};
union nf_conntrack_proto {
  struct ip_ct_tcp tcp;
};
struct nf_conn {
  unsigned long status;
  union nf_conntrack_proto proto;
};
#pragma clang attribute pop

struct bpf_ct_opts {
  __s32 netns_id;
  __s32 error;
  __u8 l4proto;
  __u8 dir;
  __u8 reserved[2];
};
extern struct nf_conn* bpf_xdp_ct_lookup(struct xdp_md*, struct bpf_sock_tuple*, __u32,
                                         struct bpf_ct_opts*, __u32)
__ksym __weak;
extern void bpf_ct_release(struct nf_conn*) __ksym __weak;

enum owner {
  NO_OWNER,
  OPEN_PORT,  // a listener or an unconnected socket, which takes any sender
  KNOWN_FLOW,
  CONNECTION,  // the sender has shown that it gets the host's packets, or the host spoke first
};

HG_INLINE __u32 tuple_bytes(const struct inspection* in) {
  return in->is_ipv6 ? sizeof(in->tuple.ipv6) : sizeof(in->tuple.ipv4);
}

// Sockets are found in one network namespace only. Conntrack knows what NAT takes to the others.
__noinline enum owner find_tracked_flow(struct xdp_md* context, struct inspection* in) {
  enum { SEEN_REPLY = 1 << 1, ASSURED = 1 << 2, DST_NAT = 1 << 5, REPLY = 1 };
  if (!config.has_conntrack || !in || in->now_ns < floods.no_flows_until_ns) return NO_OWNER;
  // The kernel wants both on the stack.
  struct bpf_sock_tuple tuple = in->tuple;
  struct bpf_ct_opts options = {BPF_F_CURRENT_NETNS, .l4proto = in->packet.flow.protocol};
  struct nf_conn* flow =
      in->is_ipv6
          ? bpf_xdp_ct_lookup(context, &tuple, sizeof(tuple.ipv6), &options, sizeof(options))
          : bpf_xdp_ct_lookup(context, &tuple, sizeof(tuple.ipv4), &options, sizeof(options));
  if (!flow) return NO_OWNER;
  const __u64 status = flow->status;
  const __u32 next_sequence = flow->proto.tcp.seen[REPLY].td_end;
  bpf_ct_release(flow);
  if (options.dir == REPLY) return CONNECTION;

  const bool is_udp = in->packet.flow.protocol == IPPROTO_UDP;
  struct hg_flood_tables* tables = flood_tables();
  if (status & DST_NAT && tables) {
    tables->is_published[index_below(is_udp, 2)][in->packet.flow.dport] = true;
    if (!floods.has_published_ports) floods.has_published_ports = true;
  }
  if (status & ASSURED) return CONNECTION;
  // Any packet that gets through makes an entry, so one without a reply shows nothing.
  if (!(status & SEEN_REPLY)) return NO_OWNER;
  return !is_udp && bpf_ntohl(in->tcp.ack_seq) == next_sequence ? CONNECTION : KNOWN_FLOW;
}

HG_INLINE bool is_published(const struct hg_flood_tables* tables, const bool is_udp, __u16 port) {
  return config.has_conntrack && floods.has_published_ports && tables->is_published[is_udp][port];
}

// Unlike bpf_sk_lookup_tcp(), this also finds request and TIME_WAIT sockets.
HG_INLINE struct bpf_sock* find_tcp_socket(struct xdp_md* context, struct inspection* in) {
  return bpf_skc_lookup_tcp(context, &in->tuple, tuple_bytes(in), BPF_F_CURRENT_NETNS, 0);
}

HG_INLINE enum owner owner_of_socket(struct bpf_sock* socket, struct inspection* in) {
  if (socket->state == BPF_TCP_LISTEN) {
    const bool has_cookie =
        !bpf_tcp_check_syncookie(socket, &in->ip, sizeof(in->ip), &in->tcp, sizeof(in->tcp));
    return has_cookie ? CONNECTION : OPEN_PORT;
  }
  if (socket->state == BPF_TCP_TIME_WAIT) return KNOWN_FLOW;
  const struct tcp_request_sock* request = bpf_skc_to_tcp_request_sock(socket);
  return !request || bpf_ntohl(in->tcp.ack_seq) == request->snt_isn + 1 ? CONNECTION : KNOWN_FLOW;
}

__noinline enum owner find_tcp_owner(struct xdp_md* context, struct inspection* in) {
  if (!in) return NO_OWNER;
  enum owner owner = NO_OWNER;
  struct bpf_sock* socket = find_tcp_socket(context, in);
  if (socket) {
    owner = owner_of_socket(socket, in);
    bpf_sk_release(socket);
  }
  // A port that DNAT forwards may have a listener too, as Docker's do.
  return owner > OPEN_PORT ? owner : find_tracked_flow(context, in) ?: owner;
}

__noinline enum owner find_udp_owner(struct xdp_md* context, struct inspection* in) {
  if (!in) return NO_OWNER;
  struct bpf_sock* socket =
      bpf_sk_lookup_udp(context, &in->tuple, tuple_bytes(in), BPF_F_CURRENT_NETNS, 0);
  if (socket) {
    const bool is_connected = socket->state == BPF_TCP_ESTABLISHED;
    bpf_sk_release(socket);
    return is_connected ? CONNECTION : OPEN_PORT;
  }
  const enum owner owner = find_tracked_flow(context, in);
  const struct hg_flood_tables* tables = flood_tables();
  return !owner && tables && is_published(tables, true, in->packet.flow.dport) ? OPEN_PORT : owner;
}

// The kernel then drops real SYNs too, so their handshakes say nothing about a flood.
__noinline int is_accept_queue_full(struct xdp_md* context, struct inspection* in) {
  struct bpf_sock* socket = in ? find_tcp_socket(context, in) : NULL;
  if (!socket) return false;
  const struct sock* listener = (const void*)bpf_skc_to_tcp_sock(socket);
  const bool is_full = listener && listener->sk_ack_backlog > listener->sk_max_ack_backlog;
  bpf_sk_release(socket);
  return is_full;
}
