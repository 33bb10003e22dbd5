#include "datapath/test_host.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include <cstdlib>

#include "edge/capabilities.hpp"

namespace headgate::test {
namespace {

FileDescriptor packet_socket(const std::string& interface, std::uint16_t protocol) {
  FileDescriptor socket(::socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0));
  const sockaddr_ll address{.sll_family = AF_PACKET,
                            .sll_protocol = htons(protocol),
                            .sll_ifindex = static_cast<int>(::if_nametoindex(interface.c_str()))};
  const timeval patience{.tv_sec = 20};
  const int buffer_bytes = 1 << 22;
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) != 0 ||
      ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVBUFFORCE, &buffer_bytes, sizeof(int)) != 0)
    throw_errno("open a packet socket on " + interface);
  return socket;
}

}  // namespace

void run(const std::string& command) { ASSERT_EQ(std::system(command.c_str()), 0) << command; }

Wire::Wire(const std::string& name, int mtu) {
  const std::string peer = name + "-peer";
  const std::string size = " mtu " + std::to_string(mtu);
  // With a link-local address the peer would send multicast reports, which a rule counts.
  run("printf 'link add " + name + size + " type veth peer name " + peer + size + "\\nlink set " +
      peer + " addrgenmode none\\nlink set " + name + " up\\nlink set " + peer +
      " up\\n' | ip -batch -");
  sender_ = packet_socket(peer, 0);
  receiver_ = packet_socket(name, ETH_P_ALL);
  // A link that has just come up discards what is sent on it, so queueing is bypassed.
  const int yes = 1;
  ::setsockopt(sender_.get(), SOL_PACKET, PACKET_QDISC_BYPASS, &yes, sizeof(yes));
}

void Wire::send(const Frame& frame) const {
  // The driver refuses frames while it switches programs on or off.
  for (int tries = 0; ::send(sender_.get(), frame.data(), frame.size(), 0) < 0; ++tries) {
    if (errno != ENOBUFS || tries == 5000) throw_errno("send a frame");
    ::usleep(1000);
  }
}

int Wire::arrived() const {
  // Nothing that is not IP is filtered, so this marks the end of what was sent.
  Frame marker = build({});
  marker[13] = 0x99;
  send(marker);
  for (int count = 0;;) {
    Frame header(ETH_HLEN);
    if (::recv(receiver_.get(), header.data(), header.size(), 0) < 0)
      throw_errno("receive a frame");
    if (!std::equal(marker.begin(), marker.begin() + 12, header.begin())) continue;  // the kernel's
    if (header[13] == marker[13]) return count;
    ++count;
  }
}

int Wire::passed(const Packet& packet, int copies) const {
  for (int i = 0; i < copies; ++i) send(build(packet));
  return arrived();
}

void TestHost::SetUp() {
  skip_unless(require_privileges_to_attach);
  if (IsSkipped() || HasFailure()) return;
  outer_folder_ = std::filesystem::current_path();
  outer_network_ = FileDescriptor(::open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC));
  outer_mounts_ = FileDescriptor(::open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC));
  if (::unshare(CLONE_NEWNET | CLONE_NEWNS) != 0 ||
      ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      ::mount("tmpfs", "/sys/fs/bpf", "tmpfs", 0, nullptr) != 0)
    throw_errno("make the test's namespaces");
}

void TestHost::TearDown() {
  edge.reset();
  if (!outer_network_) return;
  EXPECT_EQ(::setns(outer_network_.get(), CLONE_NEWNET), 0);
  EXPECT_EQ(::setns(outer_mounts_.get(), CLONE_NEWNS), 0);
  std::filesystem::current_path(outer_folder_);
}

void TestHost::apply(const std::string& settings) {
  const auto built = plan("edge: {" + settings + R"(, deny: [203.0.113.0/24],
      rules: [{name: r, limits: [{rate: 1/day, burst: 5}]}]})");
  if (!edge) edge.emplace(pin_dir);
  edge->apply(*built, warnings);
}

void TestHost::restart(const std::string& settings) {
  edge.reset();
  apply(settings);
}

}  // namespace headgate::test
