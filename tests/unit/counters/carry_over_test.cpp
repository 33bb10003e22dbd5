// Quotas follow a host from one store to another, through a backup, and from release 0.1.0.

#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "counters/memory/counter_keys.hpp"
#include "counters/packing.hpp"
#include "fleet.hpp"
#include "shared_servers.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

using Move = Fleet;

TEST_F(Move, QuotasGoToRedisAndBack) {
  for (const Algorithm algorithm : kQuotaAlgorithms) {
    const Limit limit = limit_of(algorithm, 20, 30 * 24h);
    restart({});
    host->charge({on(limit, 11)});
    restart(policy);
    restart(policy);
    EXPECT_EQ(host->charge({on(limit, 2)}).charges[0].remaining, 7);
    other->charge({on(limit, 1)});
    host->peek(limit);
    restart({});
    EXPECT_EQ(host->charge({on(limit, 1)}).charges[0].remaining, 5);
    restart(policy);
    EXPECT_EQ(host->admit(20, {on(limit)}), 5) << "Redis's own part is not counted twice";
  }
}

TEST_F(Move, UseInTheFleetSinceThenComesOnTopAndAResetHolds) {
  const Limit month = monthly(20);
  restart({});
  host->charge({on(month, 15, "key:a"), on(month, 15, "key:b")});
  restart(policy);
  other->charge({on(month, 3, "key:a")});
  other->reset({on(month, 0, "key:b")});
  EXPECT_EQ(host->peek(month, "key:a").remaining, 2);
  EXPECT_EQ(host->peek(month, "key:b").remaining, 20);
}

TEST_F(Move, AResetHoldsThoughTheCallerReturnsAndRedisLosesIt) {
  const Limit month = monthly(20);
  restart({});
  host->charge({on(month, 15)});
  restart(policy);
  other->reset({on(month, 0)});
  other->charge({on(month, 2)});
  lose_data();
  other->peek(month);
  EXPECT_EQ(host->peek(month).remaining, 18);
}

TEST_F(Move, AResetHoldsThoughRedisLosesIt) {
  const Limit month = monthly(20);
  restart({});
  host->charge({on(month, 15)});
  restart(policy);
  other->charge({on(month)});
  other->reset({on(month, 0)});
  lose_data();
  other->peek(month);
  EXPECT_EQ(host->peek(month).remaining, 20);
}

TEST_F(Move, AnotherHostThatSeesTheSubjectFirstHasItsUse) {
  const Limit month = monthly(20);
  restart({});
  for (int user = 0; user < 3000; ++user)
    host->charge({on(month, 15, "user:" + std::to_string(user))});
  const std::string backup = host->counters().export_quotas();
  const auto expect_use_in = [&](Host& at) {
    ASSERT_TRUE(at.eventually([&] { return at.counters().health().local_counters >= 3000; }));
    EXPECT_EQ(at.admit(20, {on(month, 1, "user:7")}), 5);
    EXPECT_EQ(at.admit(2, {on(month, 1, "user:2999")}), 2);
  };
  begin_outage();
  restart(policy);
  restart(policy);
  end_outage();
  host->counters().save();
  expect_use_in(*other);
  EXPECT_EQ(host->peek(month, "user:2999").remaining, 3) << "it counts once";

  const StorePolicy elsewhere = policy_for(server->policy());
  Host(elsewhere, clock()).counters().import_quotas(backup);
  expect_use_in(other.emplace(elsewhere, clock()));
}

TEST_F(Move, QuotasHoldThoughRedisIsAwayAtFirst) {
  const Limit month = monthly(20);
  restart({});
  host->charge({on(month, 15)});
  begin_outage();
  restart(policy);
  EXPECT_EQ(host->admit(3, {on(month)}), 3);
  restart(policy);
  end_outage();
  EXPECT_EQ(left_in_redis(month), 2);
}

// Where the quotas are first, and where they are then.
class TwoStores : public Fleet,
                  public testing::WithParamInterface<std::pair<std::string, std::string>> {
 protected:
  StorePolicy store_named(const std::string& name) {
    if (name == "Memory") return {};
    return name == "Redis" ? policy : policy_for(shared_cluster());
  }
};

