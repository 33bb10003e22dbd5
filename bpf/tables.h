// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Reading the tables that the daemon compiled: see headgate/config.h.
#pragma once

#include "packet.h"

// Enough to search a run as large as the tables can be.
#define MAX_SEARCH_STEPS 26

// For an index that is never out of bounds, which the verifier cannot know.
HG_INLINE __u64 at_most(__u64 index, __u64 last) {
  barrier_var(index);
  if (unlikely(index > last)) index = last;
  barrier_var(index);
  return index;
}

HG_INLINE const void* table_at(const void* tables, __u64 offset) {
  return tables + at_most(offset, config.last_offset);
}

HG_INLINE __u64 count_bits(__u64 bits) {
  bits -= bits >> 1 & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
  return ((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

// The same in fewer instructions, since the constants fit in them.
HG_INLINE __u32 count_bits32(__u32 bits) {
  bits -= bits >> 1 & 0x55555555;
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  return ((bits + (bits >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}

HG_INLINE bool has_bit(const __u64* words, __u64 bit) {
  barrier_var(bit);
  return words[bit / 64 % HG_BLOOM_WORDS] >> bit % 64 & 1;
}

HG_INLINE bool may_contain(const struct hg_bloom_filter* filter, const struct packet* packet) {
  const __u32 parts = filter->parts;
  if (parts & (HG_BLOOM_MANY_CLIENTS | HG_BLOOM_FEW_CLIENTS)) {
    const __u64 hash = hg_client_hash(packet->leading);
    const __u64 word = parts & HG_BLOOM_MANY_CLIENTS
                           ? filter->many_clients[hg_bloom_word(hash)]
                           : filter->few_clients[hg_bloom_word(hash) / HG_BLOOM_FOLD];
    if (unlikely(!(hg_client_bits(hash) & ~word))) return true;
  }
  if (!(parts & HG_BLOOM_NETWORKS)) return false;
  if (packet->family == HG_IPV4)
    return has_bit(filter->networks[HG_IPV4], hg_ipv4_network_bit(packet->flow.saddr.low));
  return has_bit(filter->networks[HG_IPV6], hg_ipv6_network_bit(packet->flow.saddr.high));
}

// The borrow out of left - right - borrow. BPF has no comparison that does not branch, and the
// steps of a search are branches that no processor predicts.
HG_INLINE __u64 borrow_out(__u64 left, __u64 right, __u64 borrow) {
  __u64 bits = (~left & right) | (~(left ^ right) & (left - right - borrow));
  barrier_var(bits);
  return bits >> 63;
}

// Functions that are not static are verified once, instead of once for every path to them.
__noinline __u32 search_steps(__u64 run, __u32 key) {
  const void* tables = array_lookup(&hg_tables, 0);
  if (!tables) return 0;
  __u64 count = *(const __u64*)table_at(tables, run);
  __u64 found = run + sizeof(count);
#pragma nounroll
  for (int i = 0; i < MAX_SEARCH_STEPS && count > 1; i++) {
    const __u64 stride = count / 2 * sizeof(struct hg_step);
    const struct hg_step* step = table_at(tables, found + stride);
    __s64 is_reached = ((__s64)step->first - key - 1) >> 63;
    barrier_var(is_reached);
    found += stride & is_reached;
    count -= count / 2;
  }
  return ((const struct hg_step*)table_at(tables, found))->value;
}

__noinline __u32 search_ranges(__u64 run, __u64 high, __u64 low) {
  const void* tables = array_lookup(&hg_tables, 0);
  if (!tables) return 0;
  __u64 count = *(const __u64*)table_at(tables, run);
  __u64 found = run + sizeof(count);
#pragma nounroll
  for (int i = 0; i < MAX_SEARCH_STEPS && count > 1; i++) {
    const __u64 stride = count / 2 * sizeof(struct hg_range);
    const struct hg_range* range = table_at(tables, found + stride);
    __u64 is_before = borrow_out(high, range->first_high, borrow_out(low, range->first_low, 0));
    barrier_var(is_before);
    found += stride & (is_before - 1);
    count -= count / 2;
  }
  return ((const struct hg_range*)table_at(tables, found))->value;
}

// The source's cell in the upper half, and its step in the lower.
HG_INLINE __u64 place_in(const volatile struct hg_range_table* table, const struct packet* packet) {
  return packet->leading >> table->cell_shift;
}

HG_INLINE const struct hg_node* node_at(const void* tables,
                                        const volatile struct hg_range_table* table, __u64 place) {
  return table_at(tables,
                  table->nodes + (place >> 32) / HG_CELLS_PER_NODE * sizeof(struct hg_node));
}

HG_INLINE const volatile struct hg_range_table* table_for(
    const volatile struct hg_range_table of_family[HG_FAMILIES], const struct packet* packet) {
  return packet->family == HG_IPV4 ? &of_family[HG_IPV4] : &of_family[HG_IPV6];
}

// Still has HG_LEAF_RUN if the table divides the source's IPv6 /48.
HG_INLINE __u32 look_up_step(const void* tables, const volatile struct hg_range_table* table,
                             const struct packet* packet) {
  if (!table->nodes) return table->only;
  const __u64 place = place_in(table, packet);
  const struct hg_node* node = node_at(tables, table, place);
  const __u32 started = count_bits32(node->starts << (~place >> 32) % HG_CELLS_PER_NODE);
  const __u32 leaf = *(const __u32*)table_at(tables, node->leaf_before + started * sizeof(__u32));
  if (likely(!(leaf & HG_LEAF_RUN))) return leaf;
  return search_steps(leaf & ~HG_LEAF_RUN, place);
}

HG_INLINE __u32 look_up(const void* tables, const volatile struct hg_range_table* table,
                        const struct packet* packet) {
  const __u32 leaf = look_up_step(tables, table, packet);
  if (likely(!(leaf & HG_LEAF_RUN))) return leaf;
  return search_ranges(leaf & ~HG_LEAF_RUN, packet->flow.saddr.high, packet->flow.saddr.low);
}

// Sets off the first of look_up()'s cache misses.
HG_INLINE void start_look_up(const void* tables, const volatile struct hg_range_table* table,
                             const struct packet* packet) {
  if (table->nodes) READ_ONCE(node_at(tables, table, place_in(table, packet))->starts);
}
