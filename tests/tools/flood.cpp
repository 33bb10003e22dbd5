// Sends a bounded stream of TCP or UDP packets out of one interface of a test network, and prints
// what it sent as JSON. Without --mac frames go to the broadcast address, so the receiving kernel
// counts them without needing a neighbour entry, and the flood defences leave them alone.

#include <fmt/core.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>

#include <algorithm>
#include <boost/program_options.hpp>
#include <chrono>
#include <csignal>
#include <iostream>
#include <random>
#include <span>
#include <thread>

#include "base/file_descriptor.hpp"
#include "net/address.hpp"

namespace headgate {
namespace {

namespace options = boost::program_options;

constexpr std::size_t kBatchPackets = 64;
constexpr double kMaxSeconds = 3600;

volatile std::sig_atomic_t stop_requested = 0;

enum class Fragment : std::uint8_t { kNone, kFirst, kLater };

struct Stream {
  std::string interface;
  std::vector<Prefix> sources;
  Address destination;
  std::uint16_t source_port = 0;
  std::uint16_t port = 0;
  ether_addr mac{{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}};
  unsigned tcp_flags = 0;
  Fragment fragment = Fragment::kNone;
  bool is_varied = false;
  bool is_udp = false;
  bool is_tapped = false;
  std::uint16_t frame_bytes = 0;
  double packets_per_second = 0;  // 0: as fast as possible
  bool is_smooth = false;
  unsigned pause_ms = 0;
  std::uint64_t count = UINT64_MAX;
  double seconds = kMaxSeconds;
  int cpu = -1;
  std::uint64_t seed = 0;
};

// One IP packet whose source and numbers can be changed.
class Packet {
 public:
  explicit Packet(const Stream& stream)
      : is_ipv4_(stream.destination.is_ipv4()),
        is_udp_(stream.is_udp),
        is_fragment_(stream.fragment != Fragment::kNone),
        addresses_(is_ipv4_ ? 12 : 8),
        transport_(addresses_ + 2 * address_bytes() + (is_fragment_ && !is_ipv4_ ? 8 : 0)),
        payload_(transport_ + (is_udp_ ? 8 : 20)),
        bytes_(std::max<std::size_t>(payload_ + ETH_HLEN, stream.frame_bytes) - ETH_HLEN) {
    // Only the last fragment may have a length that is no multiple of eight, and none is sent.
    if (is_fragment_) bytes_.resize(bytes_.size() + (transport_ - bytes_.size()) % 8);
    const std::size_t offset_bytes = stream.fragment == Fragment::kLater ? 1480 : 0;
    if (is_ipv4_) {
      put(0, 0x4500);
      put(2, bytes_.size());
      if (is_fragment_) put(6, 0x2000 | offset_bytes / 8);
      put(8, kHopLimit << 8 | protocol());
    } else {
      put(0, 0x6000);
      put(4, bytes_.size() - 40);
      put(6, (is_fragment_ ? std::size_t{IPPROTO_FRAGMENT} : protocol()) << 8 | kHopLimit);
      if (is_fragment_) put(40, protocol() << 8);
      if (is_fragment_) put(42, offset_bytes | 1);
    }
    put_address(addresses_ + address_bytes(), stream.destination);
    put(transport_, stream.source_port);
    put(transport_ + 2, stream.port);
    if (is_udp_) {
      put(transport_ + 4, bytes_.size() - transport_);
    } else {
      put(transport_ + 12, 0x5000 | stream.tcp_flags);  // five words of header
      put(transport_ + 14, 0xffff);
    }
  }

  // Comes before set_source(), which renews the checksums.
  void vary(const Stream& stream, std::mt19937_64& random) {
    const auto any_port = [&] { return 1024 + random() % (65536 - 1024); };
    if (stream.source_port == 0) put(transport_, any_port());
    if (stream.port == 0) put(transport_ + 2, any_port());
    if (is_fragment_) put(is_ipv4_ ? 4 : 46, random());
    if (is_udp_ || !stream.is_varied) return;
    for (std::size_t offset = 4; offset < 12; offset += 2) put(transport_ + offset, random());
  }

  void set_source(Address source) {
    put_address(addresses_, source);
    if (is_ipv4_) put_checksum(10, 0, transport_, 0);
    // The payload is zero.
    put_checksum(transport_ + (is_udp_ ? 6 : 16), transport_, payload_,
                 sum_words(addresses_, addresses_ + 2 * address_bytes()) + protocol() +
                     bytes_.size() - transport_);
  }

  iovec vector() { return {bytes_.data(), bytes_.size()}; }

 private:
  static constexpr std::size_t kHopLimit = 64;