std::string name_of_stores(const testing::TestParamInfo<TwoStores::ParamType>& test) {
  return test.param.first + "To" + test.param.second;
}

using Backup = TwoStores;
INSTANTIATE_TEST_SUITE_P(, Backup,
                         testing::Values(std::pair("Memory", "Memory"),
                                         std::pair("Memory", "Redis"), std::pair("Redis", "Memory"),
                                         std::pair("Redis", "Redis"),
                                         std::pair("Cluster", "Cluster")),
                         name_of_stores);

TEST_P(Backup, BringsBackLostUseAndCountsNothingTwice) {
  std::vector<Limit> limits;
  limits.reserve(std::size(kQuotaAlgorithms));
  for (const Algorithm algorithm : kQuotaAlgorithms) limits.push_back(limit_of(algorithm, 20, 24h));
  const Limit slots = limit_of(Algorithm::kConcurrency, 1, 1h);
  const std::string odd = "user:{a} %7B\xff";
  const StorePolicy source = store_named(GetParam().first);
  restart(source);
  Host peer(source, clock());
  for (const Limit& limit : limits)
    (source.redis ? peer : *host).charge({on(limit, 15, odd), on(limit, 5, "key:reset")});
  host->charge({on(slots)});
  const std::string bytes = host->counters().export_quotas();

  const auto restore_and_check = [&](Host& target) {
    for (int times = 0; times < 2; ++times) {
      target.counters().import_quotas(bytes);
      for (const Limit& limit : limits) {
        EXPECT_EQ(target.charge({on(limit, 1, odd)}).charges[0].remaining, 4 - times);
        EXPECT_EQ(target.peek(limit, "key:reset").remaining, 15);
        target.reset({on(limit, 0, "key:reset")});
        EXPECT_EQ(target.peek(limit, "key:reset").remaining, 20);
      }
    }
  };
  if (GetParam().first == GetParam().second) restore_and_check(*host);
  lose_data();
  Host fresh(store_named(GetParam().second), clock());
  restore_and_check(fresh);
  EXPECT_EQ(fresh.peek(slots).remaining, 1);
}

TEST_P(Backup, ChangesNothingIfItIsDamaged) {
  const Limit day = daily(20);
  restart(store_named(GetParam().first));
  host->charge({on(day, 15)});
  const std::string bytes = host->counters().export_quotas();
  lose_data();
  Host fresh(store_named(GetParam().second), clock());
  for (std::size_t place = 0; place < bytes.size(); ++place) {
    std::string flipped = bytes;
    flipped[place] ^= 1;
    EXPECT_THROW(fresh.counters().import_quotas(flipped), std::runtime_error);
    EXPECT_THROW(Counters::check_quotas(bytes.substr(0, place)), std::runtime_error);
  }
  EXPECT_EQ(fresh.peek(day).remaining, 20);
}

TEST_F(Move, ABackupNeedsRedisAndTheRightToScan) {
  const Limit day = daily(20);
  host->charge({on(day, 15)});
  const std::string bytes = host->counters().export_quotas();
  server->command({"ACL", "SETUSER", "default", "-scan"});
  EXPECT_FALSE(host->counters().copy_fleets_quotas([] { return true; }));
  EXPECT_NE(host->counters().health().copy_failure.find("+scan"), std::string::npos);
  EXPECT_THROW(std::ignore = host->counters().export_quotas(), std::runtime_error);
  server->command({"ACL", "SETUSER", "default", "+scan"});
  lose_data();
  begin_outage();
  EXPECT_THROW(other->counters().import_quotas(bytes), std::runtime_error);
  EXPECT_THROW(std::ignore = host->counters().export_quotas(), std::runtime_error);
  EXPECT_EQ(other->peek(day).remaining, 20);
  server->command({"CONFIG", "SET", "maxmemory", "0"});
  other->counters().import_quotas(bytes);
  EXPECT_EQ(left_in_redis(day), 5);
}

