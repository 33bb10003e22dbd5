#include "edge/offline_datapath.hpp"

#include <bpf/bpf.h>
#include <linux/if_ether.h>

#include <algorithm>
#include <array>

#include "edge/capabilities.hpp"
#include "edge/maps/datapath.hpp"

namespace headgate {

struct OfflineDatapath::State {
  explicit State(Framing framing) : framing(framing) {}

  Framing framing;
  std::chrono::nanoseconds now{};
  Datapath datapath{nullptr, [this] {
                      return EdgeTime{static_cast<std::uint64_t>(now.count()),
                                      Instant(std::chrono::floor<Micros>(now))};
                    }};
  FileDescriptor program;
};

OfflineDatapath::OfflineDatapath(const EdgePlan& plan, Framing framing) {
  require_privileges_to_load();
  state_ = std::make_unique<State>(framing);
  apply(plan);
}

OfflineDatapath::~OfflineDatapath() = default;

void OfflineDatapath::apply(const EdgePlan& plan) {
  Datapath& datapath = state_->datapath;
  auto next = datapath.prepare(plan.compiled());
  const ProgramOptions options{.bare_ip = state_->framing == Framing::kBareIp, .offline = true};
  state_->program = datapath.open_program(*next, options).load();
  datapath.carry_buckets(*next);
  datapath.commit(std::move(next));
}

void OfflineDatapath::advance_to(std::chrono::nanoseconds time) {
  state_->now = std::max(state_->now, time);
  state_->datapath.test_run().now_ns = state_->now.count();
}

FrameOutcome OfflineDatapath::run(std::span<const std::uint8_t> frame,
                                  std::optional<std::uint32_t> linear_bytes) {
  std::array<std::uint8_t, ETH_HLEN> padded{};
  if (frame.size() < padded.size()) {
    std::ranges::copy(frame, padded.begin());
    frame = padded;
  }
  bpf_test_run_opts run{
      .sz = sizeof(run), .data_in = frame.data(), .data_size_in = static_cast<__u32>(frame.size())};
  const xdp_md context{.data_end = linear_bytes.value_or(0)};
  if (linear_bytes) {
    run.ctx_in = &context;
    run.ctx_size_in = sizeof(context);
  }
  if (bpf_prog_test_run_opts(program_fd(), &run) != 0) throw_errno("run the XDP program");
  if (run.retval != XDP_PASS && run.retval != XDP_DROP)
    throw std::logic_error("the XDP program returned " + std::to_string(run.retval));

  const hg_test_run& last = state_->datapath.test_run();
  const auto& rules = state_->datapath.current()->policy->edge.rules;
  return {.dropped = run.retval == XDP_DROP,
          .reason = reason_name(last.reason),
          .rule = last.rule < rules.size() ? &rules[last.rule] : nullptr,
          .shadowed = last.shadowed};
}

void OfflineDatapath::update_prefix_states(std::span<const PrefixState> prefix_states) {
  state_->datapath.update_prefix_states(prefix_states);
}

void OfflineDatapath::replace_prefix_states(std::span<const PrefixState> prefix_states) {
  state_->datapath.replace_prefix_states(prefix_states);
}

void OfflineDatapath::set_store_peers(std::span<const Address> peers) {
  state_->datapath.set_store_peers(peers);
}

SampleBatch OfflineDatapath::take_samples() { return state_->datapath.take_samples(); }

void OfflineDatapath::set_patterns(std::span<const RulePatterns> rules) {
  state_->datapath.set_patterns(rules);
}

void OfflineDatapath::maintain() { state_->datapath.maintain(); }

EdgeStats OfflineDatapath::stats() const { return state_->datapath.stats(); }

HeavyHitters OfflineDatapath::heaviest(std::size_t count) {
  return state_->datapath.heaviest(count);
}

int OfflineDatapath::program_fd() const { return state_->program.get(); }

}  // namespace headgate
