#include "edge/maps/datapath.hpp"

#include <bpf/bpf.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cstring>

namespace headgate {
namespace {

constexpr const char* kBucketsPin = "hg_buckets";
constexpr const char* kNextBucketsPin = "hg_buckets_next";

std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  if (::getentropy(&bits, sizeof(bits)) != 0) throw_errno("get random bytes");
  return bits;
}

OlderState begin_with(PinFolder* pins) {
  if (pins == nullptr) return {};
  pins->begin();
  return migrate_older_state(*pins);
}

FileDescriptor upload_tables(const TableImage& image) {
  FileDescriptor map = create_map("hg_tables", {.value_bytes = image.end() + HG_TABLE_SLACK});
  std::memcpy(Mapping(map.get(), image.end()).as<std::byte>(), image.bytes().data(), image.end());
  return map;
}

FileDescriptor upload_tiers(const std::map<std::uint64_t, std::uint64_t>& rules_of_tier) {
  FileDescriptor map = create_map("hg_tiers", {static_cast<std::uint32_t>(rules_of_tier.size())});
  for (const auto& [tier, rules] : rules_of_tier)
    if (bpf_map_update_elem(map.get(), &tier, &rules, BPF_ANY) != 0) throw_errno("store a tier");
  return map;
}

}  // namespace

Datapath::Datapath(PinFolder* pins, EdgeClock clock)
    : pins_(pins),
      clock_(std::move(clock)),
      older_(begin_with(pins)),
      control_(open_state("hg_control")),
      prefixes_(open_state("hg_prefixes")),
      store_peers_(open_state("hg_store_peers"), clock_().monotonic_ns),
      counters_(open_state("hg_counters"), open_state("hg_row_owners")),
      sampler_(clock_().monotonic_ns) {
  control_->version = HG_STATE_VERSION;
  if (pins == nullptr) return;
  control_->owner = pins->owner();
  floods_.emplace(*pins);
  // An older release's buckets never have a plan's layout, so prepare() makes new ones.
  if (FileDescriptor map = older_.buckets ? std::move(older_.buckets) : pins->open(kBucketsPin))
    buckets_ = std::make_shared<BucketTable>(std::move(map));
}

FileDescriptor Datapath::open_state(const char* name) const {
  return pins_ != nullptr ? pins_->open_or_create(name) : create_map(name);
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
  // Random, so that it is not that of a program which an interrupted reload left state by.
  config.generation = static_cast<__u32>(random_bits()) | 1;
  config.secret = next->buckets->secret();
  for (std::size_t i = 0; i < HG_MAX_LIMITS; ++i)
    config.limits[i].seed =
        XXH64(&plan.buckets.header.rates[i].identity, sizeof(__u64), config.secret);
  for (std::size_t i = 0; i < next->counter_rows.size(); ++i)
    config.rules[i].counter_row = next->counter_rows[i];
  return next;
}

Program Datapath::open_program(const Generation& generation, ProgramOptions options) const {
  hg_config config = generation.config;
  config.bare_ip = options.bare_ip;
  config.offline = options.offline;
  config.has_conntrack = floods_ && floods_->can_ask_conntrack();
  if (!options.standby) config.generation = 0;
  return {config,
          {control_.fd(), generation.buckets->fd(), prefixes_.fd(), prefixes_.index_fd(),
           store_peers_.fd(), counters_.fd(), counters_.row_owners_fd(), generation.tables.get(),
           generation.tiers.get(), drop_order_.fd(), drop_order_.known_sources_fd(),
           sampler_.ring_fd(), sampler_.sampling_fd(), test_run_.fd()},
          floods_ ? floods_->maps(generation.policy->edge.floods) : std::vector<int>{}};
}

void Datapath::carry_buckets(const Generation& next) {
  carried_at_ticks_ = clock_().monotonic_ns << HG_TICK_BITS;
  if (buckets_ && buckets_ != next.buckets) next.buckets->carry_from(*buckets_, carried_at_ticks_);
}

void Datapath::commit(std::unique_ptr<Generation> next) {
  const bool new_buckets = buckets_ != next->buckets;
  if (new_buckets && pins_ != nullptr) pins_->rename(kNextBucketsPin, kBucketsPin);
  if (pins_ != nullptr) pins_->finish_migration();
  std::atomic_ref(control_->generation).store(next->config.generation);
  // Second, so that no packet meets two programs that are both on standby.
  if (older_.control) std::atomic_ref((*older_.control)->generation).store(0);
  older_.control.reset();
  if (floods_) floods_->note_new_programs();
  counters_.keep_rows(next->policy->edge.rules, next->counter_rows);
  // Again, for what the old programs charged since.
  if (new_buckets && buckets_) next->buckets->carry_from(*buckets_, carried_at_ticks_);
  buckets_ = next->buckets;
  current_ = std::move(next);
}

void Datapath::abandon() {
  if (pins_ != nullptr) pins_->unpin(kNextBucketsPin);
}

void Datapath::update_prefix_states(std::span<const PrefixState> prefix_states) {
  prefixes_.update(prefix_states, clock_());
}

void Datapath::replace_prefix_states(std::span<const PrefixState> prefix_states) {
  prefixes_.replace(prefix_states, clock_());
}

SampleBatch Datapath::take_samples() {
  if (!current_) return {};
  const auto [samples, seconds] = sampler_.take_new(clock_().monotonic_ns);
  return {seconds, samples_by_rule(*current_, samples)};
}

void Datapath::set_patterns(std::span<const RulePatterns> rules) {
  if (current_) drop_order_.set_patterns(*current_, rules, clock_().monotonic_ns);
}

void Datapath::maintain() {
  const std::uint64_t now_ns = clock_().monotonic_ns;
  prefixes_.forget_expired(now_ns);
  store_peers_.forget_inherited(now_ns);
  sampler_.collect(now_ns);
}

EdgeStats Datapath::stats() const {
  if (!current_) return counters_.read({});
  EdgeStats stats = counters_.read(current_->policy->edge.rules);
  stats.source_slots = buckets_->slots();
  stats.source_slots_in_use = buckets_->slots_in_use(clock_().monotonic_ns << HG_TICK_BITS);
  return stats;
}

HeavyHitters Datapath::heaviest(std::size_t count) {
  if (!current_) return {};
  return sampler_.heaviest(clock_().monotonic_ns, count, *current_->networks,
                           current_->policy->clients.ipv6_prefix);
}

}  // namespace headgate
