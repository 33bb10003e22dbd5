// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The pinned maps other than the buckets. Changing a layout or a meaning bumps HG_STATE_VERSION.
#pragma once

#include "headgate/filter.h"
#include "headgate/layout.h"

#define HG_STATE_VERSION 1

// Why a packet passed or was dropped, and the other things that are counted.
enum hg_reason {
  HG_WITHIN_LIMIT,
  HG_NO_RULE,
  HG_ALLOW,
  HG_LINK,
  HG_DENY,  // from here on, drops
  HG_BAN,
  HG_MALFORMED,
  HG_OVER_LIMIT,                    // plus an hg_per
  HG_SHADOWED = HG_OVER_LIMIT + 5,  // plus an hg_per; a count, never a verdict
  HG_EVICTED = HG_SHADOWED + 5,     // likewise
  HG_REASONS,
};
HG_ASSERT(HG_PERS == 5, "each hg_per has a reason");

struct hg_count {
  __u64 packets;
  __u64 bytes;
};
HG_OFFSET(hg_count, bytes, 8);

// A rule keeps its row for as long as it keeps its name. Row 0 counts what no rule decided. There
// is room for the rules of two policies, since both run during a reload.
#define HG_COUNTER_ROWS (1 + 2 * HG_MAX_RULES)

struct hg_counter_row {
  struct hg_count counts[HG_REASONS];
};
HG_SIZE(hg_counter_row, 288);

// Bans and promotions, in a hash by prefix.
#define HG_MAX_STANDINGS 500000
#define HG_TIERS_PER_PREFIX 4

struct hg_prefix {
  __u64 high;
  __u64 low;
  __u64 length;  // of all 128 bits
};
HG_SIZE(hg_prefix, 24);
HG_OFFSET(hg_prefix, low, 8);
HG_OFFSET(hg_prefix, length, 16);

struct hg_promotion {
  __u64 tier;  // a hash of its name
  __u64 until_ns;
};
HG_OFFSET(hg_promotion, until_ns, 8);

// Times are on the monotonic clock, so a standing ends without the daemon.
struct hg_standing {
  __u64 banned_until_ns;
  __u64 ports_banned_until_ns;
  struct hg_promotion promotions[HG_TIERS_PER_PREFIX];
};
HG_SIZE(hg_standing, 80);
HG_OFFSET(hg_standing, ports_banned_until_ns, 8);
HG_OFFSET(hg_standing, promotions, 16);

// The addresses at which the daemon reaches its store, in a hash whose one-byte values mean
// nothing. State that lacks this map gets an empty one.
#define HG_MAX_STORE_PEERS 4096

struct hg_address {
  __u64 high;
  __u64 low;
};
HG_SIZE(hg_address, 16);
HG_OFFSET(hg_address, low, 8);

// The prefix lengths that standings have. A length never moves while in use, so a packet cannot
// miss it; one that is given up becomes HG_NO_LENGTH.
#define HG_LENGTH_SLOTS 132
#define HG_NO_LENGTH 0xff

struct hg_lengths {
  __u32 count;
  __u8 lengths[HG_LENGTH_SLOTS];
};
HG_SIZE(hg_lengths, 136);

// Used only by a program loaded into a sandbox: the time in, the last packet's outcome out.
struct hg_sandbox {
  __u64 now_ns;
  __u32 rule;  // HG_MAX_RULES for none
  __u16 reason;
  __u16 shadowed;  // a bit for each hg_per
};
HG_SIZE(hg_sandbox, 16);

struct hg_control {
  // These two keep their places in every version, so that any release can tell whose program an
  // interface runs.
  __u64 owner;  // a hash of the pin folder's path
  __u32 version;

  __u32 generation;     // of the programs that charge buckets
  __u32 sample_one_in;  // a power of two, or 0 for no samples
  __u32 reserved;
  struct hg_lengths lengths[HG_FAMILIES];
  struct hg_sandbox sandbox;
  __u64 row_owners[HG_COUNTER_ROWS];  // hashes of rules' names; 0 if free
  struct hg_filter standings;
};
HG_OFFSET(hg_control, version, 8);
HG_OFFSET(hg_control, generation, 12);
HG_OFFSET(hg_control, sample_one_in, 16);
HG_OFFSET(hg_control, lengths, 24);
HG_OFFSET(hg_control, sandbox, 296);
HG_OFFSET(hg_control, row_owners, 312);
HG_OFFSET(hg_control, standings, 1344);
HG_SIZE(hg_control, 1344 + sizeof(struct hg_filter));
