// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The XDP program. docs/internals/packet.md describes the stages and their order.

#include "bans.h"
#include "floods.h"
#include "lists.h"
#include "parse.h"
#include "rate_limits.h"
#include "verdict.h"

// Under libxdp's dispatcher the old and the new program both run during a reload, and only one of
// them may charge a packet.
HG_INLINE bool is_on_standby(void) {
  if (!config.generation) return false;
  const struct hg_control* control = array_lookup(&hg_control, 0);
  return control && READ_ONCE(control->generation) != config.generation;
}

HG_INLINE verdict_t process_packet(struct xdp_md* context, const struct packet* packet,
                                   struct match* match) {
  const void* tables = array_lookup(&hg_tables, 0);
  if (unlikely(!tables)) return PASS(HG_NO_RULE);  // cannot happen: it has an entry

  const __u64 rules = unlikely(match->standby) ? 0 : rules_of_packet(tables, packet);
  // The Bloom filters' cache misses hold up the instructions after them, so the longest chain of
  // misses that may follow is set off first.
  if (rules && (config.flag_lists.in_use || config.from_lists.in_use || prefix_index.filter.parts))
    start_look_up(tables, table_for(config.geo, packet), packet);

  struct hg_class source = {config.usual_rules};
  verdict_t verdict = check_lists(tables, packet, rules, &source);
  if (likely(verdict == CONTINUE)) verdict = check_bans(tables, packet, &source);
  if (likely(verdict == CONTINUE))
    verdict =
        check_limits(context, packet, rules & source.rules, source.flags & HG_CLASS_PROXY, match);
  return verdict;
}

SEC("xdp.frags")
int headgate(struct xdp_md* context) {
  struct packet packet = {.link = NOT_LINK};
  keep_in_memory(packet);
  verdict_t verdict = parse(context, &packet);
  keep_in_memory(packet);

  struct match match = {.standby = is_on_standby(), .rule = NO_RULE};
  keep_in_memory(match);
  if (likely(verdict == CONTINUE)) verdict = check_link(&packet, &match);
  if (likely(verdict == CONTINUE)) verdict = check_floods(context, &packet, &match);
  if (likely(verdict == CONTINUE)) verdict = process_packet(context, &packet, &match);
  keep_in_memory(match);
  return finish(context, &packet, verdict, &match);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
