#include "edge/edge.hpp"

#include <bpf/bpf.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "edge/attach/attach_transaction.hpp"
#include "edge/maps/datapath.hpp"

namespace headgate {
namespace {

// An interface that the policy names, as it was last seen.
struct ManagedInterface {
  std::string name;
  int index = 0;  // 0 while it does not exist
  std::shared_ptr<FileDescriptor> claim;
  XdpHook hook;
  std::uint32_t program_id = 0;  // 0 while not attached
  std::string note = "the interface does not exist";
  int rounds_until_retry = 0;

  void record(const AttachTransaction& done) {
    hook = inspect_hook(index);
    program_id = done.program_id();
    note = done.note();
  }
};

// An error and its hint, for `status` and /readyz.
std::string on_one_line(std::string report) {
  constexpr std::string_view kError = "error: ";
  constexpr std::string_view kHint = "\nhint: ";
  if (report.starts_with(kError)) report.erase(0, kError.size());
  if (const std::size_t at = report.find(kHint); at != std::string::npos)
    report.replace(at, kHint.size(), "; ");
  return report;
}

void attach_together(std::vector<AttachTransaction>& transactions, Datapath& datapath,
                     const Generation& generation) {
  try {
    for (AttachTransaction& transaction : transactions) transaction.stage(datapath, generation);
    if (&generation != datapath.current()) datapath.carry_buckets(generation);
    for (AttachTransaction& transaction : transactions) transaction.switch_over();
  } catch (const std::exception&) {
    for (AttachTransaction& transaction : transactions) {
      try {
        transaction.roll_back();
      } catch (const std::exception& failure) {
        spdlog::error("cannot restore {}: {}", transaction.interface().name, failure.what());
      }
    }
    datapath.abandon();
    throw;
  }
}

}  // namespace

struct Edge::State {
  // Opened on first use, so that detach() works on state that this release cannot read.
  Datapath& datapath() {
    if (!pins) pins.emplace(pin_dir);
    if (!opened) opened.emplace(&*pins, live_edge_time);
    return *opened;
  }

  std::vector<ManagedInterface> claim_interfaces(const std::vector<std::string>& names);
  std::vector<AttachTransaction> begin_transactions(std::vector<ManagedInterface>& claimed,
                                                    AttachMode mode);
  void inherit_buckets(const std::vector<AttachTransaction>& transactions);
  std::vector<std::string> leave_other_interfaces();
  void check(ManagedInterface& managed);
  void attach_again(ManagedInterface& managed);