  [[nodiscard]] std::size_t protocol() const { return is_udp_ ? IPPROTO_UDP : IPPROTO_TCP; }
  [[nodiscard]] std::size_t address_bytes() const { return is_ipv4_ ? 4 : 16; }

  void put(std::size_t offset, std::size_t word) {
    bytes_[offset] = static_cast<std::uint8_t>(word >> 8);
    bytes_[offset + 1] = static_cast<std::uint8_t>(word);
  }

  void put_address(std::size_t offset, Address address) {
    const auto bytes = address.bytes();
    std::ranges::copy(std::span(bytes).last(address_bytes()), &bytes_[offset]);
  }

  [[nodiscard]] std::size_t sum_words(std::size_t begin, std::size_t end) const {
    std::size_t sum = 0;
    for (std::size_t i = begin; i < end; i += 2) sum += bytes_[i] << 8 | bytes_[i + 1];
    return sum;
  }

  void put_checksum(std::size_t offset, std::size_t begin, std::size_t end, std::size_t sum) {
    put(offset, 0);
    put(offset, 0xffff - (sum + sum_words(begin, end)) % 0xffff);
  }

  bool is_ipv4_;
  bool is_udp_;
  bool is_fragment_;
  std::size_t addresses_;
  std::size_t transport_;
  std::size_t payload_;
  std::vector<std::uint8_t> bytes_;
};

class Sender {
 public:
  explicit Sender(const Stream& stream)
      : stream_(stream),
        socket_(::socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0)),
        packets_(kBatchPackets, Packet(stream)),
        random_(stream.seed) {
    if (!socket_) throw_errno("open a packet socket");
    link_.sll_protocol = htons(stream.destination.is_ipv4() ? ETH_P_IP : ETH_P_IPV6);
    link_.sll_ifindex = static_cast<int>(if_nametoindex(stream.interface.c_str()));
    if (link_.sll_ifindex == 0) throw_errno("find " + stream.interface);
    std::ranges::copy(stream.mac.ether_addr_octet, link_.sll_addr);
    // With no queue in between, a packet counted as sent has reached the driver.
    const int on = stream.is_tapped ? 0 : 1;
    if (setsockopt(socket_.get(), SOL_PACKET, PACKET_QDISC_BYPASS, &on, sizeof on) != 0) {
      throw_errno("bypass the queue");
    }
  }

  void send(std::size_t count) {
    std::array<iovec, kBatchPackets> vectors{};
    std::array<mmsghdr, kBatchPackets> messages{};
    for (std::size_t i = 0; i < count; ++i) {
      const Range range = stream_.sources[(sent_ + i) % stream_.sources.size()].range();
      const Uint128 noise = Uint128{random_()} << 64 | random_();
      packets_[i].vary(stream_, random_);
      packets_[i].set_source({range.first.bits | (noise & (range.first.bits ^ range.last.bits))});
      vectors[i] = packets_[i].vector();
      messages[i].msg_hdr = {
          .msg_name = &link_, .msg_namelen = sizeof link_, .msg_iov = &vectors[i], .msg_iovlen = 1};
    }
    const int accepted = sendmmsg(socket_.get(), messages.data(), static_cast<unsigned>(count), 0);
    if (accepted > 0) {
      sent_ += accepted;
    } else if (errno == ENOBUFS || errno == EINTR) {
      std::this_thread::yield();  // the receiver's ring is full
    } else {
      throw_errno("send on " + stream_.interface);
    }
  }

  [[nodiscard]] std::uint64_t sent() const { return sent_; }
  [[nodiscard]] std::size_t frame_bytes() { return packets_[0].vector().iov_len + ETH_HLEN; }

 private:
  const Stream& stream_;
  FileDescriptor socket_;
  sockaddr_ll link_{.sll_family = AF_PACKET, .sll_halen = ETH_ALEN};
  std::vector<Packet> packets_;
  std::mt19937_64 random_;
  std::uint64_t sent_ = 0;
};

double monotonic_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void pin_to_cpu(int cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) throw_errno("run on that CPU");
}

// A paced stream that falls behind catches up, so a busy machine delays packets but omits none.
void run(const Stream& stream) {
  if (stream.cpu >= 0) pin_to_cpu(stream.cpu);
  Sender sender(stream);
  const double started = monotonic_seconds();
  double ended = started;
  while (stop_requested == 0 && sender.sent() < stream.count && ended - started < stream.seconds) {
    std::uint64_t due = stream.count;
    if (stream.packets_per_second > 0) {
      const double earned = (monotonic_seconds() - started) * stream.packets_per_second;
      due = std::min(due, 1 + static_cast<std::uint64_t>(earned));
    }
    if (due > sender.sent()) {
      sender.send(std::min(kBatchPackets, due - sender.sent()));
    } else if (!stream.is_smooth) {
      std::this_thread::sleep_for(std::chrono::milliseconds(stream.pause_ms));
    }
    ended = monotonic_seconds();
  }
  fmt::print(
      "{{\"sent\": {}, \"bytes\": {}, \"seconds\": {:.6f}, \"started\": {:.6f}, \"ended\": "
      "{:.6f}}}\n",
      sender.sent(), sender.sent() * sender.frame_bytes(), ended - started, started, ended);
}

