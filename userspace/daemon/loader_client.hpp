#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "accounts/account_cache.hpp"
#include "config/load_policy.hpp"
#include "daemon/edge_report.hpp"
#include "daemon/loader_calls.hpp"
#include "daemon/paths.hpp"

namespace headgate {

struct Revision;

// The server's side of the loader. Any thread may call. A call waits while the loader works, and
// throws what the loader threw, or LoaderStalled.
class LoaderClient {
 public:
  // Forks, so it must come before any thread, and before any descriptor that the loader should not
  // hold.
  LoaderClient(PolicySource source, const Paths& paths);
  // Gives the loader a few seconds to end.
  ~LoaderClient();

  // Starts the thread that passes changes on. The account cache must last until disconnect().
  void start(const AccountCache& account_cache);
  void disconnect() { calls_->disconnect(); }

  // These three belong to one thread at a time.
  // Reads the configuration again. Nothing changes until apply(), which gives the warnings.
  LoadedPolicy load();
  // Puts the policy of the last load() in force at the edge.
  Warnings apply(const Policy& policy, const AccountCache& account_cache);
  // The policy in force at the edge, if the server lacks it: a file that it names has changed, or
  // a reload that was given up on went through.
  PolicyPtr newer_policy();
  // Whether the report calls for newer_policy().
  [[nodiscard]] bool is_behind(const EdgeReport& report) const;

  // Never waits. The changes reach the edge as soon as the loader takes them.
  void note_changes(std::span<const Prefix> prefixes);
  // On return, every change noted before the call is in force, unless the loader is stalled, which
  // is the warning. If it throws, they stay noted.
  Warnings send_changes(const AccountCache& account_cache);

  // Gives the last report again if the loader is stalled, or busy for longer than `patience`.
  EdgeReport report(std::optional<Micros> patience = std::nullopt);
  HeavyHitters heaviest(std::size_t count);
  SampleBatch take_samples();
  void set_patterns(const std::vector<RulePatterns>& rules);
  std::vector<std::string> detach();
  // An orderly exit, at which edge.on_exit applies.
  void stop();

  // These never wait for the loader.
  // edge.allow, with its files, ASNs and countries. Never null.
  [[nodiscard]] std::shared_ptr<const AddressSet> edge_allow() const;
  [[nodiscard]] bool allows(const Prefix& prefix) const;
  // Where this host reaches Redis. No ban drops these at the edge.
  [[nodiscard]] AddressSet store_addresses() const;
  [[nodiscard]] bool loader_has_ended();

 private:
  json::value ask(const char* verb, json::value argument = nullptr,
                  std::optional<Micros> patience = std::nullopt);
  void adopt(const Revision& revision);
  [[nodiscard]] std::vector<Address> store_peers() const;
  // Tasks of `calls_`.
  void pass_on_store_peers();
  void pass_on_changes(const AccountCache& account_cache);

  PolicySource source_;
  pid_t pid_ = 0;

  // Only tasks touch these two.
  bool has_edge_ = false;
  std::vector<Address> sent_store_peers_;

  mutable std::mutex mutex_;  // for the rest, and never held while waiting
  const AccountCache* account_cache_ = nullptr;
  std::set<Prefix> changed_;
  std::uint64_t revision_ = 0;
  std::shared_ptr<const AddressSet> edge_allow_ = std::make_shared<const AddressSet>();
  std::vector<Address> configured_store_peers_;
  EdgeReport last_report_;

  std::unique_ptr<LoaderCalls> calls_;
};

}  // namespace headgate
