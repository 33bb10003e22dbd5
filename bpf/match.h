// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Rules are bit sets, so matching costs the same for one rule as for 64.
#pragma once

#include "tables.h"

HG_INLINE __u64 rules_of_port(const void* tables, __u32 sets, __u32 port) {
  const __u16* place = table_at(tables, sets + port * sizeof(*place));
  return *(const __u64*)table_at(tables, sets + HG_PORTS * sizeof(*place) + *place * sizeof(__u64));
}

// The rules that match all of the packet but its source.
HG_INLINE __u64 rules_of_packet(const void* tables, const struct packet* packet) {
  __u64 kind = packet->kind;
  barrier_var(kind);
  if (unlikely(kind >= HG_KINDS)) return 0;
  __u64 rules = config.rules_of_kind[kind];
  if (kind > HG_KIND_UDP) return rules;
  if (config.port_sets) rules &= rules_of_port(tables, config.port_sets, packet->flow.dport);
  if (config.source_port_sets)
    rules &= rules_of_port(tables, config.source_port_sets, packet->flow.sport);
  return rules;
}

HG_INLINE __u64 first_rule(__u64 rules) {
  __u64 rule = count_bits(~rules & (rules - 1));
  barrier_var(rule);
  return rule % HG_MAX_RULES;
}
