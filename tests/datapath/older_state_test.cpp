// Taking over the maps that release 208b256 pinned, built here from the layouts of state-v1.
#include <bpf/bpf.h>

#include <array>
#include <cstring>

#include "datapath/test_host.hpp"
#include "edge/compile/compiled_plan.hpp"
#include "edge/maps/bpf_map.hpp"
#include "headgate/state.h"

namespace headgate::test {
namespace {

class StateV1 : public TestHost {
 protected:
  // Leaves a program attached, with a ban, three of five tokens spent and 1,000 packets counted.
  void leave_state(const Wire& wire) {
    apply("interfaces: [eth0]");
    edge->replace_prefix_states(std::vector{banned("10.0.0.1")});
    ASSERT_EQ(wire.passed(limited, 3), 3);
    edge.reset();

    // Bans and buckets have today's layouts, but for the version in the buckets' header.
    const std::filesystem::path today = pin_dir / "state-v2";
    create_directory(older);
    rename(today / "hg_prefixes", older / "hg_standings");
    rename(today / "hg_buckets", older / "hg_buckets");
    remove_all(today);
    const FileDescriptor buckets(bpf_obj_get((older / "hg_buckets").c_str()));
    Mapping(buckets.get(), 12).as<std::uint32_t>()[2] = 1;

    constexpr std::uint32_t kRow = 7;
    control =
        Mapping(pin("hg_control", BPF_MAP_TYPE_ARRAY, 6'554'952, 1, BPF_F_MMAPABLE).get(), 1344);
    control.as<std::uint32_t>()[3] = 0x1235;  // the generation
    control.as<std::uint64_t>()[312 / 8 + kRow] = name_hash("r");
    auto rows = value_for_each_cpu<std::array<std::uint64_t, 36>>();
    rows.back()[0] = 1000;  // packets within their limits
    ASSERT_EQ(bpf_map_update_elem(pin("hg_counters", BPF_MAP_TYPE_PERCPU_ARRAY, 288, 129, 0).get(),
                                  &kRow, rows.data(), BPF_ANY),
              0);
  }

  FileDescriptor pin(const char* name, bpf_map_type type, std::uint32_t value_bytes,
                     std::uint32_t entries, std::uint32_t flags) {
    const bpf_map_create_opts options{.sz = sizeof(options), .map_flags = flags};
    FileDescriptor map(bpf_map_create(type, name, 4, value_bytes, entries, &options));
    EXPECT_EQ(bpf_obj_pin(map.get(), (older / name).c_str()), 0);
    return map;
  }

  [[nodiscard]] std::vector<std::string> folders() const {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(pin_dir))
      names.push_back(entry.path().filename());
    return names;
  }

  const std::filesystem::path older = pin_dir / "state-v1";
  Mapping control;
};

TEST_F(StateV1, IsMigratedWithItsBucketsBansAndCounters) {
  const Wire wire("eth0");
  leave_state(wire);
  apply("interfaces: [eth0]");
  EXPECT_EQ(wire.passed(limited, 9), 2);
  EXPECT_EQ(wire.passed(udp_from("10.0.0.1"), 1), 0);
  EXPECT_EQ(count_in(edge->stats(), "r", "within_limit").packets, 1002);
  EXPECT_EQ(control.as<std::uint32_t>()[3], 0) << "the older programs are not on standby";
  EXPECT_THAT(folders(), testing::ElementsAre("state-v2"));
  for (const auto& entry : std::filesystem::directory_iterator(pin_dir / "state-v2"))
    EXPECT_NE(
        describe_map(FileDescriptor(bpf_obj_get(entry.path().c_str())).get()).btf_value_type_id, 0)
        << entry;
}

TEST_F(StateV1, IsLeftAsItWasByAFailedUpgrade) {
  const Wire wire("eth0");
  leave_state(wire);
  EXPECT_THAT(failure_of([&] { apply("interfaces: [eth0, lo], mode: native"); }), HasSubstr("lo"));
  edge.reset();
  EXPECT_THAT(folders(), testing::ElementsAre("state-v1"));
  EXPECT_EQ(control.as<std::uint32_t>()[3], 0x1235);
  EXPECT_EQ(wire.passed(limited, 9), 2);
}

}  // namespace
}  // namespace headgate::test
