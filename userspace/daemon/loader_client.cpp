#include "daemon/loader_client.hpp"

#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

#include "daemon/loader.hpp"
#include "daemon/loader_messages.hpp"
#include "daemon/pattern_messages.hpp"
#include "transport/stream/peer_addresses.hpp"

namespace headgate {
namespace {

// The search for patterns asks again soon, and must not hold up an exit.
constexpr std::chrono::milliseconds kPatternPatience{500};

[[noreturn]] void become_loader(Channel channel, const PolicySource& source, const Paths& paths) {
  prctl(PR_SET_NAME, "headgate-keeper");
  try {
    run_loader(std::move(channel), source, paths);
  } catch (const std::exception& error) {
    spdlog::error("the loader stops: {}", error.what());
    std::_Exit(EXIT_FAILURE);
  }
  std::_Exit(EXIT_SUCCESS);
}

// The edge takes a client behind NAT64 for its IPv4 address, but a ban may name either.
PrefixState prefix_state_of(const Prefix& named, const AccountCache& account_cache, Instant now) {
  const Prefix prefix = unmap_nat64(named);
  PrefixState prefix_state{prefix, account_cache.bans_on(prefix, now),
                           account_cache.promotions_at(prefix, now)};
  if (const Prefix translated = nat64_form(prefix);
      translated != prefix && unmap_nat64(translated) == prefix) {
    for (Ban& ban : account_cache.bans_on(translated, now))
      prefix_state.bans.push_back(std::move(ban));
  }
  return prefix_state;
}

json::array describe_prefix_states(const std::set<Prefix>& prefixes,
                                   const AccountCache& account_cache) {
  const Instant now = system_now();
  json::array prefix_states;
  prefix_states.reserve(prefixes.size());
  for (const Prefix& prefix : prefixes)
    prefix_states.push_back(json::value_from(prefix_state_of(prefix, account_cache, now)));
  return prefix_states;
}

std::vector<Address> numeric_hosts(const StorePolicy& store) {
  std::vector<Address> addresses;
  std::vector<HostPort> servers = store.memcached;
  if (store.redis)
    servers.insert(servers.end(), store.redis->hosts.begin(), store.redis->hosts.end());
  for (const HostPort& server : servers)
    if (const auto address = parse_address(server.host)) addresses.push_back(*address);
  return addresses;
}

std::set<Prefix> prefixes_with_state(const AccountCache& account_cache) {
  const Instant now = system_now();
  std::set<Prefix> prefixes;
  for (const Ban& ban : account_cache.bans(now)) prefixes.insert(ban.target);
  for (const Promotion& promotion : account_cache.promotions(now))
    prefixes.insert(promotion.client);
  return prefixes;
}

}  // namespace

LoaderClient::LoaderClient(PolicySource source, const Paths& paths) : source_(std::move(source)) {
  auto [ours, theirs] = Channel::make_pair();
  pid_ = fork();
  if (pid_ < 0) throw_errno("start the loader process");
  if (pid_ == 0) {
    std::optional<Channel>(std::move(ours)).reset();
    become_loader(std::move(theirs), source_, paths);
  }
  calls_ = std::make_unique<LoaderCalls>(std::move(ours), pid_);
}

LoaderClient::~LoaderClient() {
  using namespace std::chrono_literals;
  calls_.reset();
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  while (!loader_has_ended() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(2ms);
}

void LoaderClient::start(const AccountCache& account_cache) {
  using namespace std::chrono_literals;
  {
    const std::scoped_lock lock(mutex_);
    account_cache_ = &account_cache;
  }
  // Well within the second after which a connection to a banned store sends its SYN again.
  calls_->loop().every(200ms, [this] { pass_on_store_peers(); });
  // Those that were noted before now, and later those that failed.
  const auto pass_on = [this, &account_cache] { pass_on_changes(account_cache); };
  calls_->loop().post(pass_on);
  calls_->loop().every(1s, pass_on);
  calls_->start();
}

LoadedPolicy LoaderClient::load() {
  LoadedPolicy loaded = load_policy(source_, json::value_to<PolicyFiles>(ask("load")));
  loaded.warnings.clear();
  return loaded;
}

Warnings LoaderClient::apply(const Policy& policy, const AccountCache& account_cache) {
  {
    const std::scoped_lock lock(mutex_);
    configured_store_peers_ = numeric_hosts(policy.store);
  }
  const auto applied = std::make_shared<Revision>();
  calls_->run([this, &account_cache, applied, wants_edge = !policy.edge.interfaces.empty()] {
    pass_on_store_peers();
    json::array prefix_states;
    if (wants_edge && !has_edge_)
      prefix_states = describe_prefix_states(prefixes_with_state(account_cache), account_cache);
    *applied = json::value_to<Revision>(calls_->call("apply", std::move(prefix_states)));
    has_edge_ = wants_edge;
  });
  adopt(*applied);
  return applied->warnings;
}

PolicyPtr LoaderClient::newer_policy() {
  if (!is_behind(report())) return nullptr;
  auto revision = json::value_to<Revision>(ask("revision"));
  PolicyPtr policy = load_policy(source_, revision.files).policy;
  adopt(revision);
  return policy;
}

bool LoaderClient::is_behind(const EdgeReport& report) const {
  const std::scoped_lock lock(mutex_);
  return report.revision > revision_ && report.stall.empty();
}

void LoaderClient::note_changes(std::span<const Prefix> prefixes) {
  const std::scoped_lock lock(mutex_);
  if (changed_.empty() && account_cache_ != nullptr)
    calls_->loop().post(
        [this, account_cache = account_cache_] { pass_on_changes(*account_cache); });
  changed_.insert(prefixes.begin(), prefixes.end());
}

Warnings LoaderClient::send_changes(const AccountCache& account_cache) {
  try {
    calls_->run([this, &account_cache] { pass_on_changes(account_cache); });
    return {};
  } catch (const LoaderStalled& stall) {
    return {fmt::format("this holds for requests now, and for packets later: {}", stall.what())};
  }
}

EdgeReport LoaderClient::report(std::optional<Micros> patience) {
  std::string stall;
  try {
    calls_->run(
        [this] {
          auto report = json::value_to<EdgeReport>(calls_->call("report"));
          const std::scoped_lock lock(mutex_);
          last_report_ = std::move(report);
        },
        patience);
  } catch (const LoaderStalled&) {
    stall = calls_->stall();
  }
  const std::scoped_lock lock(mutex_);
  EdgeReport report = last_report_;
  report.stall = std::move(stall);
  return report;
}

HeavyHitters LoaderClient::heaviest(std::size_t count) {
  try {
    return json::value_to<HeavyHitters>(ask("heaviest", count));
  } catch (const LoaderStalled&) {
    return {};
  }
}

SampleBatch LoaderClient::take_samples() {
  return json::value_to<SampleBatch>(ask("samples", nullptr, kPatternPatience));
}

void LoaderClient::set_patterns(const std::vector<RulePatterns>& rules) {
  ask("patterns", json::value_from(rules), kPatternPatience);
}

std::vector<std::string> LoaderClient::detach() {
  const auto interfaces = std::make_shared<std::vector<std::string>>();
  calls_->run([this, interfaces] {
    *interfaces = json::value_to<std::vector<std::string>>(calls_->call("detach"));
    has_edge_ = false;
  });
  return *interfaces;
}

void LoaderClient::stop() { ask("stop"); }

std::shared_ptr<const AddressSet> LoaderClient::edge_allow() const {
  const std::scoped_lock lock(mutex_);
  return edge_allow_;
}

bool LoaderClient::allows(const Prefix& prefix) const {
  return edge_allow()->overlaps(prefix.range());
}

AddressSet LoaderClient::store_addresses() const {
  std::vector<Range> ranges;
  for (const Address peer : store_peers()) ranges.push_back(unmap_nat64(Range{peer, peer}));
  return AddressSet(std::move(ranges));
}

bool LoaderClient::loader_has_ended() { return waitpid(pid_, nullptr, WNOHANG) != 0; }

json::value LoaderClient::ask(const char* verb, json::value argument,
                              std::optional<Micros> patience) {
  const auto answer = std::make_shared<json::value>();
  calls_->run([this, verb, answer,
               argument = std::move(argument)] { *answer = calls_->call(verb, argument); },
              patience);
  return std::move(*answer);
}

void LoaderClient::adopt(const Revision& revision) {
  auto allow = std::make_shared<const AddressSet>(revision.edge_allow);
  const std::scoped_lock lock(mutex_);
  revision_ = revision.number;
  edge_allow_.swap(allow);
}

std::vector<Address> LoaderClient::store_peers() const {
  std::vector<Address> peers = peer_addresses();
  const std::scoped_lock lock(mutex_);
  for (const Address configured : configured_store_peers_)
    if (std::ranges::count(peers, configured) == 0) peers.push_back(configured);
  return peers;
}

void LoaderClient::pass_on_store_peers() {
  std::vector<Address> peers = store_peers();
  if (peers == sent_store_peers_) return;
  calls_->call("store_peers", json::value_from(peers));
  sent_store_peers_ = std::move(peers);
}

// Tasks run one at a time and read the account cache as they go, so an older state never overtakes
// a newer one.
void LoaderClient::pass_on_changes(const AccountCache& account_cache) {
  std::set<Prefix> prefixes;
  {
    const std::scoped_lock lock(mutex_);
    prefixes.swap(changed_);
  }
  if (!has_edge_ || prefixes.empty()) return;
  try {
    pass_on_store_peers();  // first, so that a ban never drops them even for a moment
    calls_->call("update", describe_prefix_states(prefixes, account_cache));
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    changed_.merge(prefixes);
    throw;
  }
}

}  // namespace headgate
