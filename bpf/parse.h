// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// From a frame to its flow key, and the few other facts that a policy can ask about.
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include "packet.h"

#include <bpf/bpf_endian.h>

// Linux strips any number of priority tags, so a frame with more than these is dropped: passing it
// would pass a packet whose source was never seen.
#define MAX_VLAN_TAGS 4
#define MAX_EXTENSION_HEADERS 8

#define IPV4_FRAGMENT_OFFSET 0x1fff
#define IPV4_MORE_FRAGMENTS 0x2000
#define IPV6_FRAGMENT_OFFSET 0xfff8
#define NAT64_PREFIX 0x0064ff9b00000000
#define TCP_FLAGS_OFFSET 13
#define TCP_SYN 0x02
#define TCP_ACK 0x10

// Room for the headers of a frame that has to be copied to be read: see parse_scattered().
struct header_copies {
  struct xdp_md* context;
  __u64 frame_bytes;
  __u8 link[ETH_HLEN + MAX_VLAN_TAGS * 4 + 2];
  __u8 network[sizeof(struct ipv6hdr)];
  __u8 transport[16];
};

// A place in the packet. `left` is what the IP header says remains: padding beyond that is the
// sender's to choose, and must not be read as the header that a short fragment left out.
struct cursor {
  const __u8* at;
  const __u8* end;
  __s64 left;
  // Null where the frame is read in place. It is a constant, so that parser has no trace of these.
  struct header_copies* copies;
  __u64 offset;  // of the copied header within the frame
};

// Points the cursor at a copy of the frame from `offset` on, as far as either goes.
HG_INLINE void copy_header(struct cursor* cursor, __u64 offset, __u8* copy, const __u64 room) {
  __s64 bytes = cursor->copies->frame_bytes - offset;
  barrier_var(bytes);
  if (bytes > (__s64)room) bytes = room;
  barrier_var(bytes);
  if (bytes < 1 || bpf_xdp_load_bytes(cursor->copies->context, offset, copy, bytes)) bytes = 0;
  cursor->offset = offset;
  cursor->at = copy;
  cursor->end = copy + bytes;
}

HG_INLINE bool has_bytes(const struct cursor* cursor, const int bytes) {
  return likely(cursor->at + bytes <= cursor->end) && likely(cursor->left >= bytes);
}

// Moves on from the IP header, or from beyond it.
HG_INLINE void skip(struct cursor* cursor, __u64 bytes) {
  struct header_copies* copies = cursor->copies;
  if (copies) {
    copy_header(cursor, cursor->offset + bytes, copies->transport, sizeof(copies->transport));
  } else {
    cursor->at += bytes;
  }
  cursor->left -= bytes;
}

HG_INLINE __u32 read16(const __u8* at) { return bpf_ntohs(*(const __be16*)at); }

HG_INLINE struct hg_address read_ipv6(const __u8* at) {
  const __be64* halves = (const __be64*)at;
  return (struct hg_address){bpf_be64_to_cpu(halves[0]), bpf_be64_to_cpu(halves[1])};
}

// Senders that merge segments beyond 64 KiB leave the length field at zero.
HG_INLINE __s64 stated_length(__be16 field) { return field ? bpf_ntohs(field) : 1 << 20; }

HG_INLINE void parse_ports(const struct cursor* cursor, struct packet* packet, const bool tcp) {
  if (unlikely(!has_bytes(cursor, 4))) {
    packet->kind = tcp ? HG_KIND_TCP_HIDDEN : HG_KIND_UDP_HIDDEN;
    return;
  }
  packet->flow.sport = read16(cursor->at);
  packet->flow.dport = read16(cursor->at + 2);
  if (!tcp) {
    packet->kind = HG_KIND_UDP;
    return;
  }
  // A fragment that ends before the flags may be hiding a SYN.
  const __u8 flags =
      has_bytes(cursor, TCP_FLAGS_OFFSET + 1) ? cursor->at[TCP_FLAGS_OFFSET] : TCP_SYN;
  packet->tcp_flags = flags;
  packet->kind = (flags & (TCP_SYN | TCP_ACK)) == TCP_SYN ? HG_KIND_SYN : HG_KIND_TCP;
}

