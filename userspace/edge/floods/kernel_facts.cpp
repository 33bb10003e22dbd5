#include "edge/floods/kernel_facts.hpp"

#include <bpf/btf.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <memory>
#include <sstream>
#include <string>

#include "edge/maps/library_log.hpp"

namespace headgate {
namespace {

struct KernelTypes {
  bool exist = false;
  bool have_conntrack = false;
};

const KernelTypes& kernel_types() {
  static const KernelTypes types = [] {
    const LibraryLog quiet;
    const std::unique_ptr<btf, decltype(&btf__free)> vmlinux(btf__load_vmlinux_btf(), btf__free);
    return KernelTypes{
        vmlinux != nullptr,
        vmlinux && btf__find_by_name_kind(vmlinux.get(), "bpf_xdp_ct_lookup", BTF_KIND_FUNC) > 0};
  }();
  return types;
}

// By the names that nstat shows. One that this kernel lacks reads as 0.
std::map<std::string, std::int64_t> read_snmp_counters() {
  std::map<std::string, std::int64_t> counters;
  std::ifstream ipv4("/proc/thread-self/net/snmp");
  // A line of names, then one of values, both after the protocol's name and a colon.
  for (std::string names, values; std::getline(ipv4, names) && std::getline(ipv4, values);) {
    std::istringstream name_words(names);
    std::istringstream value_words(values);
    std::string protocol;
    std::getline(name_words, protocol, ':');
    std::getline(value_words, protocol, ':');
    for (std::string name; name_words >> name;) value_words >> counters[protocol + name];
  }
  std::ifstream ipv6("/proc/thread-self/net/snmp6");
  for (std::string name; ipv6 >> name;) ipv6 >> counters[name];
  return counters;
}

std::int64_t count_ipvs_packets() {
  std::ifstream statistics("/proc/thread-self/net/ip_vs_stats");
  std::string heading;
  std::int64_t connections = 0;
  std::int64_t incoming = 0;
  std::getline(std::getline(statistics, heading), heading) >> std::hex >> connections >> incoming;
  return incoming;
}

}  // namespace

bool kernel_has_btf() { return kernel_types().exist; }

bool is_conntrack_empty() {
  std::int64_t flows = 0;
  return std::ifstream("/proc/sys/net/netfilter/nf_conntrack_count") >> flows && flows == 0;
}

Conntrack inspect_conntrack() {
  int is_loose = 1;
  std::ifstream setting("/proc/sys/net/netfilter/nf_conntrack_tcp_loose");
  const bool is_loaded = static_cast<bool>(setting >> is_loose);
  return {is_loaded,
          kernel_types().have_conntrack || ::access("/sys/kernel/btf/nf_conntrack", F_OK) == 0,
          is_loose == 0};
}

Refusals count_refusals() {
  auto counters = read_snmp_counters();
  const auto both = [&](const std::string& protocol, const std::string& name) {
    return counters[protocol + name] + counters[protocol + "6" + name];
  };
  // A firewall has no counter here, but what it drops is received and goes nowhere. So do the
  // fragments that are joined and the packets that IPVS takes, which are no refusals.
  const std::int64_t discarded = both("Ip", "InReceives") - both("Ip", "InDelivers") -
                                 counters["IpForwDatagrams"] - counters["Ip6OutForwDatagrams"] -
                                 both("Ip", "ReasmReqds") + both("Ip", "ReasmOKs") -
                                 count_ipvs_packets();
  return {discarded + counters["TcpOutRsts"] + counters["TcpInErrs"],
          discarded + both("Udp", "NoPorts") + both("Udp", "InErrors")};
}

}  // namespace headgate
