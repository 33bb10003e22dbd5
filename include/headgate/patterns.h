// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// What orders the drops of a spent shared limit. Only hg_known is pinned.
#pragma once

#include "headgate/layout.h"
#include "headgate/state.h"

#define HG_IPV4_HEADER_BYTES 20
#define HG_IPV6_HEADER_BYTES 40
#define HG_HEADER_WORDS 10

// The numbers of which a pattern may ask a range.
enum hg_measure {
  HG_TTL,
  HG_LENGTH,           // of the IP packet
  HG_TRANSPORT_BYTES,  // after the IP header; 0 in a later IPv4 fragment
  HG_MEASURES,
};

// The start of an IP packet, without IPv4's options.
struct hg_headers {
  union {
    __u8 bytes[HG_HEADER_WORDS * 8];
    __u64 words[HG_HEADER_WORDS];
  };
  __u32 measures[HG_MEASURES];
  __u32 reserved;
};
HG_SIZE(hg_headers, 96);

// Fills in the measures from the bytes.
HG_INLINE void hg_measure_headers(struct hg_headers* headers) {
  const __u8* ip = headers->bytes;
  __u32* measures = headers->measures;
  if (ip[0] >> 4 == 6) {
    measures[HG_TTL] = ip[7];
    measures[HG_TRANSPORT_BYTES] = ip[4] << 8 | ip[5];
    measures[HG_LENGTH] = measures[HG_TRANSPORT_BYTES] + HG_IPV6_HEADER_BYTES;
    return;
  }
  const __u32 header_bytes = (ip[0] & 15) * 4;
  const __u32 length = ip[2] << 8 | ip[3];
  measures[HG_TTL] = ip[8];
  measures[HG_LENGTH] = length;
  measures[HG_TRANSPORT_BYTES] =
      ((ip[6] & 0x1f) | ip[7]) || length < header_bytes ? 0 : length - header_bytes;
}

struct hg_pattern {
  __u64 mask[HG_HEADER_WORDS];
  __u64 value[HG_HEADER_WORDS];
  __u32 least[HG_MEASURES];
  __u32 span[HG_MEASURES];  // the most, less the least
  __u32 geo_mask;           // of a geo value: see headgate/config.h
  __u32 geo_value;
};
HG_SIZE(hg_pattern, 192);

// All but the origin.
HG_INLINE __u32 hg_headers_fit(const struct hg_headers* headers, const struct hg_pattern* pattern) {
  for (int i = 0; i < HG_MEASURES; i++)
    if (headers->measures[i] - pattern->least[i] > pattern->span[i]) return 0;
  __u64 differences = 0;
  for (int i = 0; i < HG_HEADER_WORDS; i++)
    differences |= (headers->words[i] & pattern->mask[i]) ^ pattern->value[i];
  return !differences;
}

#define HG_PATTERNS_PER_RULE 8
// The daemon renews this, and so does every refused packet that fits. Patterns thus last as long as
// their flood, also without a daemon.
#define HG_PATTERN_LIFE_NS 4000000000ULL

struct hg_rule_order {
  __u64 known_until_ticks;  // until then, the rule may have known sources
  __u64 calm_after_ticks;   // a little after its host limit last refused a packet
  __u64 patterns_until_ticks;
  __u64 pattern_count;
  struct hg_pattern patterns[HG_PATTERNS_PER_RULE];
};

// A shared bucket that has refused a packet is spent until it would have been full again.
struct hg_spent_bucket {
  __u64 key;
  __u64 until_ticks;
};

// A host limit has the entry of its number. All other buckets share the rest, by hash.
#define HG_SHARED_SPENT_BUCKETS 8192

struct hg_drop_order {
  struct hg_rule_order rules[HG_COUNTER_ROWS];  // by counter row, which a reload keeps
  struct hg_spent_bucket spent[HG_MAX_LIMITS + HG_SHARED_SPENT_BUCKETS];
};

// A slot holds, from the top, 30 bits of a keyed hash of rule and source, 2 bits that count the
// epochs in which the source was seen, and the last of them. An epoch is 2^29 ns, about 0.54 s.
// Changing that bumps HG_STATE_VERSION.
#define HG_KNOWN_SETS 32768
#define HG_KNOWN_SLOTS_PER_SET 4

struct hg_known_set {
  __u64 slots[HG_KNOWN_SLOTS_PER_SET];
};

struct hg_known {
  struct hg_known_set sets[HG_KNOWN_SETS];
};
HG_SIZE(hg_known, 1 << 20);
