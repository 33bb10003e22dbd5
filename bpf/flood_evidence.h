// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Starting and ending a flood, from the evidence of each window.
#pragma once

#include "flood_inspection.h"

#define NO_SLOT HG_FLOOD_SLOTS

// In one window: about 2,000 and 500 packets a second. Fewer cost the kernel next to nothing.
#define PACKETS_TO_START 512
#define PACKETS_TO_GO_ON 128
#define WINDOWS_TO_START 2
#define HANDSHAKES_TO_JUDGE 8
#define MAX_FOLLOWED 64
#define MAX_VOTES 16
// A flood that comes back within this time is believed sooner.
#define RECENT_FLOOD_NS 30000000000ULL
#define REMEMBER_WANTED_NS 86400000000000ULL

HG_INLINE struct hg_flood_slot* slot_at(__u64 index) {
  barrier_var(index);
  if (index >= HG_FLOOD_SLOTS) index = 0;
  barrier_var(index);
  return &floods.slots[index];
}

// Fibonacci hashing keeps neighbouring ports apart.
HG_INLINE __u32 port_slot(enum hg_flood_group group, __u16 port) {
  return group * HG_SLOTS_PER_GROUP + (port * 0x9e3779b9U >> 26);
}

HG_INLINE bool is_flooded(__u32 index, __u16 port, __u64 now_ns) {
  const struct hg_flood_slot* slot = slot_at(index);
  return slot->until_ns > now_ns && slot->flood_port == port;
}

// The slot of the narrowest flood of this kind that is being defended and covers the packet.
HG_INLINE __u32 defended_slot(const enum hg_flood_kind kind, const struct packet* packet,
                              __u64 now_ns) {
  if (config.floods[kind] != HG_FLOODS_ON) return NO_SLOT;
  const struct hg_flow_key* flow = &packet->flow;
  __u32 index = port_slot((enum hg_flood_group)kind, flow->dport);
  if (is_flooded(index, flow->dport, now_ns)) return index;
  index = port_slot(HG_UDP_SOURCE_PORTS, flow->sport);
  if (kind == HG_FLOOD_UDP && is_flooded(index, flow->sport, now_ns)) return index;
  index = HG_ANY_PORT_SLOTS + kind;
  return is_flooded(index, 0, now_ns) ? index : NO_SLOT;
}

// A refusal writes nothing, so the slot stays in every CPU's cache.
HG_INLINE bool take_allowance(__u32 index) {
  struct hg_flood_slot* slot = slot_at(index);
  if (slot->allowance <= 0) return false;
  slot->allowance--;
  return true;
}

HG_INLINE struct hg_unowned* unowned_of(__u32 kind) {
  return &floods.unowned[index_below(kind - HG_FLOOD_TCP, 2)];
}

HG_INLINE enum hg_kernel_verdict kernel_verdict(__u32 kind, __u64 now_ns) {
  const struct hg_unowned* unowned = unowned_of(kind);
  return unowned->judged_ns + HG_VERDICT_LASTS_NS > now_ns ? unowned->verdict : HG_NO_VERDICT;
}

// Handshakes that do not complete: many, or enough to have a limit drop SYNs.
HG_INLINE bool shows_syn_flood(const struct hg_flood_slot* slot, __u32 index, bool is_going_on) {
  const struct hg_flood_evidence* seen = &slot->window;
  if (seen->forged && (is_going_on || seen->limited)) return true;
  if (seen->completed * 3ULL >= seen->begun) return false;
  if (is_going_on) return seen->packets >= slot->least_packets;
  // Each port passes on its first limited SYN of a window to the slot for any port.
  const __u32 least_limited = index < HG_ANY_PORT_SLOTS ? 1 : 4;
  return seen->begun >= HANDSHAKES_TO_JUDGE &&
         (seen->packets >= PACKETS_TO_START || seen->limited >= least_limited);
}

// Packets may have an owner that no lookup finds, such as stateless NAT or IPVS. The loader tells
// by the kernel's counters. Without it, only flows that never repeat are taken for a flood.
HG_INLINE bool shows_stray_flood(struct hg_flood_slot* slot, __u32 index, bool is_going_on,
                                 __u64 now_ns) {
  const __u32 packets = slot->window.packets;
  if (packets < PACKETS_TO_GO_ON) slot->wanted_packets = 0;
  if (packets < (is_going_on ? slot->least_packets : PACKETS_TO_START)) return false;
  const struct hg_flood_tables* tables = flood_tables();
  if (index / HG_SLOTS_PER_GROUP == HG_TCP_PORTS && tables &&
      is_published(tables, false, slot->port))
    return true;

  const struct hg_unowned* unowned = unowned_of(hg_kind_of_slot(index));
  const __u32 verdict = kernel_verdict(hg_kind_of_slot(index), now_ns);
  if (is_going_on) return verdict != HG_KERNEL_WANTS_DEFENDED;
  // The counters are of the whole host, so a flood elsewhere must not condemn this traffic.
  if (verdict >= HG_KERNEL_WANTS) slot->wanted_packets = packets;
  if (packets < slot->wanted_packets * 4ULL) return false;
  if (verdict == HG_KERNEL_REFUSES) return true;
  if (unowned->wanted_ns && unowned->wanted_ns + REMEMBER_WANTED_NS > now_ns) return false;
  return slot->window.novel * 2ULL >= packets;
}

HG_INLINE void defend_until(const enum hg_kind kind, __u64 until_ns) {
  if (floods.defended_until_ns[kind] < until_ns) floods.defended_until_ns[kind] = until_ns;
}