// Its bytes follow the formats that release 0.1.0 documented. There user 1 had used 15.
class FirstRelease : public TwoStores {
 protected:
  void SetUp() override {
    TwoStores::SetUp();
    if (IsSkipped()) return;
    const Counter used{.state{.expires_at = kStart + 24h, .at = kStart, .used = 15}};
    store = store_named(GetParam().second);
    if (GetParam().first == "Memory") {
      const HashSecret secret = random_hash_secret();
      std::string block = "h";
      pack(block, secret);
      pack_instant(block, {});
      block += 'c';
      pack(block, key_of_counter(hash_text(secret, "user:1"), day.counter_id));
      pack(block, Rank{750});
      pack_counter(block, used);
      block += 't';
      pack_instant(block, kStart);
      pack(block, hash_text(secret, "a-2").low);
      pack_instant(block, kStart + 1h);
      database->append_counter_block(block);
    } else {
      std::string value;
      pack(value, day.counter_id);
      pack_counter(value, used);
      set("{s:user:1}", value);
      value.clear();
      pack_instant(value, kStart + 1h);
      set("t:a-2", value + "sender");
    }
    start(store);
  }

  void set(const std::string& name, const std::string& value) {
    EventLoop loop;
    redis::Client client(loop, *store.redis);
    const std::string key = store.prefix + ":1:" + name;
    client.command(key, {"SET", key, value}, 20s, [&loop](const redis::Reply&) { loop.stop(); });
    loop.run();
  }

  Charge in_tenant(const std::string& tenant, std::int64_t amount = 1) {
    Charge charge = on(day, amount, "tenant-user:" + tenant + "/1");
    charge.former_subject = "user:1";
    return charge;
  }

  const Limit day = daily(20);
  StorePolicy store;
};
INSTANTIATE_TEST_SUITE_P(, FirstRelease,
                         testing::Values(std::pair("Memory", "Memory"),
                                         std::pair("Memory", "Redis"), std::pair("Redis", "Redis"),
                                         std::pair("Cluster", "Cluster")),
                         name_of_stores);

TEST_P(FirstRelease, UseCarriesOverToTenantsUsersAndLaterUseDoesNot) {
  EXPECT_EQ(host->admit(3, {in_tenant("acme")}), 3);
  EXPECT_EQ(host->admit(20, {on(day, 1, "user:1")}), 5);
  restart(store);
  EXPECT_EQ(host->admit(20, {in_tenant("globex")}), 5);
  EXPECT_EQ(host->admit(20, {in_tenant("acme")}), 2);
  now += 24h;
  host->admit(10, {on(day, 1, "user:1")});
  EXPECT_EQ(host->admit(30, {in_tenant("acme")}), 20);
}

TEST_P(FirstRelease, AResetOfTheNewSubjectHolds) {
  host->charge({in_tenant("acme")});
  host->reset({in_tenant("acme")});
  host->reset({in_tenant("globex")});
  now += 2h;
  restart(store);
  EXPECT_EQ(host->admit(30, {in_tenant("acme")}), 20);
  EXPECT_EQ(host->admit(30, {in_tenant("globex")}), 20);
}

TEST_P(FirstRelease, FormerUseGoesThroughABackup) {
  const std::string bytes = host->counters().export_quotas();
  lose_data();
  for (const StorePolicy& target : {StorePolicy(), policy}) {
    Host fresh(target, clock());
    fresh.counters().import_quotas(bytes);
    EXPECT_EQ(fresh.admit(20, {on(day, 1, "user:1")}), 5);
    EXPECT_EQ(fresh.admit(20, {in_tenant("acme")}), 5);
  }
}

TEST_P(FirstRelease, ASettledTicketStaysSettled) {
  restart(store);
  const auto settle = [this](std::uint64_t serial) {
    return host
        ->settle({.ticket{0xa, serial}, .charged_at = kStart, .ticket_expires_at = kStart + 1h})
        .outcome;
  };
  EXPECT_EQ(settle(2), SettlementResult::Outcome::kAlreadySettled);
  EXPECT_EQ(settle(3), SettlementResult::Outcome::kApplied);
}

}  // namespace
}  // namespace headgate::test
