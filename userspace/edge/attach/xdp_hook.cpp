#include "edge/attach/xdp_hook.hpp"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/if_link.h>
#include <xdp/libxdp.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <set>

#include "edge/maps/bpf_map.hpp"
#include "edge/maps/library_log.hpp"

namespace headgate {
namespace {

using LibxdpProgram = std::unique_ptr<xdp_program, void (*)(xdp_program*)>;

// libxdp before 1.4.1 leaks descriptors of programs whenever it reads an interface, and each would
// keep a whole generation of maps alive. This closes those that were opened during its life, so it
// must outlive every object that owns one, and no other thread may be opening programs.
class LeakSweep {
 public:
  LeakSweep() = default;
  LeakSweep(const LeakSweep&) = delete;
  LeakSweep& operator=(const LeakSweep&) = delete;
  ~LeakSweep() {
    for (const int fd : program_descriptors())
      if (!before_.contains(fd)) ::close(fd);
  }

 private:
  static std::set<int> program_descriptors() {
    std::set<int> descriptors;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error))
      if (std::filesystem::read_symlink(entry, error) == "anon_inode:bpf-prog")
        descriptors.insert(std::atoi(entry.path().filename().c_str()));
    return descriptors;
  }

  std::set<int> before_ = program_descriptors();
};

xdp_attach_mode libxdp_mode(AttachMode mode) {
  return mode == AttachMode::kGeneric ? XDP_MODE_SKB : XDP_MODE_NATIVE;
}

LibxdpProgram own_libxdp_program(xdp_program* program, const LibraryLog& log) {
  if (const long error = libxdp_get_error(program))
    throw std::runtime_error(log.explain(static_cast<int>(error)));
  return {program, xdp_program__close};
}

void check_hook_call(int result, const LibraryLog& log) {
  if (result != 0) throw std::runtime_error(log.explain(result));
}

bpf_prog_info describe_program(int program, std::span<std::uint32_t> map_ids = {}) {
  bpf_prog_info info{};
  info.nr_map_ids = static_cast<__u32>(map_ids.size());
  info.map_ids = reinterpret_cast<std::uintptr_t>(map_ids.data());
  std::uint32_t size = sizeof(info);
  if (bpf_obj_get_info_by_fd(program, &info, &size) != 0) throw_errno("inspect a BPF program");
  return info;
}

HookedProgram identify_program(std::uint32_t id) {
  HookedProgram result{.id = id};
  const FileDescriptor program = open_program_by_id(id);
  if (!program) return result;
  std::array<std::uint32_t, 64> map_ids{};
  result.name = describe_program(program.get(), map_ids).name;
  if (result.name != "headgate") return result;
  for (const std::uint32_t map_id : map_ids) {
    if (map_id == 0) break;
    const FileDescriptor map(bpf_map_get_fd_by_id(map_id));
    const std::string name = describe_map(map.get()).name;
    if (name == "hg_buckets") result.buckets_id = map_id;
    if (name == "hg_control") result.owner = *Mapping(map.get(), sizeof(__u64)).as<__u64>();
  }
  return result;
}

// Asks the kernel rather than libxdp's pins, which may be hidden from this process or lost.
std::vector<HookedProgram> members_of(std::uint32_t dispatcher_id) {
  std::vector<HookedProgram> members;
  for (std::uint32_t id = 0; bpf_link_get_next_id(id, &id) == 0;) {
    const FileDescriptor link(bpf_link_get_fd_by_id(id));
    bpf_link_info info{};
    std::uint32_t size = sizeof(info);
    if (!link || bpf_obj_get_info_by_fd(link.get(), &info, &size) != 0 ||
        info.type != BPF_LINK_TYPE_TRACING || info.tracing.target_obj_id != dispatcher_id)
      continue;
    const FileDescriptor program = open_program_by_id(info.prog_id);
    if (program && describe_program(program.get()).type == BPF_PROG_TYPE_EXT)
      members.push_back(identify_program(info.prog_id));
  }
  return members;
}

