#include "edge/program.hpp"

#include <fcntl.h>
#include <headgate.skel.h>

#include "edge/library_log.hpp"

namespace headgate {

Program::Program(const hg_config& config, const ProgramMaps& maps) {
  const LibraryLog log;
  skeleton_.reset(headgate_bpf__open(), headgate_bpf__destroy);
  if (!skeleton_) throw std::runtime_error("cannot open the XDP program: " + log.explain(-errno));
  skeleton_->rodata->config = config;
  const auto& declared = skeleton_->maps;
  for (const auto& [map, fd] : {std::pair{declared.hg_control, maps.control},
                                {declared.hg_buckets, maps.buckets},
                                {declared.hg_standings, maps.standings},
                                {declared.hg_store_peers, maps.store_peers},
                                {declared.hg_counters, maps.counters},
                                {declared.hg_tables, maps.tables},
                                {declared.hg_tiers, maps.tiers},
                                {declared.hg_samples, maps.samples}}) {
    if (bpf_map__reuse_fd(map, fd) != 0) throw_errno("give the XDP program its maps");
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