HG_INLINE __u32 later_fragment_kind(__u8 protocol, const __u8 icmp) {
  if (protocol == IPPROTO_TCP) return HG_KIND_TCP_FRAGMENT;
  if (protocol == IPPROTO_UDP) return HG_KIND_UDP_FRAGMENT;
  return protocol == icmp ? HG_KIND_ICMP : HG_KIND_OTHER;
}

HG_INLINE __u32 icmp4_link(const struct cursor* cursor) {
  enum { UNREACHABLE = 3, FRAGMENTATION_NEEDED = 4 };
  if (!has_bytes(cursor, 2)) return NOT_LINK;
  return cursor->at[0] == UNREACHABLE && cursor->at[1] == FRAGMENTATION_NEEDED ? HG_LINK_PATH_MTU
                                                                               : NOT_LINK;
}

HG_INLINE __u32 icmp6_link(const struct cursor* cursor, const struct ipv6hdr* ip) {
  enum { TOO_BIG = 2, LISTENER_QUERY = 130, ROUTER_SOLICITATION = 133, REDIRECT = 137 };
  if (!has_bytes(cursor, 1)) return NOT_LINK;
  const __u8 type = cursor->at[0];
  if (type == TOO_BIG) return HG_LINK_PATH_MTU;
  // No router forwards a packet with this hop limit, or one from a link-local source.
  if (type >= ROUTER_SOLICITATION && type <= REDIRECT && ip->hop_limit == 255)
    return HG_LINK_NEIGHBOUR;
  // A switch stops delivering solicitations to a host that does not answer these queries.
  if (type == LISTENER_QUERY && ip->saddr.s6_addr16[0] == bpf_htons(0xfe80))
    return HG_LINK_NEIGHBOUR;
  return NOT_LINK;
}

HG_INLINE verdict_t parse_ipv4(struct cursor* cursor, struct packet* packet) {
  enum { DHCP_SERVER = 67, DHCP_CLIENT = 68 };
  const struct iphdr* ip = (const void*)cursor->at;
  if (unlikely((const __u8*)(ip + 1) > cursor->end)) return PASS(HG_NO_RULE);
  packet->family = HG_IPV4;
  packet->flow.saddr.low = HG_IPV4_MARK | bpf_ntohl(ip->saddr);
  packet->flow.daddr.low = HG_IPV4_MARK | bpf_ntohl(ip->daddr);
  packet->flow.protocol = ip->protocol;
  packet->leading = packet->flow.saddr.low << 32;
  cursor->left = stated_length(ip->tot_len);
  skip(cursor, ip->ihl * 4);

  if (unlikely(ip->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET | IPV4_MORE_FRAGMENTS)))
    packet->fragment_offset = packet->network_offset + offsetof(struct iphdr, id);
  if (unlikely(ip->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET))) {
    packet->kind = later_fragment_kind(ip->protocol, IPPROTO_ICMP);
  } else if (ip->protocol == IPPROTO_TCP) {
    parse_ports(cursor, packet, true);
  } else if (ip->protocol == IPPROTO_UDP) {
    parse_ports(cursor, packet, false);
    if (unlikely(packet->flow.dport == DHCP_CLIENT) && packet->flow.sport == DHCP_SERVER)
      packet->link = HG_LINK_DHCP;
  } else if (ip->protocol == IPPROTO_ICMP) {
    packet->kind = HG_KIND_ICMP;
    packet->link = icmp4_link(cursor);
  } else {
    packet->kind = HG_KIND_OTHER;
  }
  return CONTINUE;
}

HG_INLINE bool is_extension(__u8 protocol) {
  return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
         protocol == IPPROTO_FRAGMENT || protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_AH;
}

// What walk_extensions() found: the chain's length in bytes, the protocol after it, and these.
#define CHAIN_PROTOCOL_SHIFT 16
#define CHAIN_BYTES_MASK 0x7fff
#define CHAIN_LATER_FRAGMENT (1 << 24)
#define CHAIN_HIDDEN (1 << 25)
#define CHAIN_FRAGMENT_SHIFT 32  // where in the frame the fragment header is