XdpHook query_hook(int ifindex) {
  const LibraryLog quiet;
  bpf_xdp_query_opts query{.sz = sizeof(query)};
  if (bpf_xdp_query(ifindex, 0, &query) != 0) throw_errno("ask which XDP program is attached");
  if (query.drv_prog_id != 0) return {query.drv_prog_id, AttachMode::kNative};
  if (query.skb_prog_id != 0) return {query.skb_prog_id, AttachMode::kGeneric};
  return {};
}

}  // namespace

std::uint32_t hook_root_id(int ifindex) { return query_hook(ifindex).root_id; }

XdpHook inspect_hook(int ifindex) {
  XdpHook hook = query_hook(ifindex);
  if (hook.root_id == 0) return hook;
  const HookedProgram root = identify_program(hook.root_id);
  hook.dispatcher = root.name == "xdp_dispatcher";
  hook.programs = hook.dispatcher ? members_of(hook.root_id) : std::vector{root};
  return hook;
}

FileDescriptor open_program_by_id(std::uint32_t id) {
  FileDescriptor program(bpf_prog_get_fd_by_id(id));
  if (!program && errno != ENOENT) throw_errno("open a BPF program");
  return program;
}

std::uint32_t id_of_program(int program) { return describe_program(program).id; }

std::uint32_t add_to_hook(int ifindex, AttachMode mode, const std::function<Program()>& open) {
  const LeakSweep sweep;
  const Program program = open();
  const LibraryLog log;
  xdp_program_opts options{.sz = sizeof(options), .obj = program.object(), .prog_name = "headgate"};
  const LibxdpProgram added = own_libxdp_program(xdp_program__create(&options), log);
  check_hook_call(xdp_program__set_xdp_frags_support(added.get(), true), log);
  // Ahead of the usual 50, so that other programs are spared the flood too.
  check_hook_call(xdp_program__set_run_prio(added.get(), 5), log);
  if (const int error = xdp_program__attach(added.get(), ifindex, libxdp_mode(mode), 0)) {
    if (xdp_program__id(added.get()) == 0 && log.mentions("prog 'headgate': failed to load"))
      throw ProgramRefused(log.explain(error));
    check_hook_call(error, log);
  }
  return xdp_program__id(added.get());
}

void restore_to_hook(int ifindex, AttachMode mode, int program) {
  if (describe_program(program).type == BPF_PROG_TYPE_XDP) {
    swap_in_hook(ifindex, mode, -1, program);
    return;
  }
  const LeakSweep sweep;
  const LibraryLog log;
  const LibxdpProgram member = own_libxdp_program(xdp_program__from_fd(program), log);
  check_hook_call(xdp_program__attach(member.get(), ifindex, libxdp_mode(mode), 0), log);
}

void swap_in_hook(int ifindex, AttachMode mode, int current, int next) {
  const LibraryLog log;
  // libbpf refuses options whose padding is not zero, which an initializer does not promise.
  bpf_xdp_attach_opts options;
  std::memset(&options, 0, sizeof(options));
  options.sz = sizeof(options);
  options.old_prog_fd = std::max(current, 0);
  const __u32 flags = (mode == AttachMode::kGeneric ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE) |
                      (current < 0 ? XDP_FLAGS_UPDATE_IF_NOEXIST : XDP_FLAGS_REPLACE);
  check_hook_call(bpf_xdp_attach(ifindex, next, flags, &options), log);
}

void remove_from_hook(int ifindex, const XdpHook& hook, std::uint32_t id) {
  const FileDescriptor program = open_program_by_id(id);
  if (!program) return;
  if (id == hook.root_id) {
    swap_in_hook(ifindex, hook.mode, program.get(), -1);
    return;
  }
  const LeakSweep sweep;
  const LibraryLog log;
  const LibxdpProgram member = own_libxdp_program(xdp_program__from_fd(program.get()), log);
  check_hook_call(xdp_program__detach(member.get(), ifindex, libxdp_mode(hook.mode), 0), log);
}

void unpin_dispatcher(int ifindex, std::uint32_t dispatcher_id) {
  const char* chosen = ::secure_getenv(XDP_BPFFS_ENVVAR);
  const std::filesystem::path filesystem = chosen != nullptr ? chosen : "/sys/fs/bpf";
  std::filesystem::remove_all(
      filesystem / "xdp" /
      ("dispatch-" + std::to_string(ifindex) + "-" + std::to_string(dispatcher_id)));
}

}  // namespace headgate
