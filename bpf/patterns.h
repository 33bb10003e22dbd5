// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Whether a packet fits a pattern that the daemon has found in a flood.
#pragma once

#include "tables.h"

HG_INLINE void load_up_to(struct xdp_md* context, const struct packet* packet, __u64 offset,
                          __u8* into, const __s64 room) {
  __s64 bytes = (__s64)packet->bytes - offset;
  barrier_var(bytes);
  if (bytes > room) bytes = room;
  barrier_var(bytes);
  if (bytes > 0) bpf_xdp_load_bytes(context, offset, into, bytes);
}

HG_INLINE void read_headers(struct xdp_md* context, const struct packet* packet,
                            struct hg_headers* headers) {
  *headers = (struct hg_headers){};
  load_up_to(context, packet, packet->network_offset, headers->bytes, sizeof(headers->bytes));
  if (unlikely(headers->bytes[0] > 0x45 && headers->bytes[0] <= 0x4f))  // IPv4 with options
    load_up_to(context, packet, packet->transport_offset, headers->bytes + HG_IPV4_HEADER_BYTES,
               sizeof(headers->bytes) - HG_IPV4_HEADER_BYTES);
  hg_measure_headers(headers);
}

// A packet may see half of a pattern that the daemon is replacing. That only misplaces its drop.
__noinline int fits_pattern(struct xdp_md* context, const struct packet* packet,
                            const struct hg_rule_order* order) {
  const void* tables = array_lookup(&hg_tables, 0);
  struct cpu_state* cpu = array_lookup(&hg_cpu, 0);
  if (!packet || !order || !tables || !cpu) return false;
  read_headers(context, packet, &cpu->headers);
#pragma nounroll
  for (__u64 i = 0; i < HG_PATTERNS_PER_RULE && i < order->pattern_count; i++) {
    const struct hg_pattern* pattern = &order->patterns[i];
    if (!hg_headers_fit(&cpu->headers, pattern)) continue;
    if (!pattern->geo_mask) return true;
    // The rest of the search would take more stack than is left, and few origins need it.
    const __u32 geo = look_up_step(tables, table_for(config.geo, packet), packet);
    if (!(geo & HG_LEAF_RUN) && (geo & pattern->geo_mask) == pattern->geo_value) return true;
  }
  return false;
}
