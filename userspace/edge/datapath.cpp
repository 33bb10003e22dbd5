#include "edge/datapath.hpp"

#include <bpf/bpf.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cstring>

namespace headgate {
namespace {

constexpr MapShape kControlShape{
    "hg_control", BPF_MAP_TYPE_ARRAY, sizeof(__u32), sizeof(hg_control), 1, BPF_F_MMAPABLE};
constexpr MapShape kStandingsShape{"hg_standings",      BPF_MAP_TYPE_HASH, sizeof(hg_prefix),
                                   sizeof(hg_standing), HG_MAX_STANDINGS,  BPF_F_NO_PREALLOC};
constexpr MapShape kStorePeersShape{"hg_store_peers", BPF_MAP_TYPE_HASH,  sizeof(hg_address),
                                    sizeof(__u8),     HG_MAX_STORE_PEERS, BPF_F_NO_PREALLOC};
constexpr MapShape kCountersShape{"hg_counters", BPF_MAP_TYPE_PERCPU_ARRAY, sizeof(__u32),
                                  sizeof(hg_counter_row), HG_COUNTER_ROWS};
constexpr const char* kBucketsPin = "hg_buckets";
constexpr const char* kNextBucketsPin = "hg_buckets_next";

std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  if (::getentropy(&bits, sizeof(bits)) != 0) throw_errno("get random bytes");
  return bits;
}

FileDescriptor open_or_create(const PinFolder* pins, const MapShape& shape) {
  if (pins == nullptr) return create_map(shape);
  pins->require_known_version();
  FileDescriptor map = pins->open(shape.name);
  if (!map) {
    map = create_map(shape);
    pins->pin(shape.name, map.get());
  }
  const bpf_map_info info = describe_map(map.get());
  if (info.type != shape.type || info.key_size != shape.key_bytes ||
      info.value_size != shape.value_bytes || info.max_entries != shape.entries) {
    throw std::runtime_error(std::string("the pinned map ") + shape.name +
                             " is not in a format that this release knows\n"
                             "hint: run \"headgate detach\" to discard the pinned state");
  }
  return map;
}

FileDescriptor upload_tables(const TableImage& image) {
  FileDescriptor map = create_map({"hg_tables", BPF_MAP_TYPE_ARRAY, sizeof(__u32),
                                   image.end() + HG_TABLE_SLACK, 1, BPF_F_MMAPABLE});
  std::memcpy(Mapping(map.get(), image.end()).as<std::byte>(), image.bytes().data(), image.end());
  return map;
}

FileDescriptor upload_tiers(const std::map<std::uint64_t, std::uint64_t>& rules_of_tier) {
  FileDescriptor map = create_map({"hg_tiers", BPF_MAP_TYPE_HASH, sizeof(__u64), sizeof(__u64),
                                   static_cast<std::uint32_t>(rules_of_tier.size() + 1)});
  for (const auto& [tier, rules] : rules_of_tier)
    if (bpf_map_update_elem(map.get(), &tier, &rules, BPF_ANY) != 0) throw_errno("store a tier");
  return map;
}

}  // namespace

Datapath::Datapath(const PinFolder* pins, EdgeClock clock)
    : pins_(pins),
      clock_(std::move(clock)),
      control_map_(open_or_create(pins, kControlShape)),
      control_memory_(control_map_.get(), sizeof(hg_control)),
      standings_(open_or_create(pins, kStandingsShape), control()),
      store_peers_(open_or_create(pins, kStorePeersShape), clock_().monotonic_ns),
      counters_(open_or_create(pins, kCountersShape), control()),
      sampler_(control()) {
  control().version = HG_STATE_VERSION;
  if (pins == nullptr) return;
  control().owner = pins->owner();
  if (FileDescriptor map = pins->open(kBucketsPin))
    buckets_ = std::make_shared<BucketTable>(std::move(map));
}

void Datapath::inherit_buckets(FileDescriptor map) {
  if (buckets_ && describe_map(map.get()).id == describe_map(buckets_->fd()).id) return;
  const BucketTable theirs(std::move(map));
  if (!buckets_) {
    // A copy, since the program's other interfaces may have a daemon of their own.
    buckets_ = std::make_shared<BucketTable>(theirs.layout(), theirs.secret());
    pins_->pin(kBucketsPin, buckets_->fd());
  }
  if (theirs.secret() == buckets_->secret())
    buckets_->carry_from(theirs, clock_().monotonic_ns << HG_TICK_BITS);
}

