// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The headers in this folder are compiled both into the XDP program and into the daemon.
#pragma once

#include <linux/types.h>

#ifdef __cplusplus
#define HG_ASSERT static_assert
#else
#define HG_ASSERT _Static_assert
#endif

// A size alone would miss reordered fields.
#define HG_SIZE(type, bytes) HG_ASSERT(sizeof(struct type) == (bytes), "layout changed")
#define HG_OFFSET(type, field, bytes) \
  HG_ASSERT(__builtin_offsetof(struct type, field) == (bytes), "field moved")

#define HG_INLINE static inline __attribute__((always_inline))

// Addresses are two host-order halves of 128 bits, with IPv4 at ::ffff:0:0/96.
#define HG_IPV4_MARK 0xffff00000000ULL

struct hg_address {
  __u64 high;
  __u64 low;
};
HG_SIZE(hg_address, 16);
HG_OFFSET(hg_address, low, 8);

enum hg_family { HG_IPV4, HG_IPV6, HG_FAMILIES };

#define HG_MAX_RULES 64
#define HG_LIMITS_PER_RULE 8

// Traffic that keeps the link alive and can be forged. Each kind has a budget, which is laid out
// as one more rule after the policy's.
enum hg_link { HG_LINK_NEIGHBOUR, HG_LINK_DHCP, HG_LINK_PATH_MTU, HG_LINK_KINDS };

// A limit's number is its rule's times HG_LIMITS_PER_RULE, plus its place in that rule.
#define HG_MAX_LIMITS 536
HG_ASSERT(HG_MAX_LIMITS == (HG_MAX_RULES + HG_LINK_KINDS) * HG_LIMITS_PER_RULE, "limits");

enum hg_per { HG_PER_IP, HG_PER_SUBNET, HG_PER_ASN, HG_PER_COUNTRY, HG_PER_HOST, HG_PERS };