// Not inlined, and on numbers that the verifier knows nothing about. With pointers into the packet,
// that of Linux 6.1 walks each order of headers by itself, which is most of what it will allow.
__noinline __u64 walk_extensions(struct xdp_md* context, __u64 start, __u64 end, __u64 protocol) {
  __u64 offset = start;
  __u64 fragment = 0;
#pragma nounroll
  for (int i = 0; i < MAX_EXTENSION_HEADERS; i++) {
    __u8 header[8] __attribute__((aligned(8)));
    if (offset + sizeof(header) > end ||
        bpf_xdp_load_bytes(context, offset, header, sizeof(header)))
      break;
    const __u32 next = header[0] << CHAIN_PROTOCOL_SHIFT;
    if (protocol == IPPROTO_FRAGMENT) {
      fragment = offset << CHAIN_FRAGMENT_SHIFT;
      offset += 8;
      if (read16(header + 2) & IPV6_FRAGMENT_OFFSET)
        return fragment | next | CHAIN_LATER_FRAGMENT | (offset - start);
    } else {
      offset += protocol == IPPROTO_AH ? (header[1] + 2) * 4 : (header[1] + 1) * 8;
    }
    protocol = header[0];
    if (!is_extension(protocol)) return fragment | next | (offset - start);
  }
  return fragment | CHAIN_HIDDEN;
}

// Returns whether the cursor reached the transport header. If not, the packet's kind is set.
HG_INLINE bool skip_extensions(struct xdp_md* context, struct cursor* cursor, struct packet* packet,
                               __u8* protocol) {
  const __u64 start =
      cursor->copies ? cursor->offset : (__u64)(cursor->at - (const __u8*)(long)context->data);
  const __u64 chain = walk_extensions(context, start, start + cursor->left, *protocol);
  *protocol = chain >> CHAIN_PROTOCOL_SHIFT;
  packet->fragment_offset = chain >> CHAIN_FRAGMENT_SHIFT;
  skip(cursor, chain & CHAIN_BYTES_MASK);
  if (chain & (CHAIN_HIDDEN | CHAIN_LATER_FRAGMENT)) {
    packet->flow.protocol = *protocol;
    packet->kind =
        chain & CHAIN_HIDDEN ? HG_KIND_HIDDEN : later_fragment_kind(*protocol, IPPROTO_ICMPV6);
    return false;
  }
  return true;
}

// Whether the source is in ::ffff:0:0/96, or in NAT64's 64:ff9b::/96.
HG_INLINE bool stands_for_ipv4(const struct packet* packet) {
  if (!packet->flow.saddr.high) return packet->flow.saddr.low >> 32 == HG_IPV4_MARK >> 32;
  return packet->flow.saddr.high == NAT64_PREFIX && !(packet->flow.saddr.low >> 32);
}

HG_INLINE verdict_t parse_ipv6(struct xdp_md* context, struct cursor* cursor,
                               struct packet* packet) {
  enum { DHCP_CLIENT = 546 };
  const struct ipv6hdr* ip = (const void*)cursor->at;
  if (unlikely((const __u8*)(ip + 1) > cursor->end)) return PASS(HG_NO_RULE);
  packet->flow.saddr = read_ipv6(cursor->at + offsetof(struct ipv6hdr, saddr));
  packet->flow.daddr = read_ipv6(cursor->at + offsetof(struct ipv6hdr, daddr));
  packet->family = HG_IPV6;
  packet->leading = packet->flow.saddr.high;
  if (unlikely(!(packet->flow.saddr.high >> 56)) && stands_for_ipv4(packet)) {
    packet->flow.saddr.high = 0;
    packet->flow.saddr.low |= HG_IPV4_MARK;
    packet->family = HG_IPV4;
    packet->leading = packet->flow.saddr.low << 32;
  }
  skip(cursor, sizeof(*ip));
  cursor->left = stated_length(ip->payload_len);

  __u8 protocol = ip->nexthdr;
  if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP && is_extension(protocol) &&
      !skip_extensions(context, cursor, packet, &protocol))
    return CONTINUE;
  packet->flow.protocol = protocol;
  if (protocol == IPPROTO_TCP) {
    parse_ports(cursor, packet, true);
  } else if (protocol == IPPROTO_UDP) {
    parse_ports(cursor, packet, false);
    // Unlike those of IPv4, these servers may answer from any port.
    if (unlikely(packet->flow.dport == DHCP_CLIENT)) packet->link = HG_LINK_DHCP;
  } else if (protocol == IPPROTO_ICMPV6) {
    packet->kind = HG_KIND_ICMP;
    packet->link = icmp6_link(cursor, ip);
  } else {
    packet->kind = HG_KIND_OTHER;
  }
  return CONTINUE;
}