  std::filesystem::path pin_dir;
  std::optional<PinFolder> pins;
  std::optional<Datapath> opened;
  std::vector<ManagedInterface> interfaces;
  // While no named interface exists, an earlier run's filter stays where it is: the name may be a
  // mistake.
  bool may_be_on_other_interfaces = false;
};

std::vector<ManagedInterface> Edge::State::claim_interfaces(const std::vector<std::string>& names) {
  std::vector<ManagedInterface> claimed;
  for (const std::string& name : names) {
    const auto interface = find_interface(name);
    if (!interface) {
      const auto known = std::ranges::find(interfaces, name, &ManagedInterface::name);
      if (known != interfaces.end()) check(*known);
      claimed.push_back(known != interfaces.end() ? *known : ManagedInterface{.name = name});
      continue;
    }
    if (std::ranges::count(claimed, interface->index, &ManagedInterface::index) != 0) continue;
    const auto held = std::ranges::find(interfaces, interface->index, &ManagedInterface::index);
    claimed.push_back(
        {.name = name,
         .index = interface->index,
         .claim = held != interfaces.end() && held->claim
                      ? held->claim
                      : std::make_shared<FileDescriptor>(claim_interface(*interface))});
  }
  return claimed;
}

std::vector<AttachTransaction> Edge::State::begin_transactions(
    std::vector<ManagedInterface>& claimed, AttachMode mode) {
  std::vector<AttachTransaction> transactions;
  for (ManagedInterface& managed : claimed) {
    try {
      if (managed.index != 0)
        transactions.emplace_back(Interface{managed.name, managed.index}, mode);
    } catch (const std::exception& failure) {
      // One that is already unfiltered must not keep new data from the others.
      const auto known = std::ranges::find(interfaces, managed.index, &ManagedInterface::index);
      if (known == interfaces.end() || known->program_id != 0) throw;
      managed.note = failure.what();
    }
  }
  return transactions;
}

void Edge::State::inherit_buckets(const std::vector<AttachTransaction>& transactions) {
  for (const AttachTransaction& transaction : transactions) {
    for (const HookedProgram& program : transaction.before().programs) {
      if (program.buckets_id == 0) continue;
      if (FileDescriptor map{bpf_map_get_fd_by_id(program.buckets_id)})
        datapath().inherit_buckets(std::move(map));
    }
  }
}

// Removes this pin folder's programs from every interface that is not managed, and returns those.
std::vector<std::string> Edge::State::leave_other_interfaces() {
  std::vector<std::string> left;
  for (const Interface& interface : list_interfaces()) {
    if (std::ranges::count(interfaces, interface.index, &ManagedInterface::index) != 0) continue;
    const XdpHook hook = inspect_hook(interface.index);
    for (const HookedProgram& program : hook.programs) {
      if (program.owner != pins->owner()) continue;
      // A daemon in another mount namespace can have a folder of the same name.
      const FileDescriptor claim = claim_interface(interface);
      try {
        remove_from_hook(interface.index, hook, program.id);
      } catch (const std::runtime_error& failure) {
        throw std::runtime_error("cannot detach from " + interface.name + ": " + failure.what());
      }
      if (left.empty() || left.back() != interface.name) left.push_back(interface.name);
    }
  }
  return left;
}

void Edge::State::check(ManagedInterface& managed) {
  const auto interface = find_interface(managed.name);
  const int index = interface ? interface->index : 0;
  if (index != managed.index) {
    if (managed.program_id != 0) spdlog::warn("the interface {} has gone", managed.name);
    const bool only_renamed =
        std::ranges::count(list_interfaces(), managed.index, &Interface::index);
    if (managed.hook.dispatcher && managed.hook.programs.size() == 1 && !only_renamed)
      unpin_dispatcher(managed.index, managed.hook.root_id);
    managed = {.name = managed.name, .index = index};
  }
  if (index == 0) return;

  // A dispatcher stays in place, empty, when its members' pins are removed.
  if (hook_root_id(index) != managed.hook.root_id ||
      (managed.program_id != 0 && !open_program_by_id(managed.program_id))) {
    const XdpHook last = std::exchange(managed.hook, inspect_hook(index));
    managed.rounds_until_retry = 0;
    if (std::ranges::count(managed.hook.programs, managed.program_id, &HookedProgram::id) == 0) {
      managed.program_id = 0;
      if (last.dispatcher && last.root_id != managed.hook.root_id)
        unpin_dispatcher(index, last.root_id);
    }
  }
  if (managed.program_id == 0 && managed.rounds_until_retry-- == 0) attach_again(managed);
}

void Edge::State::attach_again(ManagedInterface& managed) {
  constexpr int kRoundsBetweenTries = 10;
  managed.rounds_until_retry = kRoundsBetweenTries;
  const Interface interface{managed.name, managed.index};
  if (!managed.claim) managed.claim = std::make_shared<FileDescriptor>(claim_interface(interface));
  const Generation& generation = *datapath().current();
  std::vector<AttachTransaction> transactions;
  transactions.emplace_back(interface, generation.policy->edge.mode);
  attach_together(transactions, datapath(), generation);
  Warnings warnings;
  transactions.front().finish(warnings);
  managed.record(transactions.front());
  spdlog::info("attached interface={}", managed.name);
  for (const std::string& warning : warnings) spdlog::warn("{}", warning);
  if (std::exchange(may_be_on_other_interfaces, false)) leave_other_interfaces();
}

Edge::Edge(const std::filesystem::path& pin_dir) : state_(std::make_unique<State>()) {
  state_->pin_dir = pin_dir;
  state_->pins.emplace(pin_dir);
}

Edge::~Edge() {
  // A first start that failed leaves nothing behind.
  if (!state_->pins || !state_->pins->is_new() || (state_->opened && state_->opened->current()))
    return;
  try {
    state_->pins->remove();
  } catch (const std::exception& failure) {
    spdlog::error("cannot remove the unused pins: {}", failure.what());
  }
}

void Edge::apply(const EdgePlan& plan, Warnings& warnings) {
  const EdgePolicy& policy = plan.policy().edge;
  std::vector<ManagedInterface> interfaces = state_->claim_interfaces(policy.interfaces);
  std::vector<AttachTransaction> transactions = state_->begin_transactions(interfaces, policy.mode);

  Datapath& datapath = state_->datapath();
  state_->inherit_buckets(transactions);
  auto next = datapath.prepare(plan.compiled());
  attach_together(transactions, datapath, *next);
  datapath.commit(std::move(next));
  state_->interfaces = std::move(interfaces);

  // The plan is in force, so nothing below may fail the call.
  try {
    for (AttachTransaction& transaction : transactions) {
      transaction.finish(warnings);
      std::ranges::find(state_->interfaces, transaction.interface().index, &ManagedInterface::index)
          ->record(transaction);
    }
    for (const ManagedInterface& managed : state_->interfaces) {
      if (managed.program_id == 0)
        warnings.push_back(fmt::format("{} is not filtered yet: {}", managed.name, managed.note));
    }
    state_->may_be_on_other_interfaces = transactions.empty() && !state_->interfaces.empty();
    if (!state_->may_be_on_other_interfaces) state_->leave_other_interfaces();
  } catch (const std::exception& failure) {
    warnings.emplace_back(failure.what());
  }
}

void Edge::update_prefix_states(std::span<const PrefixState> prefix_states) {
  state_->datapath().update_prefix_states(prefix_states);
}

void Edge::replace_prefix_states(std::span<const PrefixState> prefix_states) {
  state_->datapath().replace_prefix_states(prefix_states);
}

void Edge::set_store_peers(std::span<const Address> peers) {
  state_->datapath().set_store_peers(peers);
}

SampleBatch Edge::take_samples() {
  return state_->opened ? state_->opened->take_samples() : SampleBatch{};
}

void Edge::set_patterns(std::span<const RulePatterns> rules) {
  if (state_->opened) state_->opened->set_patterns(rules);
}

void Edge::maintain() {
  for (ManagedInterface& managed : state_->interfaces) {
    try {
      state_->check(managed);
    } catch (const std::exception& failure) {
      if (managed.note != failure.what()) spdlog::error("{}: {}", managed.name, failure.what());
      managed.note = failure.what();
    }
  }
  if (!state_->opened) return;
  state_->opened->maintain();
  // Docker, for one, has conntrack loaded when it starts, which may be after the programs were.
  if (FloodDefences& floods = state_->opened->floods(); floods.inspect_host()) {
    for (ManagedInterface& managed : state_->interfaces)
      if (managed.program_id != 0) state_->attach_again(managed);
    floods.note_new_programs();
  }
}

void Edge::watch_floods() {
  if (const Generation* generation = state_->opened ? state_->opened->current() : nullptr)
    state_->opened->floods().watch(generation->policy->edge.floods, live_edge_time());
}

std::vector<Attachment> Edge::attachments() const {
  std::vector<Attachment> attachments;
  for (const ManagedInterface& managed : state_->interfaces) {
    const bool attached = managed.program_id != 0;
    // Of an interface that is not attached, the mode that will be tried.
    const AttachMode mode =
        attached ? managed.hook.mode : state_->opened->current()->policy->edge.mode;
    attachments.push_back({.interface = managed.name,
                           .attached = attached,
                           .mode = mode == AttachMode::kGeneric ? "generic" : "native",
                           .dispatcher = attached && managed.hook.dispatcher,
                           .note = on_one_line(managed.note)});
  }
  return attachments;
}

EdgeStats Edge::stats() const { return state_->opened ? state_->opened->stats() : EdgeStats{}; }

FloodReport Edge::floods() const {
  return state_->opened ? state_->opened->floods().report() : FloodReport{};
}

HeavyHitters Edge::heaviest(std::size_t count) {
  return state_->opened ? state_->opened->heaviest(count) : HeavyHitters{};
}

std::vector<std::string> Edge::detach() {
  if (!state_->pins) return {};
  state_->interfaces.clear();
  std::vector<std::string> left = state_->leave_other_interfaces();
  state_->opened.reset();
  state_->pins->remove();
  state_->pins.reset();
  return left;
}

}  // namespace headgate
