// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The one exit: counts and samples the verdict, and returns its action.
#pragma once

#include "floods.h"
#include "packet.h"
#include "patterns.h"

#define SAMPLES_PER_HALVING 256

__noinline int count_shadowed(__u32 counter_row, __u32 shadowed) {
  struct hg_counter_row* row = array_lookup(&hg_counters, counter_row);
  if (!row) return 0;
  for (int per = 0; per < HG_PERS; per++) row->shadowed[per] += shadowed >> per & 1;
  return 0;
}

// The packets of a SYN flood's handshakes are not what the rule usually sees, and so tell nothing.
HG_INLINE enum hg_shared shared_outcome(verdict_t verdict, const struct match* match) {
  __u64 rule = match->rule;
  barrier_var(rule);
  if (!config.floods[HG_FLOOD_LIMIT] || rule >= HG_MAX_RULES || match->handshake ||
      !(config.rules[rule].traits & HG_RULE_SHARED))
    return HG_NOT_SHARED;
  const __u32 reason = reason_of(verdict);
  if (reason >= HG_OVER_LIMIT + HG_PER_SUBNET && reason <= HG_OVER_LIMIT + HG_PER_HOST)
    return HG_BUSY;
  return reason != HG_WITHIN_LIMIT ? HG_NOT_SHARED : match->busy ? HG_BUSY : HG_CALM;
}

// CPUs may race on the budget. That costs a few samples too many, and each has its right weight.
__noinline int send_sample(struct xdp_md* context, const struct packet* packet, verdict_t verdict,
                           const struct match* match, __u32 one_in) {
  if (!packet || !match) return 0;
  if (--sampling.budget < 0 && one_in < HG_RAREST_SAMPLING)
    sampling = (struct hg_sampling){one_in * 2, SAMPLES_PER_HALVING};
  struct hg_sample sample = {packet->flow,
                             packet->bytes,
                             one_in,
                             packet->tcp_flags,
                             action_of(verdict),
                             reason_of(verdict),
                             shared_outcome(verdict, match),
                             match->counter_row};
  if (sample.shared) read_headers(context, packet, &sample.headers);
  bpf_ringbuf_output(&hg_samples, &sample, sizeof(sample), BPF_RB_NO_WAKEUP);
  return 0;
}

HG_INLINE void sample(struct xdp_md* context, const struct packet* packet, verdict_t verdict,
                      const struct match* match, __u32 hash) {
  const __u32 one_in = READ_ONCE(sampling.one_in);
  if (unlikely(!((__u64)hash * one_in >> 32))) send_sample(context, packet, verdict, match, one_in);
}

HG_INLINE int finish(struct xdp_md* context, const struct packet* packet, verdict_t verdict,
                     const struct match* match) {
  // A program on standby enforces deny and bans, but leaves what passes to the active one.
  if (unlikely(match->standby) && action_of(verdict) == XDP_PASS) return XDP_PASS;
  struct hg_counter_row* row = array_lookup(&hg_counters, match->counter_row);
  if (likely(row)) {
    struct hg_count* count = &row->reasons[reason_of(verdict)];
    count->bytes += packet->bytes;
    // Fibonacci hashing of the packet's number picks evenly from periodic traffic too, and is far
    // cheaper than a random number.
    const __u32 hash = (__u32)++count->packets * 0x9e3779b9U;
    sample(context, packet, verdict, match, hash);
    observe_for_floods(context, packet, verdict, match, hash);
  }
  if (unlikely(match->shadowed)) count_shadowed(match->counter_row, match->shadowed);
  struct hg_test_run* run = unlikely(config.offline) ? array_lookup(&hg_test_run, 0) : NULL;
  if (run)
    *run = (struct hg_test_run){run->now_ns, match->rule, reason_of(verdict), match->shadowed};
  return action_of(verdict);
}
