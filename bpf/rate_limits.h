// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Charging a packet to a rule's limits, narrowest first.
#pragma once

#include "match.h"
#include "source_buckets.h"
#include "tables.h"

#define NO_GEO_YET (~0U)

// One packet on its way through one rule.
struct rule_ctx {
  const void* tables;
  __u64 now_ticks;
  __u32 geo;  // looked up late: a packet that its address's limit drops never needs it
  __u32 rule;
};

// No load can overtake an atomic operation, so this comes before the first: the cache misses on the
// way to the ASN's bucket then overlap with those of the address's.
HG_INLINE void look_up_geo(struct rule_ctx* ctx, const struct packet* packet) {
  if (ctx->geo != NO_GEO_YET) return;
  const volatile struct hg_rule* rule = &config.rules[ctx->rule % HG_MAX_RULES];
  if (!rule->needs_geo) return;
  ctx->geo = look_up(ctx->tables, table_for(config.geo, packet), packet);
  const __u64* bucket = cell_at(rule->first_asn_cell + (ctx->geo >> HG_COUNTRY_BITS) - 1);
  if (likely(bucket)) READ_ONCE(*bucket);
}

HG_INLINE bool charge_source(struct rule_ctx* ctx, const struct packet* packet,
                             const volatile struct hg_limit* limit) {
  const __u64 key = source_key(limit, packet);
  struct hg_page* page = page_of(key);
  if (unlikely(!page)) return true;
  __u64* bucket = find_source(page, key);
  if (bucket) {
    const __u64 seen_ticks = READ_ONCE(*bucket);
    const struct charge charge = packet_cost(limit, packet, ctx->now_ticks);
    if (!has_tokens(&charge, seen_ticks)) {
      clamp_to_empty(bucket, seen_ticks, &charge);
      return false;
    }
    look_up_geo(ctx, packet);
    return take_tokens(bucket, seen_ticks, &charge);
  }
  look_up_geo(ctx, packet);
  const struct charge charge = packet_cost(limit, packet, ctx->now_ticks);
  if (unlikely(!has_tokens(&charge, 0))) return false;
  add_source(page, key, charge.now_ticks, after_charge(&charge, 0));
  return true;
}

HG_INLINE bool charge_cell(const struct rule_ctx* ctx, const struct packet* packet,
                           const volatile struct hg_limit* limit, __u32 place) {
  __u64* bucket = cell_at(limit->first_cell + place);
  if (unlikely(!bucket)) return true;
  const __u64 seen_ticks = READ_ONCE(*bucket);
  const struct charge charge = packet_cost(limit, packet, ctx->now_ticks);
  return has_tokens(&charge, seen_ticks) && take_tokens(bucket, seen_ticks, &charge);
}

// Returns whether the limit lets the packet through.
HG_INLINE bool charge_limit(struct rule_ctx* ctx, const struct packet* packet,
                            const volatile struct hg_limit* limit) {
  const __u8 per = limit->per;
  if (likely(per <= HG_PER_SUBNET)) return charge_source(ctx, packet, limit);
  __u32 place = 0;
  if (per != HG_PER_HOST) {
    look_up_geo(ctx, packet);
    place = per == HG_PER_ASN ? ctx->geo >> HG_COUNTRY_BITS : ctx->geo % (1 << HG_COUNTRY_BITS);
    if (!place--) return true;  // not known
  }
  return charge_cell(ctx, packet, limit, place);
}

// Charges the packet to the first of `rules`.
HG_INLINE verdict_t check_limits(const void* tables, const struct packet* packet, __u64 rules,
                                 bool from_proxy, __u64 now_ns, struct match* match) {
  if (unlikely(!rules)) return PASS(HG_NO_RULE);
  const __u64 rule = first_rule(rules);
  match->rule = rule;
  match->counter_row = config.rules[rule].counter_row;
  struct rule_ctx ctx = {tables, now_ns << HG_TICK_BITS, NO_GEO_YET, rule};
  keep_in_memory(ctx);
  const volatile struct hg_limit* limit = &config.limits[rule * HG_LIMITS_PER_RULE];
#pragma nounroll
  for (__u64 i = 0; i < HG_LIMITS_PER_RULE && i < config.most_limits; i++, limit++) {
    barrier_var(limit);
    if (!limit->in_use) break;
    if (unlikely(from_proxy) && limit->per != HG_PER_HOST) continue;
    if (charge_limit(&ctx, packet, limit)) continue;
    if (likely(!limit->shadow)) return DROP(HG_OVER_LIMIT + limit->per);
    match->shadowed |= 1 << limit->per;
  }
  return PASS(HG_WITHIN_LIMIT);
}

// Anyone can forge what keeps the link alive, so it skips the policy only within a budget for its
// source and one for all sources. Beyond them it is a packet like any other.
__noinline int within_link_budget(__u64 link, __u64 high, __u64 low) {
  barrier_var(link);
  if (link >= HG_LINK_KINDS) return false;
  const struct packet packet = {.flow.saddr = {high, low}, .family = HG_IPV6};
  struct rule_ctx ctx = {.now_ticks = clock_ns() << HG_TICK_BITS};
  const volatile struct hg_limit* limits =
      &config.limits[(HG_MAX_RULES + link) * HG_LIMITS_PER_RULE];
  return charge_source(&ctx, &packet, &limits[0]) && charge_cell(&ctx, &packet, &limits[1], 0);
}

HG_INLINE verdict_t check_link(const struct packet* packet, const struct match* match) {
  if (likely(packet->link == NOT_LINK)) return CONTINUE;
  const struct hg_address* source = &packet->flow.saddr;
  return match->standby || within_link_budget(packet->link, source->high, source->low)
             ? PASS(HG_LINK)
             : CONTINUE;
}
