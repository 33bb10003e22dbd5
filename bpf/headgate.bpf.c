// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The XDP program. docs/internals/packet.md describes the stages and their order.

#include "charge.h"
#include "maps.h"
#include "match.h"
#include "parse.h"
#include "report.h"
#include "standings.h"

// Returns the reason if the source's lists or bans decide, and otherwise adds to its class.
HG_INLINE __u32 screen(const struct hg_control* control, const void* tables,
                       const struct packet* packet, __u64 rules, __u64 now_ns,
                       struct hg_class* class) {
  const struct client_mark mark = client_mark_of(packet);
  // The filters' cache misses hold up the instructions after them, so the longest chain of misses
  // that may follow is set off first.
  if (rules) start_look_up(tables, table_for(config.origins, packet), packet);
  const struct hg_class* listed = class_in(&config.flag_lists, tables, packet, mark);
  if (listed) {
    *class = *listed;
    if (class->flags & HG_CLASS_ALLOW) return HG_ALLOW;
    if (class->flags & HG_CLASS_DENY) return HG_DENY;
  }
  if (first_rule_has_from(rules)) {
    listed = class_in(&config.from_lists, tables, packet, mark);
    if (listed) class->rules |= listed->rules;
  }
  if (likely(!may_hold(&control->standings, packet, mark))) return UNDECIDED;
  return apply_standings(control, tables, packet, now_ns, class) ? HG_BAN : UNDECIDED;
}

HG_INLINE __u32 judge(const struct hg_control* control, const void* tables,
                      const struct packet* packet, struct outcome* outcome) {
  if (unlikely(packet->link != NOT_LINK) &&
      (outcome->standing_by || within_link_budget(packet->link, packet->high, packet->low)))
    return HG_LINK;

  __u64 rules = unlikely(outcome->standing_by) ? 0 : rules_of_packet(tables, packet);
  // Reading the clock waits for every earlier load, so it comes before those that miss the cache.
  const __u64 now_ns = likely(rules) ? clock_ns() : 0;

  struct hg_class class = {config.usual_rules};
  if (config.flag_lists.in_use || config.from_lists.in_use || control->standings.parts) {
    const __u32 reason = screen(control, tables, packet, rules, now_ns, &class);
    if (unlikely(reason != UNDECIDED)) return reason;
  }

  rules &= class.rules;
  if (unlikely(!rules)) return HG_NO_RULE;
  const __u64 rule = first_rule(rules);
  outcome->rule = rule;
  outcome->counter_row = config.rules[rule].counter_row;
  return charge_rule(tables, packet, rule, class.flags & HG_CLASS_PROXY, now_ns,
                     &outcome->shadowed);
}

SEC("xdp.frags")
int headgate(struct xdp_md* context) {
  struct packet packet = {.link = NOT_LINK};
  keep_in_memory(packet);
  __u32 reason = parse(context, &packet);
  keep_in_memory(packet);

  struct hg_control* control = element(&hg_control, 0);
  const void* tables = element(&hg_tables, 0);
  if (unlikely(!control || !tables)) return XDP_PASS;  // cannot happen: both have an element 0

  // Under libxdp's dispatcher the old and the new program both run during a reload. Both enforce
  // deny and bans, but only one may charge and count a packet that passes.
  const __u32 generation = config.generation;
  struct outcome outcome = {
      .rule = NO_RULE, .standing_by = generation ? generation ^ READ_ONCE(control->generation) : 0};
  keep_in_memory(outcome);
  if (likely(reason == UNDECIDED)) reason = judge(control, tables, &packet, &outcome);
  keep_in_memory(outcome);
  if (unlikely(outcome.standing_by) && reason < HG_DENY) return XDP_PASS;
  return report(control, &packet, reason, &outcome);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
