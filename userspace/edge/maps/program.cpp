#include "edge/maps/program.hpp"

#include <fcntl.h>
#include <headgate.skel.h>

#include "edge/maps/bpf_map.hpp"
#include "edge/maps/library_log.hpp"

namespace headgate {

Program::Program() {
  const LibraryLog log;
  skeleton_.reset(headgate_bpf__open(), headgate_bpf__destroy);
  if (!skeleton_) throw std::runtime_error("cannot open the XDP program: " + log.explain(-errno));
}

Program::Program(const hg_config& config, std::initializer_list<int> maps) : Program() {
  skeleton_->rodata->config = config;
  for (const int map : maps) {
    if (bpf_map__reuse_fd(bpf_object__find_map_by_name(object(), describe_map(map).name), map) != 0)
      throw_errno("give the XDP program its maps");
  }
}

bpf_object* Program::object() const { return skeleton_->obj; }

FileDescriptor Program::load() const {
  const LibraryLog log;
  if (const int error = bpf_object__load(object())) throw ProgramRefused(log.explain(error));
  FileDescriptor program(::fcntl(bpf_program__fd(skeleton_->progs.headgate), F_DUPFD_CLOEXEC, 0));
  if (!program) throw_errno("keep the XDP program");
  return program;
}

}  // namespace headgate
