#include "edge/capabilities.hpp"

#include <sys/capability.h>

#include <initializer_list>
#include <memory>
#include <stdexcept>

#include "base/file_descriptor.hpp"

namespace headgate {
namespace {

struct Capability {
  cap_value_t number;
  const char* name;
};

void require_capabilities(const std::string& task, std::initializer_list<Capability> needed) {
  const std::unique_ptr<_cap_struct, decltype(&cap_free)> own(cap_get_proc(), cap_free);
  if (!own) throw_errno("read this process's capabilities");
  const auto holds = [&](cap_value_t number) {
    cap_flag_value_t flag = CAP_CLEAR;
    return cap_get_flag(own.get(), number, CAP_EFFECTIVE, &flag) == 0 && flag == CAP_SET;
  };
  std::string missing;
  for (const auto& [number, name] : needed) {
    // CAP_SYS_ADMIN includes what CAP_BPF and CAP_PERFMON grant.
    if (holds(number) || (number != CAP_NET_ADMIN && holds(CAP_SYS_ADMIN))) continue;
    missing += missing.empty() ? name : std::string(", ") + name;
  }
  if (!missing.empty()) {
    throw std::runtime_error(task + " needs privileges that this process lacks: " + missing +
                             "\nhint: run it as root (sudo)");
  }
}

}  // namespace

void require_privileges_to_load() {
  require_capabilities(
      "loading the XDP program",
      {{CAP_BPF, "CAP_BPF"}, {CAP_PERFMON, "CAP_PERFMON"}, {CAP_NET_ADMIN, "CAP_NET_ADMIN"}});
}

// Finding a program by its id, as adopting one and libxdp both do, takes CAP_SYS_ADMIN.
void require_privileges_to_attach() {
  require_capabilities(
      "managing the XDP program",
      {{CAP_BPF, "CAP_BPF"}, {CAP_NET_ADMIN, "CAP_NET_ADMIN"}, {CAP_SYS_ADMIN, "CAP_SYS_ADMIN"}});
}

}  // namespace headgate
