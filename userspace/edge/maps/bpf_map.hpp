#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "base/file_descriptor.hpp"

namespace headgate {

// For the maps whose size depends on the policy. 0 is as declared.
struct MapSize {
  std::uint32_t entries = 0;
  std::uint32_t value_bytes = 0;
};

// The map that bpf/maps.h declares under this name, with its types, so that bpftool can show it.
FileDescriptor create_map(const char* name, MapSize size = {});
// Whether a map has the shape that is declared under this name.
bool is_as_declared(const char* name, int map);
bpf_map_info describe_map(int map);

// The start of an array map, shared with the program.
class Mapping {
 public:
  Mapping() = default;
  Mapping(int map, std::size_t bytes);

  template <typename Value>
  [[nodiscard]] Value* as() const {
    return static_cast<Value*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
};

// An array map of one value.
template <typename Value>
class SharedValue {
 public:
  explicit SharedValue(FileDescriptor map) : map_(std::move(map)), memory_(fd(), sizeof(Value)) {}

  [[nodiscard]] int fd() const { return map_.get(); }
  Value& operator*() const { return *memory_.as<Value>(); }
  Value* operator->() const { return memory_.as<Value>(); }

 private:
  FileDescriptor map_;
  Mapping memory_;
};

// Calls visit(key, value) for each entry of a hash map.
template <typename Key, typename Value>
void for_each_entry(int map, const auto& visit) {
  Key key{};
  for (const Key* after = nullptr; bpf_map_get_next_key(map, after, &key) == 0; after = &key) {
    Value value{};
    if (bpf_map_lookup_elem(map, &key, &value) != 0) throw_errno("read a pinned map");
    visit(key, value);
  }
}

// Room for the values that one key of a per-CPU map has.
template <typename Value>
std::vector<Value> value_for_each_cpu() {
  const int cpus = libbpf_num_possible_cpus();
  if (cpus <= 0) throw_errno("count the CPUs");
  return std::vector<Value>(cpus);
}

}  // namespace headgate
