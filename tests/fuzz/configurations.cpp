#include "config/load_policy.hpp"
#include "config/rewrite.hpp"
#include "fuzz/targets.hpp"

namespace headgate::fuzz {
namespace {

// From these bytes alone: no file that they name is opened.
std::optional<LoadedPolicy> policy_of(std::string_view yaml) {
  const std::string path = "/headgate.yaml";
  return unless_refused([&] { return load_policy({path}, {{path, std::string(yaml)}}); });
}

bool check_configuration(std::string_view yaml) {
  const auto loaded = policy_of(yaml);
  if (!loaded) return false;
  if (yaml.find("tiers") == std::string_view::npos) return true;
  const auto again = policy_of(with_client_limits(yaml, {}));
  require(again && again->policy->tiers.size() == loaded->policy->tiers.size() &&
              again->policy->routes.size() == loaded->policy->routes.size(),
          "a configuration can be written out and read again");
  return true;
}

}  // namespace

Target configurations() {
  return {"configurations",
          check_configuration,
          {"tiers:\n  free: &plan [60/min, 1,000/day]\n  pro: *plan  # the same\n",
           "tiers: {pro: {limits: [{rate: 9/s, burst: 20}], slow_down: {above: 80%, max: 2s}}}\n",
           "routes:\n- name: users\n  path: /users/:id/*\n  limits: [{per: ip, concurrent: 2}]\n",
           "store:\n  url: rediss+sentinel://me:p%40ss@a:26379,[::1]/main/2\n",
           "api: {listen: [127.0.0.1:80, \"unix:/a\"], refund: [5xx, 400-403]}\n",
           "edge:\n  deny: [10.0.0.0/8, AS1]\n  rules: [{name: a, ports: [8-9], limits: [5/s]}]\n"},
          {"\n", "\n  ", ": ", "- ", "<<: *plan\n", "&a ", "*a", "'", "\"", "# ", "@", "%", "{",
           "[", "password: ", "token_file: ", "/<id>", "/{id}"}};
}

}  // namespace headgate::fuzz
