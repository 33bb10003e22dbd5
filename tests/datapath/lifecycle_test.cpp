// The program on real interfaces: through the dispatcher where the kernel has one, and directly.
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "datapath/test_host.hpp"
#include "edge/attach/xdp_hook.hpp"

namespace headgate::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::IsEmpty;

XdpHook hook_of(const char* interface) {
  return inspect_hook(static_cast<int>(::if_nametoindex(interface)));
}

std::ptrdiff_t entries_under(const fs::path& folder) {
  return std::distance(fs::recursive_directory_iterator(folder), {});
}

// The kernel frees programs and maps some time after their last use.
bool eventually(const std::function<bool()>& holds) {
  for (int tries = 0; tries < 2000 && !holds(); ++tries) std::this_thread::sleep_for(10ms);
  return holds();
}

class Lifecycle : public TestHost, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    TestHost::SetUp();
    if (IsSkipped() || HasFailure()) return;
    ::setenv("LIBXDP_SKIP_DISPATCHER", GetParam() == std::string_view("direct") ? "1" : "0", 1);
    wire.emplace("eth0");
  }
  void TearDown() override {
    ::unsetenv("LIBXDP_SKIP_DISPATCHER");
    TestHost::TearDown();
  }

  std::optional<Wire> wire;
};

INSTANTIATE_TEST_SUITE_P(Attached, Lifecycle, testing::Values("libxdp", "direct"),
                         [](const auto& info) { return info.param; });

TEST_P(Lifecycle, FiltersFromApplyToDetach) {
  apply("interfaces: [eth0]");
  EXPECT_THAT(warnings, IsEmpty());
  EXPECT_THAT(edge->attachments(), ElementsAre(testing::FieldsAre("eth0", true, "native",
                                                                  hook_of("eth0").dispatcher, "")));
  EXPECT_EQ(wire->passed(limited, 20), 5);
  edge.reset();
  EXPECT_EQ(wire->passed(denied, 5), 0);

  EXPECT_THAT(Edge(pin_dir).detach(), ElementsAre("eth0"));
  EXPECT_EQ(wire->passed(denied, 5), 5);
  EXPECT_EQ(hook_of("eth0").root_id, 0);
  EXPECT_FALSE(fs::exists(pin_dir));
  EXPECT_THAT(Edge(pin_dir).detach(), IsEmpty());
}

TEST_P(Lifecycle, InterfacesShareBucketsAndFollowThePolicy) {
  const Wire second("eth1");
  apply("interfaces: [eth0, eth1]");
  EXPECT_EQ(wire->passed(limited, 3), 3);
  EXPECT_EQ(second.passed(limited, 9), 2);
  restart("interfaces: [eth1]");
  EXPECT_EQ(hook_of("eth0").root_id, 0);
  EXPECT_EQ(second.passed(limited, 9), 0);
}

