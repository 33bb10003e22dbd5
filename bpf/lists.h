// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The lists of sources: edge.allow, edge.deny, the proxies, and the rules' `from`.
#pragma once

#include "tables.h"

// Null for a source that is on none of them.
HG_INLINE const struct hg_class* class_in(const volatile struct hg_lists* lists, const void* tables,
                                          const struct packet* packet) {
  if (!lists->in_use) return NULL;
  if (lists->filter && likely(!may_contain(tables + lists->filter, packet))) return NULL;
  const __u32 offset = look_up(tables, table_for(lists->classes, packet), packet);
  return offset ? table_at(tables, offset) : NULL;
}

// Adds what the lists say to the source's class. `rules` match the rest of the packet.
HG_INLINE verdict_t check_lists(const void* tables, const struct packet* packet, __u64 rules,
                                struct hg_class* class) {
  const struct hg_class* listed = class_in(&config.flag_lists, tables, packet);
  if (listed) {
    *class = *listed;
    if (class->flags & HG_CLASS_ALLOW) return PASS(HG_ALLOW);
    if (class->flags & HG_CLASS_DENY) return DROP(HG_DENY);
  }
  // The `from` lists matter only if the first rule has one: else it matches whatever the source.
  if (config.from_lists.in_use && rules & -rules & ~config.usual_rules) {
    listed = class_in(&config.from_lists, tables, packet);
    if (listed) class->rules |= listed->rules;
  }
  return CONTINUE;
}
