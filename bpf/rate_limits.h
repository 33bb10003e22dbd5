// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Charging a packet to a rule's limits, narrowest first.
#pragma once

#include "drop_order.h"
#include "early_drop.h"
#include "match.h"
#include "source_buckets.h"
#include "tables.h"

// Gives a source's handshakes buckets of their own. It leaves the limit's number as it is.
#define HANDSHAKE_KEY 0x5bd1e9955bd1e800

// No load can overtake an atomic operation or a mispredicted branch, so all cache misses are set
// off first: the three on the way to the ASN's bucket then overlap with those of the address's. BPF
// cannot prefetch, but a load that nothing waits for does the same.
HG_INLINE void look_ahead(struct rule_ctx* ctx, const struct packet* packet, __u64 number) {
  const volatile struct hg_rule* rule = &config.rules[number];
  const __u32 traits = rule->traits;
  if (config.floods[HG_FLOOD_LIMIT] && traits & HG_RULE_SHARED) {
    ctx->known_key = known_key(packet, rule->counter_row);
    const struct hg_known_set* set = known_set(ctx->known_key);
    if (likely(set)) READ_ONCE(set->slots[0]);
  }
  const void* tables = array_lookup(&hg_tables, 0);
  if (!(traits & HG_RULE_GEO) || unlikely(!tables)) return;
  const volatile struct hg_limit* first = &config.limits[number * HG_LIMITS_PER_RULE];
  if (first->per <= HG_PER_SUBNET) {
    const __u64 key = source_key(first, packet);
    struct hg_page* page = page_of(key);
    if (unlikely(!page)) return;
    READ_ONCE(page->sets[hg_first_set(key)].slots[0].key);
    READ_ONCE(second_set(page, key)->slots[0].key);
  }
  ctx->geo = look_up(tables, table_for(config.geo, packet), packet);
  const __u64* bucket = cell_at(rule->first_asn_cell + (ctx->geo >> HG_COUNTRY_BITS) - 1);
  if (likely(bucket)) READ_ONCE(*bucket);
}

// Returns whether the limit lets the packet through.
HG_INLINE bool charge_limit(struct xdp_md* context, struct rule_ctx* ctx,
                            const struct packet* packet, const volatile struct hg_limit* limit) {
  const __u8 per = limit->per;
  __u64 key;
  __u64* bucket;
  if (likely(per <= HG_PER_SUBNET)) {
    key = source_key(limit, packet) ^ (unlikely(ctx->handshake) ? HANDSHAKE_KEY : 0);
    struct hg_page* page = page_of(key);
    if (unlikely(!page)) return true;
    bucket = find_source(page, key);
    if (!bucket) {
      const struct charge charge = packet_cost(limit, packet, ctx->now_ticks);
      if (unlikely(!has_tokens(&charge, 0))) return false;
      if (likely(ctx->handshake != HANDSHAKE_BEGUN))
        add_source(page, key, charge.now_ticks, after_charge(&charge, 0));
      return true;
    }
  } else {
    __u32 place = 0;
    if (per != HG_PER_HOST) {
      place = per == HG_PER_ASN ? ctx->geo >> HG_COUNTRY_BITS : ctx->geo % (1 << HG_COUNTRY_BITS);
      if (!place--) return true;  // not known
    }
    key = cell_key(limit, place);
    bucket = cell_at(limit->first_cell + place);
    if (unlikely(!bucket)) return true;
  }

  const __u64 seen_ticks = READ_ONCE(*bucket);
  const struct charge charge = packet_cost(limit, packet, ctx->now_ticks);
  bool admitted = has_tokens(&charge, seen_ticks);
  if (config.floods[HG_FLOOD_LIMIT] && per != HG_PER_IP &&
      unlikely(has_little_room(limit, &charge, seen_ticks)) && ctx->known_key && !limit->shadow) {
    ctx->busy = true;
    admitted = may_take_tokens(context, packet, key, seen_ticks, ctx->now_ticks);
  }
  if (!admitted) {
    clamp_to_empty(bucket, seen_ticks, &charge);
    return false;
  }
  return unlikely(ctx->handshake == HANDSHAKE_BEGUN) || take_tokens(bucket, seen_ticks, &charge);
}

// Not inlined, or the verifier would walk its loop once for every way through the stages before it.
__noinline verdict_t charge_limits(struct xdp_md* context, const struct packet* packet,
                                   struct match* match, __u64 from_proxy, __u64 refuser) {
  struct cpu_state* cpu = array_lookup(&hg_cpu, 0);
  if (unlikely(!packet || !match || !cpu)) return PASS(HG_NO_RULE);
  struct rule_ctx* ctx = &cpu->charging;
  *ctx = (struct rule_ctx){
      .handshake = match->handshake, .from_proxy = from_proxy, .refuser = refuser};
  // Reading the clock waits for every earlier load, so it comes before those that miss the cache.
  ctx->now_ticks = read_clock_ticks(cpu);
  const __u64 rule = at_most(match->rule, HG_MAX_RULES - 1);
  look_ahead(ctx, packet, rule);
  keep_in_memory(*ctx);

  const volatile struct hg_limit* limit = &config.limits[rule * HG_LIMITS_PER_RULE];
#pragma nounroll
  for (__u64 i = 0; i < HG_LIMITS_PER_RULE && i < config.most_limits; i++, limit++) {
    barrier_var(limit);
    keep_in_memory(*ctx);
    if (!limit->in_use) break;
    if (unlikely(ctx->from_proxy) && limit->per != HG_PER_HOST) continue;
    const bool has_refused = config.drops_early && i && i == ctx->refuser;
    if (likely(!has_refused) && charge_limit(context, ctx, packet, limit)) continue;
    if (likely(!limit->shadow)) {
      note_refusal(packet, match->rule, i, limit->per, ctx->now_ticks);
      return DROP(HG_OVER_LIMIT + limit->per);
    }
    match->shadowed |= 1 << limit->per;
  }
  match->busy = ctx->busy;
  if (config.floods[HG_FLOOD_LIMIT] && ctx->known_key && likely(ctx->handshake != HANDSHAKE_BEGUN))
    note_use(ctx->known_key, ctx->now_ticks, match->counter_row, ctx->busy);
  return PASS(HG_WITHIN_LIMIT);
}

// Charges the packet to the first of `rules`.
HG_INLINE verdict_t check_limits(struct xdp_md* context, const struct packet* packet, __u64 rules,
                                 bool from_proxy, struct match* match) {
  if (unlikely(!rules)) return PASS(HG_NO_RULE);
  const __u64 rule = first_rule(rules);
  match->rule = rule;
  match->counter_row = config.rules[rule].counter_row;
  __u64 refuser = 0;
  const verdict_t verdict =
      drop_early(context, packet, rule, from_proxy || match->handshake, &refuser);
  return verdict != CONTINUE ? verdict : charge_limits(context, packet, match, from_proxy, refuser);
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
  return charge_limit(NULL, &ctx, &packet, &limits[0]) &&
         charge_limit(NULL, &ctx, &packet, &limits[1]);
}

HG_INLINE verdict_t check_link(const struct packet* packet, const struct match* match) {
  if (likely(packet->link == NOT_LINK)) return CONTINUE;
  const struct hg_address* source = &packet->flow.saddr;
  return match->standby || within_link_budget(packet->link, source->high, source->low)
             ? PASS(HG_LINK)
             : CONTINUE;
}