TEST_P(Lifecycle, RestartWithAnotherSizeKeepsBucketsBansAndCounters) {
  std::vector<PrefixState> bans;
  bans.reserve(100);
  for (int i = 0; i < 100; ++i) bans.push_back(banned("10.0.0." + std::to_string(i)));
  edge.emplace(pin_dir);
  edge->replace_prefix_states(bans);
  apply("interfaces: [eth0], max_sources: 2000");
  EXPECT_EQ(wire->passed(limited, 3), 3);

  restart("interfaces: [eth0], max_sources: 64000");
  EXPECT_EQ(edge->stats().source_slots, 128'000);
  EXPECT_EQ(hook_of("eth0").programs.size(), 1);
  EXPECT_EQ(wire->passed(limited, 9), 2);
  for (const PrefixState& ban : bans) EXPECT_EQ(wire->passed({.source = ban.prefix.base}, 1), 0);
  EXPECT_EQ(count_in(edge->stats(), "r", "within_limit").packets, 5);

  edge->replace_prefix_states({});
  EXPECT_EQ(wire->passed(udp_from("10.0.0.7"), 1), 1);
}

TEST_P(Lifecycle, BanEndsWhileNoDaemonRuns) {
  apply("interfaces: [eth0]");
  edge->replace_prefix_states(
      std::vector{banned("10.0.0.1", system_now().time_since_epoch() + 2s)});
  EXPECT_EQ(wire->passed(udp_from("10.0.0.1"), 1), 0);
  edge.reset();
  EXPECT_TRUE(eventually([&] { return wire->passed(udp_from("10.0.0.1"), 1) == 1; }));
}

TEST_P(Lifecycle, KillsDuringReloadsOpenNoGapAndRefillNothing) {
  apply("interfaces: [eth0], max_sources: 2000");
  EXPECT_EQ(wire->passed(limited, 9), 5);
  const auto before = std::chrono::steady_clock::now();
  apply("interfaces: [eth0], max_sources: 3000");
  const auto one_reload = std::chrono::steady_clock::now() - before;
  edge.reset();

  for (int round = 0; round < 6; ++round) {
    const pid_t daemon = ::fork();
    if (daemon == 0) {
      failure_of([&] {
        for (int i = 2; i < 100; ++i)
          apply("interfaces: [eth0], max_sources: " + std::to_string(1000 * i));
      });
      ::_exit(1);
    }
    const auto end = std::chrono::steady_clock::now() + one_reload * (10 + 3 * round) / 7;
    int leaked = 0;
    while (std::chrono::steady_clock::now() < end)
      leaked += wire->passed(denied, 5) + wire->passed(limited, 5);
    ::kill(daemon, SIGKILL);
    int status = 0;
    ::waitpid(daemon, &status, 0);
    EXPECT_TRUE(WIFSIGNALED(status)) << "a reload failed";
    EXPECT_EQ(leaked, 0);
  }
  apply("interfaces: [eth0], max_sources: 2000");
  EXPECT_EQ(hook_of("eth0").programs.size(), 1);
  EXPECT_EQ(wire->passed(limited, 5), 0);
  EXPECT_EQ(wire->passed(udp_from("192.0.2.2"), 9), 5);
}

// What a kill leaves between switching to a program with new buckets and pinning those.
TEST_P(Lifecycle, BucketsOfTheAttachedProgramCountBesideStalePinnedOnes) {
  const fs::path pin = pin_dir / "state-v2/hg_buckets";
  apply("interfaces: [eth0], max_sources: 2000");
  fs::create_hard_link(pin, pin_dir / "stale");
  apply("interfaces: [eth0], max_sources: 3000");
  EXPECT_EQ(wire->passed(limited, 3), 3);
  fs::rename(pin_dir / "stale", pin);
  restart("interfaces: [eth0], max_sources: 3000");
  EXPECT_EQ(wire->passed(limited, 9), 2);
}

TEST_P(Lifecycle, ReloadsLeakNoDescriptorPinProgramOrMap) {
  apply("interfaces: [eth0], max_sources: 2000");
  const auto descriptors = entries_under("/proc/self/fdinfo");
  const auto pins = entries_under("/sys/fs/bpf");
  const HookedProgram first = hook_of("eth0").programs.at(0);
  for (int i = 3; i < 7; ++i) {
    apply("interfaces: [eth0], max_sources: " + std::to_string(1000 * i));
    edge->maintain();
  }
  EXPECT_EQ(entries_under("/proc/self/fdinfo"), descriptors);
  EXPECT_EQ(entries_under("/sys/fs/bpf"), pins);
  EXPECT_TRUE(eventually([&] {
    return !open_program_by_id(first.id) && !FileDescriptor(bpf_map_get_fd_by_id(first.buckets_id));
  }));
}

TEST_P(Lifecycle, FailedUpgradeLeavesTheOldProgramWorking) {
  const Wire second("eth1");
  apply("interfaces: [eth0]");
  EXPECT_EQ(wire->passed(limited, 3), 3);
  const std::uint32_t program = hook_of("eth0").programs.at(0).id;
  const auto pins = entries_under("/sys/fs/bpf");

  // Loopback has no native mode, and comes after the others have been prepared.
  EXPECT_THAT(failure_of([&] {
                restart(
                    "interfaces: [eth0, eth1, lo], mode: native, allow: [203.0.113.9], "
                    "max_sources: 2000");
              }),
              AllOf(HasSubstr("lo in native mode"),
                    HasSubstr("does not support XDP in native mode"), HasSubstr("edge.mode")));
  EXPECT_THAT(hook_of("eth0").programs, ElementsAre(testing::Field(&HookedProgram::id, program)));
  EXPECT_EQ(hook_of("eth1").root_id, 0);
  EXPECT_EQ(entries_under("/sys/fs/bpf"), pins);
  EXPECT_EQ(wire->passed(denied, 5), 0);
  EXPECT_EQ(wire->passed(limited, 9), 2);
}

TEST_P(Lifecycle, ModeChangesOnlyWhenAskedAndIsRestoredOnFailure) {
  apply("interfaces: [eth0, lo], mode: generic");
  EXPECT_EQ(wire->passed(limited, 3), 3);
  apply("interfaces: [eth0, lo]");
  EXPECT_EQ(edge->attachments().at(0).mode, "generic");
  EXPECT_THAT(failure_of([&] { apply("interfaces: [eth0, lo], mode: native"); }), HasSubstr("lo"));
  EXPECT_EQ(hook_of("eth0").mode, AttachMode::kGeneric);
  EXPECT_EQ(hook_of("lo").programs.size(), 1);
  EXPECT_EQ(wire->passed(limited, 9), 2);

  apply("interfaces: [eth0], mode: native");
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("mode changed")));
  EXPECT_EQ(edge->attachments().at(0).mode, "native");
  EXPECT_EQ(wire->passed(limited, 9), 0);
}