HG_INLINE bool is_recent(const struct hg_flood_slot* slot, __u64 now_ns) {
  return slot->until_ns && slot->until_ns + RECENT_FLOOD_NS > now_ns &&
         slot->flood_port == slot->port;
}

HG_INLINE void start_flood(struct hg_flood_slot* slot, __u64 started_ns) {
  slot->flood_port = slot->port;
  slot->flood_packets = 0;
  slot->peak_packets = 0;
  // A slow flood, which only a limit made one, needs a lower mark. Stray scans must not reach it.
  const __u32 quarter = slot->window.packets / 4 + 1;
  slot->least_packets = quarter < PACKETS_TO_GO_ON ? quarter : PACKETS_TO_GO_ON;
  slot->started_ns = started_ns;
}

// Adds the window that ended at `end_ns` to the flood.
HG_INLINE void extend_flood(struct hg_flood_slot* slot, __u64 end_ns) {
  const __u32 packets = slot->window.packets;
  slot->flood_packets += packets;
  if (slot->peak_packets < packets) slot->peak_packets = packets;
  slot->allowance = packets / 64 + 8;
  barrier();
  slot->until_ns = end_ns + HG_FLOOD_HOLD_NS;
}

// Returns whether this CPU is the one to close the slot's window, which began at `began_ns`.
HG_INLINE bool claim_window(struct hg_flood_slot* slot, __u64 began_ns, __u64 now_ns) {
  return began_ns + HG_FLOOD_WINDOW_NS <= now_ns &&
         __sync_val_compare_and_swap(&slot->window_ns, began_ns, now_ns) == began_ns;
}

HG_INLINE bool is_busy(const struct hg_flood_slot* slot) {
  return slot->window.packets >= PACKETS_TO_START || slot->window.limited;
}

// A few handshakes a window add up until there are enough to judge.
HG_INLINE void clear_window(struct hg_flood_slot* slot, bool is_stale) {
  const __u32 begun = slot->window.begun;
  // A limit may have let through all that it will in one burst.
  const bool starts_afresh = is_stale || begun > MAX_FOLLOWED ||
                             (begun >= 4 * HANDSHAKES_TO_JUDGE && !slot->window.limited);
  const __u32 shift =
      starts_afresh ? 31 : (begun >= 2 * HANDSHAKES_TO_JUDGE) + (begun >= 4 * HANDSHAKES_TO_JUDGE);
  slot->window = (struct hg_flood_evidence){.begun = begun >> shift,
                                            .completed = slot->window.completed >> shift};
}

__noinline int close_window(__u32 index, __u64 now_ns) {
  struct hg_flood_slot* slot = slot_at(index);
  const __u64 began_ns = READ_ONCE(slot->window_ns);
  if (!claim_window(slot, began_ns, now_ns)) return 0;
  const __u32 kind = hg_kind_of_slot(index);
  const bool is_going_on = slot->until_ns > now_ns;
  const bool is_stale = began_ns + 2 * HG_FLOOD_WINDOW_NS < now_ns;
  const bool shows_flood = kind == HG_FLOOD_SYN
                               ? shows_syn_flood(slot, index, is_going_on)
                               : shows_stray_flood(slot, index, is_going_on, now_ns);
  if (!shows_flood || (is_stale && !is_going_on)) {
    slot->windows = 0;
  } else if (is_going_on || ++slot->windows >= WINDOWS_TO_START || is_recent(slot, now_ns)) {
    if (!is_going_on) start_flood(slot, began_ns);
    slot->windows = 0;
    extend_flood(slot, began_ns + HG_FLOOD_WINDOW_NS);
    if (config.floods[index_below(kind, 4)] == HG_FLOODS_ON) {
      if (kind == HG_FLOOD_SYN) defend_until(HG_KIND_SYN, slot->until_ns);
      defend_until(kind == HG_FLOOD_UDP ? HG_KIND_UDP : HG_KIND_TCP, slot->until_ns);
    }
  }
  slot->was_busy = is_busy(slot) && !is_stale;
  clear_window(slot, is_stale);
  return 0;
}

// What count_sample() did.
#define FOLLOWED 1  // the handshake counts as begun
#define ABSORBED 2  // the port accounts for the sample, so no wider slot is to count it

// Outside a defence a slot follows only the first handshakes of each window.
__noinline int count_sample(__u32 index, __u32 port, const struct hg_flood_evidence* sample,
                            __u64 now_ns) {
  if (!sample) return 0;
  struct hg_flood_slot* slot = slot_at(index);
  if (slot->port != port) {
    if (slot->until_ns > now_ns) return 0;
    if (slot->votes && slot->window_ns + 2 * HG_FLOOD_WINDOW_NS > now_ns) {
      slot->votes--;
      return 0;
    }
    slot->port = port;
    slot->window_ns = now_ns;
    slot->window = (struct hg_flood_evidence){};
    slot->votes = slot->windows = slot->was_busy = slot->wanted_packets = 0;
  } else if (slot->votes < MAX_VOTES) {
    slot->votes++;
  }
  close_window(index, now_ns);
  const bool is_going_on = slot->until_ns > now_ns;
  int done = is_going_on || slot->was_busy || is_busy(slot) ? ABSORBED : 0;
  slot->window.packets += sample->packets;
  slot->window.limited += sample->limited;
  slot->window.novel += sample->novel;
  slot->window.completed += sample->completed;
  slot->window.forged += sample->forged;
  const bool is_defended = is_going_on && config.floods[HG_FLOOD_SYN] == HG_FLOODS_ON;
  if (sample->begun && (is_defended || slot->window.begun < MAX_FOLLOWED)) {
    slot->window.begun += sample->begun;
    done |= FOLLOWED;
  }
  return done;
}
