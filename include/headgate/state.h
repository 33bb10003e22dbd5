// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The pinned maps other than the buckets. Changing a layout or a meaning bumps HG_STATE_VERSION,
// and takes a migration in userspace/edge/maps/older_state.cpp.
#pragma once

#include "headgate/layout.h"

#define HG_STATE_VERSION 2

// Whose state this is. Its members keep their places in every version, so that any release can tell
// whose program an interface runs, and put that program on standby.
struct hg_control {
  __u64 owner;  // a hash of the pin folder's path
  __u32 version;
  __u32 generation;  // of the programs that charge buckets
};
HG_SIZE(hg_control, 16);
HG_OFFSET(hg_control, version, 8);
HG_OFFSET(hg_control, generation, 12);

// Why a packet got its action. The numbers are pinned, but there is room to append to them.
enum hg_reason {
  HG_WITHIN_LIMIT,
  HG_NO_RULE,
  HG_ALLOW,
  HG_LINK,
  HG_DENY,
  HG_BAN,
  HG_MALFORMED,
  HG_OVER_LIMIT,  // plus an hg_per
  HG_SYN_ANSWERED = HG_OVER_LIMIT + HG_PERS,
  HG_SYN_FLOOD,  // a SYN that cannot be answered, or the reset that an answer brought
  HG_STRAY_TCP,
  HG_STRAY_UDP,
  HG_STRAY_FRAGMENT,
  HG_REASONS,
};
#define HG_MAX_REASONS 64
HG_ASSERT(HG_PERS == 5 && HG_REASONS <= HG_MAX_REASONS, "pinned reasons moved");

struct hg_count {
  __u64 packets;
  __u64 bytes;
};
HG_OFFSET(hg_count, bytes, 8);

// A rule keeps its row for as long as it keeps its name. Row 0 counts what no rule decided. There
// is room for the rules of two policies, since both run during a reload.
#define HG_COUNTER_ROWS (1 + 2 * HG_MAX_RULES)

struct hg_counter_row {
  struct hg_count reasons[HG_MAX_REASONS];
  __u64 shadowed[HG_PERS];  // packets that a shadow limit would have dropped
  __u64 evictions;          // in row 0
};
HG_SIZE(hg_counter_row, 1072);
HG_OFFSET(hg_counter_row, shadowed, 1024);

// Bans and promotions, in a hash by prefix.
#define HG_MAX_PREFIXES 500000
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

// Times are on the monotonic clock, so a ban ends without the daemon.
struct hg_prefix_state {
  __u64 banned_until_ns;
  __u64 ports_banned_until_ns;
  struct hg_promotion promotions[HG_TIERS_PER_PREFIX];
};
HG_SIZE(hg_prefix_state, 80);
HG_OFFSET(hg_prefix_state, ports_banned_until_ns, 8);
HG_OFFSET(hg_prefix_state, promotions, 16);

// The addresses at which the daemon reaches its store, in a hash whose one-byte values mean
// nothing.
#define HG_MAX_STORE_PEERS 4096
