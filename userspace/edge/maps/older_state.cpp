#include "edge/maps/older_state.hpp"

#include <algorithm>
#include <cstddef>

#include "edge/maps/verdict_counters.hpp"

namespace headgate {
namespace {

// The layouts of version 1, where they differ.
struct CounterRowV1 {
  hg_count reasons[12];
  hg_count shadowed[HG_PERS];
  hg_count evictions;
};
struct ControlV1 {
  hg_control control;
  std::byte unneeded[296];
  RowOwners row_owners;
};
static_assert(sizeof(CounterRowV1) == 288 && offsetof(ControlV1, row_owners) == 312);

void migrate_bans(const PinFolder& pins) {
  const FileDescriptor older = pins.open_older("hg_standings");
  if (!older || !is_as_declared("hg_prefixes", older.get())) return;
  const FileDescriptor map = pins.open_or_create("hg_prefixes");
  for_each_entry<hg_prefix, hg_prefix_state>(older.get(), [&](const auto& key, const auto& value) {
    if (bpf_map_update_elem(map.get(), &key, &value, BPF_ANY) != 0) throw_errno("migrate a ban");
  });
}

void migrate_counters(const PinFolder& pins, int control) {
  const FileDescriptor older = pins.open_older("hg_counters");
  if (!older || describe_map(older.get()).value_size != sizeof(CounterRowV1)) return;
  *SharedValue<RowOwners>(pins.open_or_create("hg_row_owners")) =
      Mapping(control, sizeof(ControlV1)).as<ControlV1>()->row_owners;
  const FileDescriptor map = pins.open_or_create("hg_counters");
  auto from = value_for_each_cpu<CounterRowV1>();
  auto to = value_for_each_cpu<hg_counter_row>();
  for (std::uint32_t row = 0; row < HG_COUNTER_ROWS; ++row) {
    if (bpf_map_lookup_elem(older.get(), &row, from.data()) != 0) throw_errno("read old counters");
    for (std::size_t cpu = 0; cpu < from.size(); ++cpu) {
      std::ranges::copy(from[cpu].reasons, to[cpu].reasons);
      std::ranges::transform(from[cpu].shadowed, to[cpu].shadowed, &hg_count::packets);
      to[cpu].evictions = from[cpu].evictions.packets;
    }
    if (bpf_map_update_elem(map.get(), &row, to.data(), BPF_ANY) != 0)
      throw_errno("migrate counters");
  }
}

}  // namespace

OlderState migrate_older_state(const PinFolder& pins) {
  OlderState older{.buckets = pins.open_older("hg_buckets")};
  migrate_bans(pins);
  if (FileDescriptor control = pins.open_older("hg_control")) {
    migrate_counters(pins, control.get());
    older.control.emplace(std::move(control));
  }
  return older;
}

}  // namespace headgate
