// The control routes for the state as a whole: backup, restore, and joining a fleet.

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <stdexcept>
#include <utility>

#include <boost/json/serialize.hpp>

#include "daemon/backup.hpp"
#include "daemon/control.hpp"
#include "daemon/control_members.hpp"

namespace headgate::control_routes {
namespace {

bool query_flag(const ControlCall& call, std::string_view name, bool by_default) {
  const json::value query = call.query;
  const auto text = Members(query, {name}).text(name);
  if (text && text != "true" && text != "false")
    throw ControlError::invalid(fmt::format("{} must be true or false", name));
  return text ? text == "true" : by_default;
}

std::string quotas_for_backup(Control& control) {
  try {
    // Such a host would replace a good backup with an empty one.
    if (const std::string why = control.registry.why_not_ready(); !why.empty())
      throw std::runtime_error(why);
    return control.counters.export_quotas();
  } catch (const std::runtime_error& error) {
    throw StoreUnavailable(fmt::format(
        "cannot make a whole backup: {}; --no-quotas saves the keys, tenants and bans that this "
        "host has",
        error.what()));
  }
}

Backup take_backup(std::string& body, const Policy& policy) {
  try {
    Backup backup = read_backup(std::exchange(body, {}));
    check_backup_tiers(backup, policy);
    return backup;
  } catch (const InputError& error) {
    throw ControlError::invalid(fmt::format("{}; {}", error.message(), error.hint()));
  }
}

}  // namespace

std::string back_up(Control& control, const ControlCall& call, std::string& /*body*/) {
  const std::string quotas = query_flag(call, "quotas", true) ? quotas_for_backup(control) : "";
  return make_backup(control.directory, quotas, system_now());
}

std::string restore(Control& control, const ControlCall& call, std::string& body) {
  const PolicyPtr policy = control.policy.get();
  Backup backup = take_backup(body, *policy);
  if (!query_flag(call, "force", false)) {
    if (const auto danger = why_backup_is_dangerous(backup, control.directory, *policy,
                                                    control.keeper.store_addresses()))
      throw ControlError(400, "needs_force", *danger);
  }
  const json::object counts =
      restore_backup(std::move(backup), control.directory, control.registry, control.counters);
  control.keeper.send_changes(control.directory);
  spdlog::info("restored {}", json::serialize(counts));
  return json::serialize(counts);
}

json::value join_fleet(Control& control, const ControlCall& call) {
  const bool merge = Members(call.body, {"merge"}).flag("merge");
  const bool joined = control.registry.join(merge ? OwnRecords::kMerge : OwnRecords::kDrop, [&] {
    if (!merge) control.counters.discard_quotas();
  });
  if (!joined)
    throw ControlError(409, "conflict", "there is no other fleet to join: this host is in its own");
  spdlog::info("joined the fleet merge={}", merge);
  return json::object{{"keys", control.directory.sizes().keys}};
}

}  // namespace headgate::control_routes
