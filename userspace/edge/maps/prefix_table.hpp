#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>

#include "base/file_descriptor.hpp"
#include "edge/edge.hpp"
#include "edge/maps/bpf_map.hpp"
#include "edge/maps/edge_clock.hpp"
#include "headgate/runtime.h"
#include "headgate/state.h"

namespace headgate {

// The bans and promotions that the program sees: hg_prefixes, and hg_prefix_index, whose
// Bloom filter and lengths are always set before an entry appears and cleared after it has gone.
class PrefixTable {
 public:
  // Takes over what the map holds.
  explicit PrefixTable(FileDescriptor map);

  [[nodiscard]] int fd() const { return map_.get(); }
  [[nodiscard]] int index_fd() const { return index_.fd(); }

  // If some bans do not fit, both store the rest and then throw.
  void update(std::span<const PrefixState> states, const EdgeTime& now);
  void replace(std::span<const PrefixState> states, const EdgeTime& now);

  void forget_expired(std::uint64_t now_ns);

 private:
  struct Entry {
    std::uint64_t until_ns;  // the end of its last ban or promotion
    bool bans;
  };
  using Entries = std::map<Prefix, Entry>;

  // Returns false if there is no room.
  bool put(const Prefix& prefix, const hg_prefix_state& state);
  void remember(const Prefix& prefix, const hg_prefix_state& state);
  Entries::iterator erase(Entries::iterator entry);
  void count_length(const Prefix& prefix, int change);
  void rebuild_filter();

  FileDescriptor map_;
  SharedValue<hg_prefix_index> index_{create_map(".bss")};
  Entries entries_;
  std::array<std::array<std::uint32_t, 129>, HG_FAMILIES> users_of_length_{};
  std::size_t without_bans_ = 0;
  std::size_t erased_since_rebuild_ = 0;
  std::uint64_t next_expiry_ns_ = 0;
};

}  // namespace headgate
