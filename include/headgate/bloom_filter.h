// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// A Bloom filter says in one or two loads that an address is certainly not in a set.
//
// A client is an IPv4 address or an IPv6 /64. A range of a few clients marks each of them, so that
// a long list of single addresses does not cast suspicion on their neighbours. A wider one marks
// networks: /24s or /48s.
#pragma once

#include "headgate/layout.h"

#define HG_BLOOM_WORD_BITS 18
#define HG_BLOOM_WORDS (1 << HG_BLOOM_WORD_BITS)
#define HG_BLOOM_FOLD 8

// The parts of a filter that are worth a cache miss.
#define HG_BLOOM_NETWORKS 1
#define HG_BLOOM_FEW_CLIENTS 2
#define HG_BLOOM_MANY_CLIENTS 4

struct hg_bloom_filter {
  __u32 parts;
  __u32 clients_marked;
  // Two Bloom filters of the same clients. The small one stays in the cache, but fills up sooner.
  __u64 few_clients[HG_BLOOM_WORDS / HG_BLOOM_FOLD];
  __u64 many_clients[HG_BLOOM_WORDS];
  __u64 networks[HG_FAMILIES][HG_BLOOM_WORDS];  // a bit for each
};
HG_SIZE(hg_bloom_filter, 8 + (256 << 10) + (6 << 20));
HG_OFFSET(hg_bloom_filter, few_clients, 8);
HG_OFFSET(hg_bloom_filter, many_clients, 8 + (256 << 10));

HG_INLINE __u64 hg_bloom_hash(__u64 bits) { return bits * 0x9e3779b97f4a7c15ULL; }
HG_INLINE __u64 hg_bloom_word(__u64 hash) { return hash >> (64 - HG_BLOOM_WORD_BITS); }

HG_INLINE __u64 hg_ipv4_network_bit(__u64 low) { return (__u32)low >> 8; }

// The /48s of a /32 share a word, so that a wide range is quick to mark.
HG_INLINE __u64 hg_ipv6_network_bit(__u64 high) {
  return hg_bloom_word(hg_bloom_hash(high >> 32)) << 6 | hg_bloom_hash(high >> 16) >> 58;
}

// Of the first 64 bits of an address, within its family. Those of IPv4 end in zeros, which would
// leave half of the product empty.
HG_INLINE __u64 hg_client_hash(__u64 leading) { return hg_bloom_hash(leading ^ leading >> 32); }

HG_INLINE __u64 hg_client_bits(__u64 hash) {
  return 1ULL << (hash >> 40 & 63) | 1ULL << (hash >> 34 & 63) | 1ULL << (hash >> 28 & 63);
}
