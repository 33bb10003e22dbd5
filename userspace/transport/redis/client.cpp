#include "transport/redis/client.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "base/text.hpp"
#include "transport/redis/node.hpp"
#include "transport/redis/topology.hpp"

namespace headgate::redis {
namespace {

using Topology = RedisPolicy::Topology;

constexpr Micros kDiscoveryTick = std::chrono::milliseconds(100);
constexpr Micros kDiscoveryTimeout = std::chrono::milliseconds(500);
// While all is well. A cluster also tells of changes by redirecting; Sentinel does not.
constexpr Micros kSentinelRefresh = std::chrono::milliseconds(500);
constexpr Micros kClusterRefresh = std::chrono::seconds(5);
constexpr Micros kTryAgainDelay = std::chrono::milliseconds(2);
constexpr int kMostRedirections = 16;

}  // namespace

std::string Reply::failure() const { return kind == Kind::kError ? printable(text) : text; }

bool Reply::is_error(std::string_view code) const {
  return kind == Kind::kError && text.starts_with(code) &&
         (text.size() == code.size() || text[code.size()] == ' ');
}

Script::Script(std::string source) : source_(std::move(source)) {
  std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
  SHA1(reinterpret_cast<const unsigned char*>(source_.data()), source_.size(), digest.data());
  sha1_ = fmt::format("{:02x}", fmt::join(digest, ""));
}

// Sends each call to the node that owns its slot. Outside a cluster one node owns them all.
struct Client::State : std::enable_shared_from_this<State> {
  State(EventLoop& event_loop, const RedisPolicy& redis_policy)
      : loop(event_loop),
        policy(redis_policy),
        tls(make_tls_settings(redis_policy)),
        unrouted(event_loop, [this](const auto& overdue) { give_up_routing(overdue); }) {}

  EventLoop& loop;
  RedisPolicy policy;
  std::shared_ptr<TlsSettings> tls;
  bool closed = false;

  std::vector<std::shared_ptr<Node>> nodes;
  std::vector<Node*> seeds;
  std::vector<Node*> owners;         // distinct
  std::vector<Node*> owner_of_slot;  // empty until the first discovery
  bool all_slots_owned = false;

  CallQueue<Call> unrouted;  // waiting for the first discovery
  std::string discovery_failure;
  bool discovering = false;
  Deadline discover_at;
  std::size_t discovery_node = 0;  // counts round the nodes that can be asked

  [[nodiscard]] bool is_cluster() const { return policy.topology == Topology::kCluster; }

  void start() {
    const auto role = is_cluster()                             ? Node::Role::kClusterMember
                      : policy.topology == Topology::kSentinel ? Node::Role::kSentinel
                                                               : Node::Role::kPrimary;
    for (const HostPort& host : policy.hosts) seeds.push_back(&node_at(host, role));
    if (policy.topology == Topology::kSingle)
      adopt({{0, kSlots - 1, policy.hosts.at(0)}});
    else
      later({}, [this] { tick(); });
  }

  void later(Micros delay, std::function<void()> task) {
    auto guarded = [weak = weak_from_this(), task = std::move(task)] {
      if (const auto self = weak.lock(); self && !self->closed) task();
    };
    if (delay == Micros{})
      loop.post(std::move(guarded));
    else
      loop.after(delay, std::move(guarded));
  }

  Node& node_at(const HostPort& server, Node::Role role) {
    for (const auto& node : nodes)
      if (node->server() == server) return *node;
    nodes.push_back(
        std::make_shared<Node>(loop, policy, tls, server, role,
                               [weak = weak_from_this()](Node& from, Call call, Reply reply) {
                                 if (const auto self = weak.lock(); self && !self->closed)
                                   self->finish(from, std::move(call), std::move(reply));
                               }));
    nodes.back()->start();
    return *nodes.back();
  }

  Node& data_node_at(const HostPort& server) {
    return node_at(server, is_cluster() ? Node::Role::kClusterMember : Node::Role::kPrimary);
  }

  void refuse(Call call, std::string why) {
    later({}, [done = std::move(call.done), why = std::move(why)] { done(not_sent(why)); });
  }