Prefix prefix_argument(const std::string& text) {
  if (const auto prefix = parse_prefix(text)) return *prefix;
  throw options::error(text + " is not an address or a prefix");
}

// Empty after --help.
std::optional<Stream> parse_arguments(int argc, char** argv) {
  using options::value;
  Stream stream;
  options::options_description known("flood -i IFACE --from SOURCE... --to ADDRESS", 100);
  auto add = known.add_options();
  add("help,h", "show this");
  add("interface,i", value(&stream.interface)->required(), "where the frames leave");
  add("from", value<std::vector<std::string>>()->multitoken()->required(),
      "sources, taken in turn; a prefix gives a random address each time");
  add("to", value<std::string>()->required(), "the destination address");
  add("port", value(&stream.port)->default_value(80), "the destination port; 0 for random ones");
  add("source-port", value(&stream.source_port)->default_value(40000),
      "the source port; 0 likewise");
  add("mac", value<std::string>(), "the destination's Ethernet address");
  add("flags", value(&stream.tcp_flags)->default_value(2), "TCP's, as a number; 2 is SYN");
  add("varied", options::bool_switch(&stream.is_varied), "random sequence numbers");
  add("fragment", value<std::string>(), "send only the `first` or a `later` fragment of each");
  add("seed", value(&stream.seed)->default_value(1), "of all that is random");
  add("udp", options::bool_switch(&stream.is_udp), "send UDP, not TCP");
  add("tapped", options::bool_switch(&stream.is_tapped),
      "go through the queue, where tcpdump sees");
  add("size", value(&stream.frame_bytes), "bytes a frame, with the Ethernet header");
  add("rate", value(&stream.packets_per_second), "packets a second; without it, flat out");
  add("smooth", options::bool_switch(&stream.is_smooth),
      "space packets evenly, which takes a whole CPU; else they leave in bursts");
  add("pause", value(&stream.pause_ms)->default_value(1), "milliseconds between bursts");
  add("count", value(&stream.count), "stop after this many packets");
  add("duration", value(&stream.seconds), "stop after this many seconds, at most 3600");
  add("cpu", value(&stream.cpu), "send from this CPU; a veth's XDP program runs there too");

  options::variables_map given;
  store(parse_command_line(argc, argv, known), given);
  if (given.contains("help")) {
    std::cout << known;
    return {};
  }
  notify(given);
  if (!given.contains("count") && !given.contains("duration")) {
    throw options::error("give --count or --duration");
  }
  const bool is_bounded = stream.seconds > 0 && stream.seconds <= kMaxSeconds;
  if (!is_bounded) throw options::error("--duration is above 0 and at most 3600");
  if (stream.packets_per_second > 0 && given.contains("duration")) {
    const auto packets = static_cast<std::uint64_t>(stream.packets_per_second * stream.seconds);
    stream.count = std::min(stream.count, packets);
    stream.seconds += 10;  // to catch up
  }
  if (given.contains("mac") &&
      ether_aton_r(given["mac"].as<std::string>().c_str(), &stream.mac) == nullptr)
    throw options::error("--mac is not an Ethernet address");
  if (given.contains("fragment")) {
    const auto& which = given["fragment"].as<std::string>();
    if (which != "first" && which != "later") throw options::error("--fragment is first or later");
    stream.fragment = which == "first" ? Fragment::kFirst : Fragment::kLater;
  }
  stream.destination = prefix_argument(given["to"].as<std::string>()).base;
  for (const std::string& text : given["from"].as<std::vector<std::string>>()) {
    stream.sources.push_back(prefix_argument(text));
    if (stream.sources.back().base.is_ipv4() != stream.destination.is_ipv4()) {
      throw options::error(text + " is not of the destination's family");
    }
  }
  return stream;
}

}  // namespace
}  // namespace headgate

int main(int argc, char** argv) try {
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int) { headgate::stop_requested = 1; });
  }
  if (const auto stream = headgate::parse_arguments(argc, argv)) headgate::run(*stream);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "flood: " << error.what() << '\n';
  return 1;
}