HG_INLINE bool is_vlan(__be16 type) {
  return type == bpf_htons(ETH_P_8021Q) || type == bpf_htons(ETH_P_8021AD);
}

// Moves to the network header and returns its EtherType, or 0.
HG_INLINE __be16 skip_link_layer(struct cursor* cursor) {
  if (unlikely(config.bare_ip)) {
    if (cursor->at + 1 > cursor->end) return 0;
    const __u8 version = cursor->at[0] >> 4;
    return version == 4 ? bpf_htons(ETH_P_IP) : version == 6 ? bpf_htons(ETH_P_IPV6) : 0;
  }
  cursor->at += ETH_HLEN;
  if (unlikely(cursor->at > cursor->end)) return 0;
  __be16 type = *(const __be16*)(cursor->at - sizeof(__be16));
  if (likely(type == bpf_htons(ETH_P_IP) || type == bpf_htons(ETH_P_IPV6))) return type;
#pragma nounroll
  for (int i = 0; unlikely(is_vlan(type)) && i < MAX_VLAN_TAGS; i++) {
    if (cursor->at + 4 > cursor->end) return 0;
    type = *(const __be16*)(cursor->at + 2);
    cursor->at += 4;
  }
  return type;
}

HG_INLINE verdict_t parse_network(struct xdp_md* context, __be16 type, struct cursor* cursor,
                                  struct packet* packet) {
  if (type == bpf_htons(ETH_P_IP)) return parse_ipv4(cursor, packet);
  if (type == bpf_htons(ETH_P_IPV6)) return parse_ipv6(context, cursor, packet);
  if (is_vlan(type)) return DROP(HG_MALFORMED);
  return type == bpf_htons(ETH_P_ARP) ? PASS(HG_LINK) : PASS(HG_NO_RULE);
}

// A frame of several buffers may have its headers in any of them: at a jumbo MTU, mlx5 leaves the
// first one empty. This is the same parser, on a copy of each header.
__noinline verdict_t parse_scattered(struct xdp_md* context, struct packet* packet) {
  if (!packet) return PASS(HG_NO_RULE);
  *packet = (struct packet){.bytes = packet->bytes, .link = NOT_LINK};
  struct header_copies copies = {context, packet->bytes};
  struct cursor cursor = {.copies = &copies};
  copy_header(&cursor, 0, copies.link, sizeof(copies.link));
  const __be16 type = skip_link_layer(&cursor);
  copy_header(&cursor, cursor.at - copies.link, copies.network, sizeof(copies.network));
  packet->network_offset = cursor.offset;
  const verdict_t verdict = parse_network(context, type, &cursor, packet);
  packet->transport_offset = cursor.offset;
  return verdict;
}

// Asking the kernel for a frame's length costs a fifth of a drop, so a plain frame whose IP packet
// ends within the first buffer is taken to end there. Only its padding could lie in another.
// Limits in bytes never rely on this.
HG_INLINE verdict_t parse(struct xdp_md* context, struct packet* packet) {
  const __u8* start = (void*)(long)context->data;
  struct cursor cursor = {start, (void*)(long)context->data_end, 1 << 20};
  packet->bytes = cursor.end - start;
  const __be16 type = skip_link_layer(&cursor);
  packet->network_offset = cursor.at - start;
  const verdict_t verdict = parse_network(context, type, &cursor, packet);
  packet->transport_offset = cursor.at - start;
  const __s64 unread_bytes = cursor.end - cursor.at;
  if (!config.counts_bytes && likely(packet->bytes <= ETH_FRAME_LEN && cursor.left <= unread_bytes))
    return verdict;

  const __u32 frame_bytes = bpf_xdp_get_buff_len(context);
  if (likely(frame_bytes == packet->bytes)) return verdict;
  packet->bytes = frame_bytes;
  // The parser stops at the last header that it wants, and none is longer than that of IPv6.
  return unread_bytes >= (__s64)sizeof(struct ipv6hdr) ? verdict : parse_scattered(context, packet);
}