  void send_to(Node& node, Call call) {
    if (std::string why = node.refusal(); !why.empty())
      refuse(std::move(call), std::move(why));
    else
      node.submit(std::move(call));
  }

  void route(Call call) {
    if (!owner_of_slot.empty()) {
      if (Node* owner = owner_of_slot[call.slot])
        send_to(*owner, std::move(call));
      else
        refuse(std::move(call), "no node of the Redis cluster serves that slot");
    } else if (discovery_failure.empty() && !unrouted.full()) {
      unrouted.push(std::move(call));
    } else {
      refuse(std::move(call), discovery_failure.empty() ? "too many commands are waiting for Redis"
                                                        : discovery_failure);
    }
  }

  void give_up_routing(const std::vector<Replied>& overdue) {
    const auto alive = shared_from_this();
    discovery_failure = fmt::format("Redis at {}: it did not say in time where the data is",
                                    name_of(seeds[discovery_node % seeds.size()]->server()));
    for (const Replied& done : overdue)
      if (!closed) done(not_sent(discovery_failure));
  }

  void finish(Node& from, Call call, Reply reply) {
    if (reply.kind == Reply::Kind::kError && resend(from, call, reply)) return;
    call.done(std::move(reply));
  }

  // Only after an error which says that the command did not run.
  bool resend(Node& from, Call& call, Reply& error) {
    if (error.is_error("NOSCRIPT") && call.script != nullptr) {
      call.words[0] = "EVAL";
      call.words[1] = std::exchange(call.script, nullptr)->source();
      send_to(from, std::move(call));
      return true;
    }
    if (error.is_error("TRYAGAIN") && deadline_in(2 * kTryAgainDelay) < call.deadline) {
      call.asking = false;
      call.redirections = 0;
      later(kTryAgainDelay, [this, call = std::move(call)]() mutable { route(std::move(call)); });
      return true;
    }
    if (!error.is_error("MOVED") && !error.is_error("ASK")) return false;
    if (!is_cluster()) {
      error.text += " (this is a cluster, so the URL should start with redis+cluster://)";
      return false;
    }
    const auto target = parse_redirection(error.text, from.server());
    if (!target || ++call.redirections > kMostRedirections) return false;
    Node& node = data_node_at(*target);
    call.asking = error.is_error("ASK");
    if (!call.asking) {
      owner_of_slot[call.slot] = &node;
      if (std::ranges::count(owners, &node) == 0) owners.push_back(&node);
      discover_at = {};
    }
    send_to(node, std::move(call));
    return true;
  }

  void tick() {
    later(kDiscoveryTick, [this] { tick(); });
    if (discovering || (up() && deadline_in({}) < discover_at)) return;
    // The one that was asked last may be cut off from the others, and not know of a failover.
    if (!owners.empty() && !failure().empty()) ++discovery_node;
    discover(discovery_nodes().size());
  }

  [[nodiscard]] std::vector<Node*> discovery_nodes() const {
    std::vector<Node*> known = seeds;
    if (is_cluster()) known.insert(known.end(), owners.begin(), owners.end());
    return known;
  }

  void discover(std::size_t tries_left) {
    discovering = true;
    const std::vector<Node*> known = discovery_nodes();
    Node& node = *known[discovery_node % known.size()];
    Call call{.deadline = deadline_in(kDiscoveryTimeout),
              .done = [this, tries_left, asked = node.server()](const Reply& reply) {
                learn(reply, asked, tries_left);
              }};
    if (is_cluster())
      call.words = {"CLUSTER", "SLOTS"};
    else
      call.words = {"SENTINEL", "get-master-addr-by-name", policy.primary_name};
    send_to(node, std::move(call));
  }

  void learn(const Reply& reply, const HostPort& asked, std::size_t tries_left) {
    const std::vector<SlotRange> ranges =
        is_cluster() ? parse_cluster_slots(reply, asked) : parse_sentinel_primary(reply);
    if (ranges.empty() && tries_left > 1) {
      ++discovery_node;
      discover(tries_left - 1);
      return;
    }
    discovering = false;
    discover_at = deadline_in(is_cluster() ? kClusterRefresh : kSentinelRefresh);
    if (ranges.empty())
      discovery_failure = why_undiscovered(reply, asked);
    else
      adopt(ranges);
    for (Call& call : unrouted.take_all()) route(std::move(call));
  }

