#include <fmt/format.h>

#include "config/sections.hpp"

namespace headgate::config {
namespace {

using namespace std::chrono_literals;

SlowDown read_slow_down(const Value& value) {
  const Mapping keys(value, "slow_down", {"above", "max"});
  const std::string hint = "write {above: 80%, max: 2s}";
  const Value above = keys.require("above", hint);
  const double share = above.decimal("%") / (above.text().ends_with('%') ? 100 : 1);
  if (share < 0 || share >= 1) {
    above.fail(fmt::format("above must be from 0% to under 100%, not {}", above.quoted()),
               "write the share of a limit that is used, such as 80%");
  }
  return {.above_share = share, .max = keys.require("max", hint).duration(1ms, 1min)};
}

}  // namespace

Tier read_tier(const std::string& name, const Value& value, LimitReader& limits) {
  Tier tier{.name = name};
  Value list = value;
  if (value.is_mapping() || value.is_null()) {
    const Mapping keys(value, fmt::format("tier \"{}\"", name), {"limits", "slow_down"});
    list = keys.require("limits", R"(add "limits: [60/min]", or "limits: unlimited")");
    if (list.is_word("unlimited")) keys.forbid({"slow_down"}, "does not apply without limits");
    if (const auto slow_down = keys.find("slow_down")) tier.slow_down = read_slow_down(*slow_down);
  }
  tier.unlimited = list.is_word("unlimited");
  tier.limits = limits.read(list, {Scope::Kind::kTier, name});
  return tier;
}

}  // namespace headgate::config
