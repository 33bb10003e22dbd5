// A fleet switches to a quota's new name a day after it was first loaded.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <array>
#include <map>
#include <random>
#include <string>

#include "config/load_policy.hpp"
#include "host.hpp"
#include "remote_store.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

class RenamedQuota : public RemoteStore {
 protected:
  static PolicyPtr policy_with_name(const std::string& name) {
    return parse_policy("tiers: {free: [{name: " + name + ", rate: 20/month}]}").policy;
  }
  static std::int64_t left_after(Host& host, const PolicyPtr& policy, std::int64_t cost,
                                 const std::string& subject) {
    return host.charge({on(policy->tiers.at("free").limits.at(0), cost, subject)})
        .charges[0]
        .remaining;
  }
};

INSTANTIATE_TEST_SUITE_P(, RenamedQuota, testing::Values("Redis", "Memcached"),
                         RemoteStore::name_of);

TEST_P(RenamedQuota, KeepsAllUseOfTheRolloutAndCountsItOnce) {
  const PolicyPtr before = policy_with_name("old");
  const PolicyPtr after = policy_with_name("new");
  Host early(store, clock);
  Host late(store, clock);
  for (Host* host : {&early, &late}) host->counters().follow_renames(*before);

  // An attempt that was rolled back leaves no trace.
  early.counters().follow_renames(*after);
  early.counters().follow_renames(*before);
  now += 48h;

  early.counters().follow_renames(*after);
  EXPECT_EQ(left_after(early, after, 2, "key:both"), 18);
  now += 23h;
  EXPECT_EQ(left_after(late, before, 3, "key:both"), 15);
  EXPECT_EQ(left_after(late, before, 7, "key:late"), 13);
  late.counters().follow_renames(*after);

  now += 2h;
  for (const auto& [subject, left] : {std::pair("key:both", 15), std::pair("key:late", 13)}) {
    EXPECT_EQ(left_after(early, after, 1, subject), left - 1);
    EXPECT_EQ(left_after(late, after, 1, subject), left - 2);
    Host without_the_rename(store, clock);
    EXPECT_EQ(left_after(without_the_rename, after, 1, subject), left - 3);
  }
}

// Two tiers, each of whose quotas takes one of three names.
class TwoNames {
 public:
  static constexpr std::array kTiers{"free", "pro"};

  explicit TwoNames(bool on_route) : on_route_(on_route) {}

  void change(std::mt19937& random) {
    // Both at once, or else one.
    const char name = static_cast<char>('a' + random() % 3);
    const std::size_t which = random() % 3;
    for (std::size_t tier = 0; tier < names_.size(); ++tier)
      if (which == tier || which == names_.size()) names_.at(tier) = name;
  }
  [[nodiscard]] std::string text() const {
    if (!on_route_) {
      return fmt::format(
          "tiers: {{free: [{{name: {}, rate: 900/month}}], pro: [{{name: {}, rate: 901/month}}]}}",
          names_[0], names_[1]);
    }
    return fmt::format(
        "tiers: {{free: unlimited, pro: unlimited}}\nroutes: [{{name: r, path: /r, limits: ["
        "{{name: {}, tiers: [free], rate: 900/month}}, {{name: {}, tiers: [pro], rate: "
        "901/month}}]}}]",
        names_[0], names_[1]);
  }
  [[nodiscard]] const Limit& limit_in(const Policy& policy, std::size_t tier) const {
    return on_route_ ? policy.routes.at(0).limits.at(tier)
                     : policy.tiers.at(kTiers.at(tier)).limits.at(0);
  }

 private:
  bool on_route_;
  std::array<char, 2> names_{'a', 'a'};
};

// Names are split, merged, swapped, changed again and taken back, hours or days apart.
TEST_P(RenamedQuota, StaysExactThroughAnySeriesOfRollingReloads) {
  const std::string prefix = store.prefix;
  for (const unsigned seed : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 243}) {
    std::mt19937 random(seed);
    now = kStart;
    store.prefix = fmt::format("{}-{}", prefix, seed);
    TwoNames names(seed % 2 == 1);
    std::array<Host, 2> hosts{Host(store, clock), Host(store, clock)};
    std::array<PolicyPtr, 2> policies;
    std::map<std::string, std::int64_t> used;
    std::string story;
    const auto load = [&](std::size_t host) {
      policies.at(host) = parse_policy(names.text()).policy;
      hosts.at(host).counters().follow_renames(*policies.at(host));
      story += fmt::format("hour {}, host {}: {}\n", (now - kStart) / 1h, host, names.text());
    };
    const auto serve_for_up_to = [&](unsigned hours) {
      for (int request = 0; request < 4; ++request) {
        now += std::chrono::minutes(random() % (hours * 15));
        for (Host& each : hosts) each.counters().save();
        const std::size_t host = random() % 2;
        const std::size_t caller = random() % 6;
        const std::string subject = fmt::format("key:{}", caller);
        const Limit& limit = names.limit_in(*policies.at(host), caller % 2);
        const bool resets = random() % 16 == 0;
        story += fmt::format("hour {}, host {}: {} {}\n", (now - kStart) / 1h, host,
                             resets ? "reset" : "charge", subject);
        if (resets) {
          hosts.at(host).reset({on(limit, 0, subject)});
          used[subject] = 0;
        } else {
          ASSERT_EQ(
              limit.count - hosts.at(host).charge({on(limit, 1, subject)}).charges[0].remaining,
              ++used[subject])
              << "seed " << seed << '\n'
              << story;
        }
      }
    };
    load(0);
    load(1);
    for (int change = 0; change < 7 && !HasFatalFailure(); ++change) {
      serve_for_up_to(random() % 2 == 0 ? 2 : 80);
      const std::size_t first = random() % 2;
      names.change(random);
      load(first);
      serve_for_up_to(23);
      load(1 - first);
    }
    if (HasFatalFailure()) return;
  }
}

}  // namespace
}  // namespace headgate::test
