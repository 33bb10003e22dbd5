#include "edge/edge.hpp"

#include <bpf/bpf.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "edge/datapath.hpp"
#include "edge/installation.hpp"

namespace headgate {
namespace {

// An interface that the policy names, as it was last seen.
struct Post {
  std::string name;
  int index = 0;  // 0 while it is away
  std::shared_ptr<FileDescriptor> claim;
  XdpHook hook;
  std::uint32_t program_id = 0;  // 0 while not attached
  std::string note = "the interface does not exist";
  int rounds_until_retry = 0;

  void record(const Installation& done) {
    hook = inspect_hook(index);
    program_id = done.program_id();
    note = done.note();
  }
};

void install_together(std::vector<Installation>& installations, Datapath& datapath,
                      const Generation& generation) {
  try {
    for (Installation& installation : installations) installation.stage(datapath, generation);
    if (&generation != datapath.current()) datapath.carry_buckets(generation);
    for (Installation& installation : installations) installation.switch_over();
  } catch (const std::exception&) {
    for (Installation& installation : installations) {
      try {
        installation.roll_back();
      } catch (const std::exception& failure) {
        spdlog::error("cannot restore {}: {}", installation.interface().name, failure.what());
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

  std::vector<Post> claim_posts(const std::vector<std::string>& names);
  std::vector<Installation> plan_installations(std::vector<Post>& claimed, AttachMode mode);
  void inherit_buckets(const std::vector<Installation>& installations);
  std::vector<std::string> leave_other_interfaces();
  void check(Post& post);
  void attach_again(Post& post);

  std::filesystem::path pin_dir;
  std::optional<PinFolder> pins;
  std::optional<Datapath> opened;
  std::vector<Post> posts;
  // While no named interface exists, an earlier run's filter stays where it is: the name may be a
  // mistake.
  bool may_be_on_other_interfaces = false;
};

std::vector<Post> Edge::State::claim_posts(const std::vector<std::string>& names) {
  std::vector<Post> claimed;
  for (const std::string& name : names) {
    const auto interface = find_interface(name);
    if (!interface) {
      const auto known = std::ranges::find(posts, name, &Post::name);
      if (known != posts.end()) check(*known);
      claimed.push_back(known != posts.end() ? *known : Post{.name = name});
      continue;
    }
    if (std::ranges::count(claimed, interface->index, &Post::index) != 0) continue;
    const auto held = std::ranges::find(posts, interface->index, &Post::index);
    claimed.push_back(
        {.name = name,
         .index = interface->index,
         .claim = held != posts.end() && held->claim
                      ? held->claim
                      : std::make_shared<FileDescriptor>(claim_interface(*interface))});
  }
  return claimed;
}

std::vector<Installation> Edge::State::plan_installations(std::vector<Post>& claimed,
                                                          AttachMode mode) {
  std::vector<Installation> installations;
  for (Post& post : claimed) {
    try {
      if (post.index != 0) installations.emplace_back(Interface{post.name, post.index}, mode);
    } catch (const std::exception& failure) {
      // One that is already unfiltered must not keep new data from the others.
      const auto known = std::ranges::find(posts, post.index, &Post::index);
      if (known == posts.end() || known->program_id != 0) throw;
      post.note = failure.what();
    }
  }
  return installations;
}

void Edge::State::inherit_buckets(const std::vector<Installation>& installations) {
  for (const Installation& installation : installations) {
    for (const HookedProgram& program : installation.before().programs) {
      if (program.buckets_id == 0) continue;
      if (FileDescriptor map{bpf_map_get_fd_by_id(program.buckets_id)})
        datapath().inherit_buckets(std::move(map));
    }
  }
}

// Removes this pin folder's programs from every interface that is not a post, and returns those.
std::vector<std::string> Edge::State::leave_other_interfaces() {
  std::vector<std::string> left;
  for (const Interface& interface : list_interfaces()) {
    if (std::ranges::count(posts, interface.index, &Post::index) != 0) continue;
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

void Edge::State::check(Post& post) {
  const auto interface = find_interface(post.name);
  const int index = interface ? interface->index : 0;
  if (index != post.index) {
    if (post.program_id != 0) spdlog::warn("the interface {} has gone", post.name);
    const bool only_renamed = std::ranges::count(list_interfaces(), post.index, &Interface::index);
    if (post.hook.dispatcher && post.hook.programs.size() == 1 && !only_renamed)
      unpin_dispatcher(post.index, post.hook.root_id);
    post = {.name = post.name, .index = index};
  }
  if (index == 0) return;

  // A dispatcher stays in place, empty, when its members' pins are removed.
  if (hook_root_id(index) != post.hook.root_id ||
      (post.program_id != 0 && !open_program_by_id(post.program_id))) {
    const XdpHook last = std::exchange(post.hook, inspect_hook(index));
    post.rounds_until_retry = 0;
    if (std::ranges::count(post.hook.programs, post.program_id, &HookedProgram::id) == 0) {
      post.program_id = 0;
      if (last.dispatcher && last.root_id != post.hook.root_id)
        unpin_dispatcher(index, last.root_id);
    }
  }
  if (post.program_id == 0 && post.rounds_until_retry-- == 0) attach_again(post);
}

void Edge::State::attach_again(Post& post) {
  constexpr int kRoundsBetweenTries = 10;
  post.rounds_until_retry = kRoundsBetweenTries;
  const Interface interface{post.name, post.index};
  if (!post.claim) post.claim = std::make_shared<FileDescriptor>(claim_interface(interface));
  const Generation& generation = *datapath().current();
  std::vector<Installation> installations;
  installations.emplace_back(interface, generation.policy->edge.mode);
  install_together(installations, datapath(), generation);
  Warnings warnings;
  installations.front().finish(warnings);
  post.record(installations.front());
  spdlog::info("attached interface={}", post.name);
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
  std::vector<Post> posts = state_->claim_posts(policy.interfaces);
  std::vector<Installation> installations = state_->plan_installations(posts, policy.mode);

  Datapath& datapath = state_->datapath();
  state_->inherit_buckets(installations);
  auto next = datapath.prepare(plan.compiled());
  install_together(installations, datapath, *next);
  datapath.commit(std::move(next));
  state_->posts = std::move(posts);

  // The plan is in force, so nothing below may fail the call.
  try {
    for (Installation& installation : installations) {
      installation.finish(warnings);
      std::ranges::find(state_->posts, installation.interface().index, &Post::index)
          ->record(installation);
    }
    for (const Post& post : state_->posts) {
      if (post.program_id == 0)
        warnings.push_back(fmt::format("{} is not filtered yet: {}", post.name, post.note));
    }
    state_->may_be_on_other_interfaces = installations.empty() && !state_->posts.empty();
    if (!state_->may_be_on_other_interfaces) state_->leave_other_interfaces();
  } catch (const std::exception& failure) {
    warnings.emplace_back(failure.what());
  }
}

void Edge::update_standings(std::span<const PrefixStanding> standings) {
  state_->datapath().update_standings(standings);
}

void Edge::replace_standings(std::span<const PrefixStanding> standings) {
  state_->datapath().replace_standings(standings);
}

void Edge::set_store_peers(std::span<const Address> peers) {
  state_->datapath().set_store_peers(peers);
}

void Edge::maintain() {
  for (Post& post : state_->posts) {
    try {
      state_->check(post);
    } catch (const std::exception& failure) {
      if (post.note != failure.what()) spdlog::error("{}: {}", post.name, failure.what());
      post.note = failure.what();
    }
  }
  if (state_->opened) state_->opened->maintain();
}

std::vector<Attachment> Edge::attachments() const {
  std::vector<Attachment> attachments;
  for (const Post& post : state_->posts) {
    const bool attached = post.program_id != 0;
    // Of an interface that is not attached, the mode that will be tried.
    const AttachMode mode =
        attached ? post.hook.mode : state_->opened->current()->policy->edge.mode;
    attachments.push_back({.interface = post.name,
                           .attached = attached,
                           .mode = mode == AttachMode::kGeneric ? "generic" : "native",
                           .dispatcher = attached && post.hook.dispatcher,
                           .note = post.note});
  }
  return attachments;
}

EdgeStats Edge::stats() const { return state_->opened ? state_->opened->stats() : EdgeStats{}; }

HeavyHitters Edge::heaviest(std::size_t count) {
  return state_->opened ? state_->opened->heaviest(count) : HeavyHitters{};
}

std::vector<std::string> Edge::detach() {
  if (!state_->pins) return {};
  state_->posts.clear();
  std::vector<std::string> left = state_->leave_other_interfaces();
  state_->opened.reset();
  state_->pins->remove();
  state_->pins.reset();
  return left;
}

}  // namespace headgate
