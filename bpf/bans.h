// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Bans and promotions.
#pragma once

#include "tables.h"

#define BANNED 1
#define PORTS_BANNED 2

struct prefix_search {
  __u64 high;
  __u64 low;
  __u64 family;
  __u64 now_ns;  // 0 until a prefix is found
  __u64 bans;    // found so far
  __u64 rules;   // that promotions open
};

HG_INLINE __u64 leading_ones(__s64 count) {
  return count <= 0 ? 0 : count >= 64 ? ~0ULL : ~0ULL << (64 - count);
}

static long probe_length(__u64 place, struct prefix_search* search) {
  if (place >= HG_LENGTH_SLOTS) return 1;
  const __u8 length = prefix_index.lengths[search->family % HG_FAMILIES].lengths[place];
  if (length == HG_NO_LENGTH) return 0;
  const struct hg_prefix prefix = {search->high & leading_ones(length),
                                   search->low & leading_ones(length - 64), length};
  const struct hg_prefix_state* state = bpf_map_lookup_elem(&hg_prefixes, &prefix);
  if (!state) return 0;

  if (!search->now_ns) search->now_ns = clock_ns();
  if (state->banned_until_ns > search->now_ns) search->bans |= BANNED;
  if (state->ports_banned_until_ns > search->now_ns) search->bans |= PORTS_BANNED;
  for (int i = 0; config.has_tiers && i < HG_TIERS_PER_PREFIX; i++) {
    if (state->promotions[i].until_ns <= search->now_ns) continue;
    const __u64* rules = bpf_map_lookup_elem(&hg_tiers, &state->promotions[i].tier);
    if (rules) search->rules |= *rules;
  }
  return 0;
}

// Every prefix that covers the source counts, not only the longest.
// Returns the bans, and adds to the source's class the rules that it is promoted to.
__noinline int search_prefixes(const struct packet* packet, struct hg_class* class) {
  if (!packet || !class) return 0;
  const __u32 lengths = packet->family == HG_IPV4 ? prefix_index.lengths[HG_IPV4].count
                                                  : prefix_index.lengths[HG_IPV6].count;
  struct prefix_search search = {packet->flow.saddr.high, packet->flow.saddr.low, packet->family};
  bpf_loop(lengths, probe_length, &search, 0);
  class->rules |= search.rules;
  return search.bans;
}

HG_INLINE bool aims_at_ban_ports(const void* tables, const struct packet* packet) {
  if (!config.ban_ports || packet->kind >= HG_KIND_TCP_HIDDEN) return true;
  if (packet->kind > HG_KIND_UDP) return false;
  return *(const __u8*)table_at(tables, config.ban_ports + packet->flow.dport / 8) >>
             packet->flow.dport % 8 &
         1;
}

// No ban drops a caller in api.allow, nor the store through which the ban could be lifted. Only
// banned sources are looked up, so other packets pay nothing for either.
__noinline int is_exempt_from_bans(const struct packet* packet) {
  const void* tables = array_lookup(&hg_tables, 0);
  if (!packet || !tables) return false;
  if (look_up(tables, table_for(config.api_allow, packet), packet)) return true;
  const struct hg_address source = packet->flow.saddr;  // Linux 6.1 wants a key on the stack
  return config.has_remote_store && bpf_map_lookup_elem(&hg_store_peers, &source);
}

// Also adds to the source's class the rules that it is promoted to.
HG_INLINE verdict_t check_bans(const void* tables, const struct packet* packet,
                               struct hg_class* class) {
  if (likely(!prefix_index.filter.parts || !may_contain(&prefix_index.filter, packet)))
    return CONTINUE;
  const int bans = search_prefixes(packet, class);
  if (class->flags & HG_CLASS_PROXY) return CONTINUE;
  if (!(bans & BANNED) && !(bans & PORTS_BANNED && aims_at_ban_ports(tables, packet)))
    return CONTINUE;
  return config.has_ban_exemptions && is_exempt_from_bans(packet) ? CONTINUE : DROP(HG_BAN);
}