TEST_P(Lifecycle, AttachesAgainWhenTheInterfaceOrTheProgramWasRemoved) {
  apply("interfaces: [eth0]");
  const auto pins = entries_under("/sys/fs/bpf");
  EXPECT_EQ(wire->passed(limited, 3), 3);
  run("ip link delete eth0");
  edge->maintain();
  EXPECT_FALSE(edge->attachments().at(0).attached);
  apply("interfaces: [eth0]");

  wire.emplace("eth0");
  edge->maintain();
  EXPECT_TRUE(edge->attachments().at(0).attached);
  EXPECT_EQ(wire->passed(limited, 9), 2);
  EXPECT_EQ(entries_under("/sys/fs/bpf"), pins);

  run("ip link set eth0 xdp off");
  edge->maintain();
  EXPECT_EQ(wire->passed(denied, 5), 0);
  EXPECT_EQ(entries_under("/sys/fs/bpf"), pins);
}

TEST_P(Lifecycle, JumboFramesAreChargedInFull) {
  const Wire jumbo("eth1", 9000);
  apply("interfaces: [eth1], mode: native");
  EXPECT_EQ(jumbo.passed({.frame_bytes = 9000}, 1), 1);
  EXPECT_EQ(count_in(edge->stats(), "r", "within_limit").bytes, 9000);
}

TEST_P(Lifecycle, OneDaemonForAnInterfaceAndTheNextTakesOverItsBuckets) {
  apply("interfaces: [eth0]");
  EXPECT_EQ(wire->passed(limited, 3), 3);
  const auto same =
      plan("edge: {interfaces: [eth0], rules: [{name: r, limits: [{rate: 1/day, burst: 5}]}]}");
  Edge rival("/sys/fs/bpf/rival");
  EXPECT_THAT(failure_of([&] { rival.apply(*same, warnings); }), HasSubstr("manages eth0"));
  EXPECT_THAT(Edge("/sys/fs/bpf/unrelated").detach(), IsEmpty());

  edge.reset();
  rival.apply(*same, warnings);
  EXPECT_EQ(hook_of("eth0").programs.size(), 1);
  EXPECT_EQ(wire->passed(limited, 9), 2);
}

TEST_P(Lifecycle, SurvivesTheLossOfItsPins) {
  apply("interfaces: [eth0]");
  edge.reset();
  for (const auto& entry : fs::directory_iterator("/sys/fs/bpf"))
    if (entry.is_directory()) fs::remove_all(entry);
  const XdpHook hook = hook_of("eth0");
  ASSERT_TRUE(!hook.dispatcher || eventually([] { return hook_of("eth0").programs.empty(); }));
  apply("interfaces: [eth0]");
  EXPECT_EQ(wire->passed(denied, 5), 0);

  edge.reset();
  fs::remove_all(pin_dir);
  EXPECT_THAT(Edge(pin_dir).detach(), ElementsAre("eth0"));
}

using Host = TestHost;

TEST_F(Host, RefusedNativeModeFallsBackWithTheKernelsWords) {
  apply("interfaces: [lo]");
  EXPECT_THAT(warnings,
              ElementsAre(AllOf(HasSubstr("generic"), HasSubstr("does not support XDP"))));
  EXPECT_EQ(edge->attachments().at(0).mode, "generic");

  run("ip link add eth0 numrxqueues 1 numtxqueues 4 type veth peer name peer0 numtxqueues 4");
  EXPECT_THAT(
      failure_of([&] { apply("interfaces: [eth0], mode: native"); }),
      AllOf(HasSubstr("rx queues not less than peer tx queues"), HasSubstr("ethtool -L eth0")));
}

