// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The programs that headgate's is timed beside.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

// What the means of measuring cost by themselves.
SEC("xdp")
int empty(struct xdp_md* context) { return XDP_PASS; }

SEC("xdp")
int drop_all(struct xdp_md* context) { return XDP_DROP; }

// The least that a defence against SYNs must do.
SEC("xdp")
int answer_all(struct xdp_md* context) { return XDP_TX; }

// The same for stray packets over IPv4, of which only the kernel knows the owner.
SEC("xdp")
int look_up_all(struct xdp_md* context) {
  const struct iphdr* ip = (void*)(long)context->data + ETH_HLEN;
  const __be16* ports = (const void*)(ip + 1);
  if ((const void*)(ports + 2) > (void*)(long)context->data_end) return XDP_DROP;
  struct bpf_sock_tuple tuple = {.ipv4 = {ip->saddr, ip->daddr, ports[0], ports[1]}};
  struct bpf_sock* socket =
      ip->protocol == IPPROTO_TCP
          ? bpf_skc_lookup_tcp(context, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0)
          : bpf_sk_lookup_udp(context, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
  if (socket) bpf_sk_release(socket);
  return XDP_DROP;
}

// The textbook limiter: token buckets in LRU hashes, and a trie from address to ASN. An LRU value
// cannot hold a lock, so CPUs race for a bucket, which only makes it faster.

#define BILLION 1000000000LL

struct rate {
  __s64 per_second;
  __s64 burst;
};

struct tokens {
  __s64 billionths;
  __s64 refilled_ns;
};

struct route4 {
  __u32 length;
  __be32 address;
};

struct route6 {
  __u32 length;
  struct in6_addr address;
};

#define TABLE(name, map_type, key_type, value_type, entries, flags) \
  struct {                                                          \
    __uint(type, BPF_MAP_TYPE_##map_type);                          \
    __type(key, key_type);                                          \
    __type(value, value_type);                                      \
    __uint(max_entries, entries);                                   \
    __uint(map_flags, flags);                                       \
  } name SEC(".maps")

TABLE(rates, ARRAY, __u32, struct rate[2], 1, 0);  // of a client, then of an ASN
TABLE(clients, LRU_HASH, __u64, struct tokens, 1000000, 0);
TABLE(asns, LRU_HASH, __u64, struct tokens, 200000, 0);
TABLE(routes4, LPM_TRIE, struct route4, __u32, 2000000, BPF_F_NO_PREALLOC);
TABLE(routes6, LPM_TRIE, struct route6, __u32, 2000000, BPF_F_NO_PREALLOC);

static __always_inline bool spend(void* table, __u64 owner, const struct rate* rate, __s64 now_ns) {
  const __s64 most = rate->burst * BILLION;
  struct tokens* tokens = bpf_map_lookup_elem(table, &owner);
  if (!tokens) {
    bpf_map_update_elem(table, &owner, &(struct tokens){most - BILLION, now_ns}, BPF_NOEXIST);
    return true;
  }
  __s64 held = tokens->billionths + (now_ns - tokens->refilled_ns) * rate->per_second;
  if (held > most) held = most;
  if (held < BILLION) return false;
  *tokens = (struct tokens){held - BILLION, now_ns};
  return true;
}

static __always_inline int limit(__u64 client, void* routes, const void* route) {
  const struct rate* rate = bpf_map_lookup_elem(&rates, &(__u32){0});
  if (!rate) return XDP_ABORTED;
  const __s64 now_ns = bpf_ktime_get_ns();
  if (!spend(&clients, client, &rate[0], now_ns)) return XDP_DROP;
  const __u32* asn = bpf_map_lookup_elem(routes, route);
  return !asn || spend(&asns, *asn, &rate[1], now_ns) ? XDP_PASS : XDP_DROP;
}

SEC("xdp")
int textbook(struct xdp_md* context) {
  const void* end = (void*)(long)context->data_end;
  const struct ethhdr* ethernet = (void*)(long)context->data;
  const struct iphdr* ipv4 = (void*)(ethernet + 1);
  const struct ipv6hdr* ipv6 = (void*)(ethernet + 1);
  if ((void*)(ipv4 + 1) > end) return XDP_PASS;
  if (ethernet->h_proto == bpf_htons(ETH_P_IP))
    return limit(ipv4->saddr, &routes4, &(struct route4){32, ipv4->saddr});
  if (ethernet->h_proto == bpf_htons(ETH_P_IPV6) && (void*)(ipv6 + 1) <= end)
    return limit(*(__u64*)&ipv6->saddr, &routes6, &(struct route6){128, ipv6->saddr});
  return XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