std::unique_ptr<Generation> Datapath::prepare(const CompiledPlan& plan) {
  auto next = std::make_unique<Generation>(Generation{
      .policy = plan.policy,
      .networks = plan.networks,
      .config = plan.config,
      .counter_rows = counters_.choose_rows(plan.policy->edge.rules),
      .tables = upload_tables(plan.tables),
      .tiers = upload_tiers(plan.rules_of_tier),
      .buckets = buckets_,
  });
  abandon();  // what a daemon that was killed here left behind
  if (!buckets_ || !buckets_->has_layout(plan.buckets)) {
    next->buckets =
        std::make_shared<BucketTable>(plan.buckets, buckets_ ? buckets_->secret() : random_bits());
    if (pins_ != nullptr) pins_->pin(kNextBucketsPin, next->buckets->fd());
  }

  hg_config& config = next->config;
  // Random, so that it is not that of a program which an interrupted reload left standing by.
  config.generation = static_cast<__u32>(random_bits()) | 1;
  config.secret = next->buckets->secret();
  for (std::size_t i = 0; i < HG_MAX_LIMITS; ++i)
    config.limits[i].seed =
        XXH64(&plan.buckets.ledger.terms[i].identity, sizeof(__u64), config.secret);
  for (std::size_t i = 0; i < next->counter_rows.size(); ++i)
    config.rules[i].counter_row = next->counter_rows[i];
  return next;
}

Program Datapath::open_program(const Generation& generation, ProgramOptions options) const {
  hg_config config = generation.config;
  config.bare_ip = options.bare_ip;
  config.sandboxed = options.sandboxed;
  if (!options.stands_by) config.generation = 0;
  return {config,
          {.control = control_map_.get(),
           .buckets = generation.buckets->fd(),
           .standings = standings_.fd(),
           .store_peers = store_peers_.fd(),
           .counters = counters_.fd(),
           .tables = generation.tables.get(),
           .tiers = generation.tiers.get(),
           .samples = sampler_.fd()}};
}

void Datapath::carry_buckets(const Generation& next) {
  carried_at_ticks_ = clock_().monotonic_ns << HG_TICK_BITS;
  if (buckets_ && buckets_ != next.buckets) next.buckets->carry_from(*buckets_, carried_at_ticks_);
}

void Datapath::commit(std::unique_ptr<Generation> next) {
  const bool new_buckets = buckets_ != next->buckets;
  if (new_buckets && pins_ != nullptr) pins_->rename(kNextBucketsPin, kBucketsPin);
  std::atomic_ref(control().generation).store(next->config.generation);
  counters_.keep_rows(next->policy->edge.rules, next->counter_rows);
  // Again, for what the old programs charged since.
  if (new_buckets && buckets_) next->buckets->carry_from(*buckets_, carried_at_ticks_);
  buckets_ = next->buckets;
  current_ = std::move(next);
}

void Datapath::abandon() {
  if (pins_ != nullptr) pins_->unpin(kNextBucketsPin);
}

void Datapath::update_standings(std::span<const PrefixStanding> standings) {
  standings_.update(standings, clock_());
}

void Datapath::replace_standings(std::span<const PrefixStanding> standings) {
  standings_.replace(standings, clock_());
}

void Datapath::maintain() {
  const std::uint64_t now_ns = clock_().monotonic_ns;
  standings_.forget_expired(now_ns);
  store_peers_.forget_inherited(now_ns);
  if (sampler_.running()) sampler_.collect(now_ns, packets_seen());
}

EdgeStats Datapath::stats() const {
  if (!current_) return counters_.read({});
  EdgeStats stats = counters_.read(current_->policy->edge.rules);
  stats.source_slots = buckets_->slots();
  stats.source_slots_in_use = buckets_->slots_in_use(clock_().monotonic_ns << HG_TICK_BITS);
  return stats;
}

std::uint64_t Datapath::packets_seen() const {
  std::uint64_t packets = 0;
  for (const EdgeCount& count : stats().counts) packets += count.packets;
  return packets;
}

HeavyHitters Datapath::heaviest(std::size_t count) {
  if (!current_) return {};
  return sampler_.heaviest(clock_().monotonic_ns, packets_seen(), count, *current_->networks,
                           current_->policy->clients.ipv6_prefix);
}

}  // namespace headgate