  [[nodiscard]] std::string why_undiscovered(const Reply& reply, const HostPort& asked) const {
    if (reply.kind > Reply::Kind::kError) return reply.text;
    if (reply.failed())
      return fmt::format("Redis at {}: {}", name_of(asked), printable(reply.text));
    if (is_cluster())
      return fmt::format("Redis at {}: its cluster serves no slots", name_of(asked));
    return fmt::format("Sentinel at {}: it knows no primary named {}", name_of(asked),
                       quote(policy.primary_name));
  }

  void adopt(const std::vector<SlotRange>& ranges) {
    owner_of_slot.assign(is_cluster() ? kSlots : 1, nullptr);
    owners.clear();
    for (const SlotRange& range : ranges) {
      Node* owner = &data_node_at(range.owner);
      if (std::ranges::count(owners, owner) == 0) owners.push_back(owner);
      for (std::size_t slot = range.first; slot <= range.last && slot < owner_of_slot.size();
           ++slot)
        owner_of_slot[slot] = owner;
    }
    all_slots_owned = std::ranges::count(owner_of_slot, nullptr) == 0;
    std::erase_if(nodes, [this](const auto& node) {
      return node->idle() && std::ranges::count(owners, node.get()) == 0 &&
             std::ranges::count(seeds, node.get()) == 0;
    });
  }

  [[nodiscard]] bool up() const {
    return all_slots_owned && std::ranges::all_of(owners, &Node::up);
  }

  [[nodiscard]] std::string failure() const {
    if (owners.empty()) return discovery_failure;
    const auto down = std::ranges::find_if(owners, &Node::down);
    if (down != owners.end()) return (*down)->failure();
    return all_slots_owned ? "" : "some slots of the Redis cluster have no node";
  }
};

Client::Client(EventLoop& loop, const RedisPolicy& policy)
    : state_(std::make_shared<State>(loop, policy)) {
  state_->start();
}

Client::~Client() { state_->closed = true; }

void Client::command(std::string_view key, std::vector<std::string> words, Micros timeout,
                     Replied done) {
  // First, since `key` may be a view of one of the words.
  const std::uint16_t slot = state_->is_cluster() ? slot_of(key) : 0;
  command_at_slot(slot, std::move(words), timeout, std::move(done));
}

std::vector<std::uint16_t> Client::slots_of_primaries() const {
  std::vector<std::uint16_t> slots;
  for (const Node* owner : state_->owners) {
    const auto slot = std::ranges::find(state_->owner_of_slot, owner);
    if (slot != state_->owner_of_slot.end())
      slots.push_back(static_cast<std::uint16_t>(slot - state_->owner_of_slot.begin()));
  }
  return slots;
}

void Client::command_at_slot(std::uint16_t slot, std::vector<std::string> words, Micros timeout,
                             Replied done) {
  state_->route({.words = std::move(words),
                 .deadline = deadline_in(timeout),
                 .done = std::move(done),
                 .slot = slot});
}

void Client::run(const Script& script, std::vector<std::string> keys,
                 std::vector<std::string> arguments, Micros timeout, Replied done) {
  Call call{.deadline = deadline_in(timeout), .done = std::move(done), .script = &script};
  if (state_->is_cluster() && !keys.empty()) call.slot = slot_of(keys.front());
  call.words.reserve(3 + keys.size() + arguments.size());
  call.words.emplace_back("EVALSHA");
  call.words.push_back(script.sha1());
  call.words.push_back(std::to_string(keys.size()));
  std::ranges::move(keys, std::back_inserter(call.words));
  std::ranges::move(arguments, std::back_inserter(call.words));
  state_->route(std::move(call));
}

bool Client::up() const { return state_->up(); }

bool Client::down(std::uint16_t slot) const {
  if (state_->owner_of_slot.empty()) return !state_->discovery_failure.empty();
  const Node* owner = state_->owner_of_slot[state_->is_cluster() ? slot : 0];
  return owner == nullptr || owner->down();
}

std::string Client::last_failure() const { return state_->failure(); }

}  // namespace headgate::redis
