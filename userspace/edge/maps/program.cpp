#include "edge/maps/program.hpp"

#include <fcntl.h>
#include <headgate.skel.h>
#include <plain.skel.h>

#include "edge/maps/bpf_map.hpp"
#include "edge/maps/library_log.hpp"

namespace headgate {
namespace {

template <typename Skeleton>
std::shared_ptr<bpf_object> open_skeleton(const hg_config& config) {
  const LibraryLog log;
  const std::shared_ptr<Skeleton> skeleton(Skeleton::open(), Skeleton::destroy);
  if (!skeleton) throw std::runtime_error("cannot open the XDP program: " + log.explain(-errno));
  skeleton->rodata->config = config;
  return {skeleton, skeleton->obj};
}

}  // namespace

Program::Program() : object_(open_skeleton<headgate_bpf>({})) {}

Program::Program(const hg_config& config, std::vector<int> maps, const std::vector<int>& flood_maps)
    : object_(flood_maps.empty() ? open_skeleton<plain_bpf>(config)
                                 : open_skeleton<headgate_bpf>(config)) {
  maps.insert(maps.end(), flood_maps.begin(), flood_maps.end());
  for (const int map : maps) {
    if (bpf_map__reuse_fd(bpf_object__find_map_by_name(object(), describe_map(map).name), map) != 0)
      throw_errno("give the XDP program its maps");
  }
}

bpf_object* Program::object() const { return object_.get(); }

FileDescriptor Program::load() const {
  const LibraryLog log;
  if (const int error = bpf_object__load(object())) throw ProgramRefused(log.explain(error));
  const bpf_program* entry = bpf_object__find_program_by_name(object(), "headgate");
  FileDescriptor program(::fcntl(bpf_program__fd(entry), F_DUPFD_CLOEXEC, 0));
  if (!program) throw_errno("keep the XDP program");
  return program;
}

}  // namespace headgate
