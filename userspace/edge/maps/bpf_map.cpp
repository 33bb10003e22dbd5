#include "edge/maps/bpf_map.hpp"

#include <bpf/btf.h>
#include <sys/mman.h>

#include "edge/maps/library_log.hpp"
#include "edge/maps/program.hpp"

namespace headgate {

FileDescriptor create_map(const char* name, MapSize size) {
  const LibraryLog quiet;
  const Program program;
  const bpf_map* declared = bpf_object__find_map_by_name(program.object(), name);
  bpf_map_create_opts options{.sz = sizeof(options), .map_flags = bpf_map__map_flags(declared)};
  // A value of another size than declared has no type.
  if (btf* types = bpf_object__btf(program.object()); size.value_bytes == 0 &&
                                                      bpf_map__btf_value_type_id(declared) != 0 &&
                                                      btf__load_into_kernel(types) == 0) {
    options.btf_fd = btf__fd(types);
    options.btf_key_type_id = bpf_map__btf_key_type_id(declared);
    options.btf_value_type_id = bpf_map__btf_value_type_id(declared);
  }
  if (size.entries == 0) size.entries = bpf_map__max_entries(declared);
  if (size.value_bytes == 0) size.value_bytes = bpf_map__value_size(declared);
  FileDescriptor map(bpf_map_create(bpf_map__type(declared), name, bpf_map__key_size(declared),
                                    size.value_bytes, size.entries, &options));
  if (!map) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(),
                            std::string("cannot create the BPF map ") + name + " of " +
                                std::to_string(std::uint64_t{size.value_bytes} * size.entries) +
                                " bytes");
  }
  return map;
}

bool is_as_declared(const char* name, int map) {
  const Program program;
  const bpf_map* declared = bpf_object__find_map_by_name(program.object(), name);
  const bpf_map_info info = describe_map(map);
  return info.type == bpf_map__type(declared) && info.key_size == bpf_map__key_size(declared) &&
         info.value_size == bpf_map__value_size(declared) &&
         info.max_entries == bpf_map__max_entries(declared);
}

bpf_map_info describe_map(int map) {
  bpf_map_info info{};
  std::uint32_t size = sizeof(info);
  if (bpf_obj_get_info_by_fd(map, &info, &size) != 0) throw_errno("inspect a BPF map");
  return info;
}

Mapping::Mapping(int map, std::size_t bytes) {
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, map, 0);
  if (memory == MAP_FAILED) throw_errno("map a BPF array into memory");
  ::madvise(memory, bytes, MADV_DONTFORK);  // a child that parses downloads must not reach it
  memory_.reset(memory, [bytes](void* start) { ::munmap(start, bytes); });
}

}  // namespace headgate
