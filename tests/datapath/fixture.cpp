#include "datapath/fixture.hpp"

#include <cstdlib>

#include "config/load_policy.hpp"
#include "edge/capabilities.hpp"

namespace headgate::test {

Planning::Planning() {
  folder.write("networks.csv",
               "network,country_code,asn,as_name\n"
               "198.51.100.0/25,DE,AS64500,Half\n"
               "198.51.100.128/25,DE,AS64501,Other half\n"
               "203.0.113.0/24,AQ,AS64500,Half\n"
               "2001:db8:a::/48,DE,AS64500,Half\n"
               "2001:db8:b::/48,FR,AS64502,Six\n");
}

std::unique_ptr<EdgePlan> Planning::plan(const std::string& yaml) {
  // Without a file of their own, policies would load the system's whole database.
  std::string text = yaml;
  if (text.find("networks:") == std::string::npos)
    text.insert(text.find('{', text.find("edge:")) + 1, "networks: [networks.csv], ");
  warnings.clear();
  return std::make_unique<EdgePlan>(parse_policy(text, folder.path()).policy, warnings);
}

void skip_unless(void (*require)()) {
  const std::string lack = failure_of(require);
  if (lack.empty()) return;
  const char* ci = std::getenv("CI");
  ASSERT_FALSE(ci != nullptr && ci == std::string_view("true")) << lack;
  GTEST_SKIP() << lack;
}

void Offline::SetUp() { skip_unless(require_privileges_to_load); }

void Offline::load(const std::string& yaml, Framing framing) {
  if (offline) {
    offline->apply(*plan(yaml));
  } else {
    offline.emplace(*plan(yaml), framing);
  }
}

std::string Offline::send_frame(const Frame& frame) { return describe(offline->run(frame)); }

int Offline::passed(const Packet& packet, int copies) {
  const Frame frame = build(packet);
  int count = 0;
  for (int i = 0; i < copies; ++i) count += !offline->run(frame).dropped;
  return count;
}

std::string describe(const FrameOutcome& outcome) {
  return (outcome.dropped ? "drop " : "pass ") + std::string(outcome.reason) +
         (outcome.rule != nullptr ? " by " + outcome.rule->name : "");
}

EdgeCount count_in(const EdgeStats& stats, std::string_view rule, std::string_view reason) {
  for (const EdgeCount& count : stats.counts)
    if (count.rule == rule && count.reason == reason) return count;
  ADD_FAILURE() << "no count for " << rule << " and " << reason;
  return {};
}

PrefixState banned(std::string_view target, std::optional<Micros> until, BanScope scope) {
  Ban ban{.target = parse_prefix(target).value(), .scope = scope};
  if (until) ban.expires_at = Instant(*until);
  return {.prefix = ban.target, .bans = {ban}};
}

PrefixState promoted(std::string_view client, const std::string& tier, Micros until) {
  const Prefix prefix = parse_prefix(client).value();
  return {.prefix = prefix, .promotions = {{prefix, tier, "key:k", Instant(until)}}};
}

std::string failure_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const std::exception& failure) {
    return failure.what();
  }
  return {};
}

}  // namespace headgate::test
