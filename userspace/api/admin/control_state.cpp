// The control routes for the state as a whole: backup, restore, and joining a fleet.

#include <fmt/format.h>

#include <utility>

#include <boost/json/serialize.hpp>

#include "api/admin/control.hpp"
#include "api/admin/json_fields.hpp"

namespace headgate::control_routes {
namespace {

bool query_flag(const ControlCall& call, std::string_view name, bool by_default) {
  const json::value query = call.query;
  return JsonFields(query, {name}).query_flag(name, by_default);
}

}  // namespace

std::string back_up(Control& control, const ControlCall& call, std::string& /*body*/) {
  return control.backend.back_up(query_flag(call, "quotas", true));
}

std::string restore(Control& control, const ControlCall& call, std::string& body) {
  try {
    std::string counts =
        json::serialize(control.backend.restore(std::move(body), query_flag(call, "force", false)));
    control.backend.sync_bans_to_edge();
    call.log_change(fmt::format("restored {}", counts));
    return counts;
  } catch (const InputError& error) {
    throw HttpError::invalid(fmt::format("{}; {}", error.message(), error.hint()));
  }
}

json::value join_fleet(Control& control, const ControlCall& call) {
  const JsonFields fields(call.body, {"merge", "backed_up"});
  // The daemon has given up the right to make files, so it cannot leave a backup itself.
  if (!fields.flag("backed_up"))
    throw HttpError::invalid(
        "joining may drop this host's keys: save GET /v1/backup?quotas=false first, "
        R"(then send "backed_up": true)");
  const auto dropped = control.backend.join_fleet(fields.flag("merge"));
  if (!dropped)
    throw HttpError(409, "conflict", "there is no other fleet to join: this host is in its own");
  call.log_change(fmt::format("joined the fleet merge={}", fields.flag("merge")));
  return {{"keys", control.account_cache.sizes().keys},
          {"warnings", json::array(dropped->begin(), dropped->end())}};
}

}  // namespace headgate::control_routes
