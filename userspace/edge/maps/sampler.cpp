#include "edge/maps/sampler.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "edge/compile/address_halves.hpp"

namespace headgate {
namespace {

constexpr std::uint64_t kSecondNs = 1'000'000'000;
constexpr std::uint64_t kSampleWindowNs = 2 * kSecondNs;
constexpr double kSamplesPerSecond = 4000;
// With all the program's halvings after it, this still fits the ring.
constexpr std::int32_t kSampleBudget = 4096;

template <typename Key>
class HeavyHitterCounts {
 public:
  void add(const Key& key, const hg_sample& sample, double per_s) {
    HeavyHitter& hitter = hitters_[key];
    (sample.action != XDP_PASS ? hitter.dropped_per_s : hitter.passed_per_s) += per_s;
    hitter.bytes_per_s += per_s * sample.bytes;
  }

  // label(key, hitter) fills in the id and the name.
  template <typename Label>
  std::vector<HeavyHitter> heaviest(std::size_t count, Label label) {
    std::vector<std::pair<double, const Key*>> order;
    order.reserve(hitters_.size());
    for (const auto& [key, hitter] : hitters_)
      order.emplace_back(-hitter.passed_per_s - hitter.dropped_per_s, &key);
    std::ranges::stable_sort(order, {}, &std::pair<double, const Key*>::first);
    order.resize(std::min(count, order.size()));
    std::vector<HeavyHitter> result;
    for (const auto& [weight, key] : order) label(*key, result.emplace_back(hitters_[*key]));
    return result;
  }

 private:
  std::map<Key, HeavyHitter> hitters_;
};

}  // namespace

Sampler::Sampler(std::uint64_t now_ns) : collected_ns_(now_ns) {
  const auto receive = [](void* samples, void* sample, std::size_t /*bytes*/) {
    static_cast<std::vector<hg_sample>*>(samples)->push_back(*static_cast<hg_sample*>(sample));
    return 0;
  };
  ring_.reset(ring_buffer__new(ring_fd(), receive, &arriving_, nullptr));
  if (!ring_) throw_errno("read the edge's samples");
  *sampling_ = {.one_in = 1, .budget = kSampleBudget};
}

void Sampler::collect(std::uint64_t now_ns) {
  if (now_ns == collected_ns_) return;
  ring_buffer__consume(ring_.get());
  double packets = 0;
  for (const hg_sample& sample : arriving_) packets += sample.weight;
  const double per_s = packets * kSecondNs / static_cast<double>(now_ns - collected_ns_);
  *sampling_ = {std::bit_ceil(static_cast<__u32>(std::min(per_s / kSamplesPerSecond + 1, 1e6))),
                kSampleBudget};

  batches_.push_back({std::exchange(collected_ns_, now_ns), std::exchange(arriving_, {})});
  while (batches_.size() > 1 && now_ns - batches_.front().from_ns > kSampleWindowNs)
    batches_.pop_front();
}

std::pair<std::vector<hg_sample>, double> Sampler::take_new(std::uint64_t now_ns) {
  collect(now_ns);
  std::vector<hg_sample> samples;
  std::uint64_t from_ns = now_ns;
  for (const Batch& batch : batches_) {
    if (batch.from_ns < taken_ns_) continue;
    from_ns = std::min(from_ns, batch.from_ns);
    samples.insert(samples.end(), batch.samples.begin(), batch.samples.end());
  }
  taken_ns_ = now_ns;
  return {std::move(samples), static_cast<double>(now_ns - from_ns) / kSecondNs};
}

HeavyHitters Sampler::heaviest(std::uint64_t now_ns, std::size_t count,
                               const NetworkTable& networks, int ipv6_prefix) {
  collect(now_ns);
  HeavyHitterCounts<Prefix> sources;
  HeavyHitterCounts<std::uint32_t> asns;
  HeavyHitterCounts<Country> countries;
  for (const Batch& batch : batches_) {
    const double scale = kSecondNs / static_cast<double>(now_ns - batches_.front().from_ns);
    for (const hg_sample& sample : batch.samples) {
      const Address source = join_halves(sample.flow.saddr.high, sample.flow.saddr.low);
      if (source == Address{}) continue;  // not IP
      const Origin origin = networks.lookup(source);
      const double per_s = scale * sample.weight;
      sources.add(client_prefix(source, ipv6_prefix), sample, per_s);
      if (origin.asn != 0) asns.add(origin.asn, sample, per_s);
      if (origin.country != Country{}) countries.add(origin.country, sample, per_s);
    }
  }
  const auto label_source = [](const Prefix& client, HeavyHitter& hitter) {
    hitter.id = to_string(client);
  };
  const auto label_asn = [&](std::uint32_t asn, HeavyHitter& hitter) {
    hitter.id = "AS" + std::to_string(asn);
    if (networks.asn_names.contains(asn)) hitter.name = networks.asn_names.at(asn);
  };
  const auto label_country = [](const Country& country, HeavyHitter& hitter) {
    hitter.id.assign(country.begin(), country.end());
  };
  return {sources.heaviest(count, label_source), asns.heaviest(count, label_asn),
          countries.heaviest(count, label_country)};
}

}  // namespace headgate