TEST_F(Host, ForeignProgramIsNamedAndLeftAlone) {
  const Wire wire("eth0");
  const bpf_insn pass[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = XDP_PASS},
                           {.code = BPF_JMP | BPF_EXIT}};
  const FileDescriptor foreign(
      bpf_prog_load(BPF_PROG_TYPE_XDP, "neighbour", "MIT", pass, 2, nullptr));
  ASSERT_EQ(bpf_xdp_attach(static_cast<int>(::if_nametoindex("eth0")), foreign.get(), 0, nullptr),
            0);
  EXPECT_THAT(failure_of([&] { apply("interfaces: [eth0]"); }), HasSubstr("\"neighbour\""));
  EXPECT_THAT(edge->detach(), IsEmpty());
  EXPECT_EQ(hook_of("eth0").root_id, id_of_program(foreign.get()));
}

TEST_F(Host, TunInterfaceIsFilteredAndAnUnreadableOneRefused) {
  const FileDescriptor tun(::open("/dev/net/tun", O_RDWR | O_CLOEXEC));
  ifreq request{.ifr_ifrn = {"tun0"}};
  request.ifr_flags = IFF_TUN | IFF_NO_PI;
  ASSERT_EQ(::ioctl(tun.get(), TUNSETIFF, &request), 0);
  run("ip link set tun0 up");
  for (const std::string mode : {"auto", "generic"}) {
    apply("interfaces: [tun0], mode: " + mode);
    const Frame frame = build({.source = denied.source, .ethernet = false});
    ASSERT_GT(::write(tun.get(), frame.data(), frame.size()), 0);
  }
  EXPECT_EQ(count_in(edge->stats(), "", "deny").packets, 2);

  run("ip link set tun0 down");
  constexpr int kInfiniBand = 32;
  ASSERT_EQ(::ioctl(tun.get(), TUNSETLINK, kInfiniBand), 0);
  EXPECT_THAT(failure_of([&] { apply("interfaces: [tun0]"); }),
              HasSubstr("cannot read the frames"));
}

TEST_F(Host, StateOfALaterReleaseIsRefusedAndCanBeDetached) {
  const Wire wire("eth0");
  apply("interfaces: [eth0]");
  fs::rename(pin_dir / "state-v2", pin_dir / "state-v3");
  EXPECT_THAT(failure_of([&] { restart("interfaces: [eth0]"); }), HasSubstr("later release"));
  EXPECT_EQ(wire.passed(denied, 5), 0);
  EXPECT_THAT(edge->detach(), ElementsAre("eth0"));
  EXPECT_FALSE(fs::exists(pin_dir));
}

TEST_F(Host, MistakesGetTheirCauseAndRemedy) {
  run("ip link add br0 type bridge");
  EXPECT_THAT(failure_of([&] { apply("interfaces: [br0]"); }), HasSubstr("br0 is a bridge"));
  EXPECT_THAT(failure_of([&] { const Edge second(pin_dir); }),
              HasSubstr("another headgate daemon"));
  EXPECT_THAT(failure_of([&] { const Edge misplaced(folder.path() / "pins"); }),
              AllOf(HasSubstr("not on a BPF filesystem"), HasSubstr("mount -t bpf")));

  ASSERT_EQ(::seteuid(65534), 0);
  const std::string unprivileged = failure_of([&] { const Edge second(pin_dir); });
  ASSERT_EQ(::seteuid(0), 0);
  EXPECT_THAT(unprivileged, HasSubstr("CAP_BPF, CAP_NET_ADMIN, CAP_SYS_ADMIN"));
}

TEST_F(Host, DenyEntryThatCoversAGatewayIsNamed) {
  const Wire wire("eth0");
  run("ip address add 10.0.0.2/24 dev eth0 && ip route add default via 10.0.0.1 && "
      "ip -6 route add default via fe80::1 dev eth0");
  folder.write("bogons.txt", "# bogons\n::/8\n10.0.0.0/8\n192.168.0.0/16\n");
  plan(R"(edge: {deny: ["file:bogons.txt", "fe80::/10"]})");
  EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr("fe80::/10"), HasSubstr("fe80::1")),
                                    AllOf(HasSubstr("bogons.txt:3"), HasSubstr("10.0.0.0/8"),
                                          HasSubstr("gateway 10.0.0.1"))));
  plan(R"(edge: {allow: [10.0.0.1], deny: ["file:bogons.txt"]})");
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Host, FirstStartThatFailsLeavesNoPins) {
  EXPECT_THAT(failure_of([&] { apply("interfaces: [lo], mode: native"); }), HasSubstr("native"));
  edge.reset();
  EXPECT_FALSE(fs::exists(pin_dir));
}

}  // namespace
}  // namespace headgate::test
