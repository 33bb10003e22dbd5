#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "edge/edge.hpp"
#include "edge/maps/bpf_map.hpp"
#include "headgate/runtime.h"

namespace headgate {

// Keeps a sample of the last two seconds' packets. The share that is sampled follows the traffic,
// so the work is the same under any flood.
class Sampler {
 public:
  explicit Sampler(std::uint64_t now_ns);
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  ~Sampler() { sampling_->one_in = HG_RAREST_SAMPLING; }

  [[nodiscard]] int ring_fd() const { return ring_map_.get(); }
  [[nodiscard]] int sampling_fd() const { return sampling_.fd(); }

  // Due at least once a second.
  void collect(std::uint64_t now_ns);
  // The samples since the last call, and the seconds that they cover.
  std::pair<std::vector<hg_sample>, double> take_new(std::uint64_t now_ns);
  // Who sends the most.
  HeavyHitters heaviest(std::uint64_t now_ns, std::size_t count, const NetworkTable& networks,
                        int ipv6_prefix);

 private:
  struct Batch {
    std::uint64_t from_ns;
    std::vector<hg_sample> samples;
  };

  FileDescriptor ring_map_ = create_map("hg_samples");
  SharedValue<hg_sampling> sampling_{create_map(".data.sampling")};
  std::vector<hg_sample> arriving_;
  std::unique_ptr<ring_buffer, decltype(&ring_buffer__free)> ring_{nullptr, ring_buffer__free};
  std::deque<Batch> batches_;
  std::uint64_t collected_ns_;
  std::uint64_t taken_ns_ = 0;
};

}  // namespace headgate
