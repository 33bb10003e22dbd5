#pragma once

#include <functional>
#include <optional>
#include <shared_mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "api/api.hpp"
#include "api/http.hpp"
#include "daemon/keeper_link.hpp"
#include "daemon/snapshot.hpp"
#include "limits/anomaly_detector.hpp"
#include "store/registry/managed_registry.hpp"

namespace headgate {

// What the routes of the control socket work on.
struct Control {
  const Paths& paths;
  const ActivePolicy& policy;
  const DecisionStats& stats;
  const AnomalyDetector& anomalies;
  Directory& directory;
  ManagedRegistry& registry;
  Counters& counters;
  KeeperLink& keeper;
  ApiWorker worker;
  std::function<Snapshot()> snapshot;
  std::function<Warnings()> reload;
  EventLoop& loop;           // the socket's, which never waits for the two below
  EventLoop& accounts_loop;  // changes of single keys and tenants, which may wait for an import
  EventLoop& bulk_loop;      // imports, backups and the like
  // Shared by work on those two. A reload that removes a tier excludes it, lest a key get that
  // tier.
  std::shared_mutex tiers_mutex;
};

// Answers one request, once the change is stored and in force.
void serve_control(Control& control, HttpExchange& exchange);

struct ControlCall {
  std::string target;  // the decoded rest of the path: an id, a subject or a CIDR
  json::object query;
  json::value body;
};

// Becomes a problem+json answer.
class ControlError : public std::runtime_error {
 public:
  ControlError(int http_status, std::string error_code, const std::string& detail)
      : std::runtime_error(detail), status(http_status), code(std::move(error_code)) {}

  static ControlError invalid(const std::string& detail) {
    return {400, "invalid_request", detail};
  }
  static ControlError not_found(const std::string& detail) { return {404, "not_found", detail}; }

  int status;
  std::string code;
  std::optional<std::size_t> index;  // the element at fault, in a request that lists many
};

namespace control_routes {

json::value list_keys(Control& control, const ControlCall& call);
json::value add_key(Control& control, const ControlCall& call);
std::string import_keys(Control& control, const ControlCall& call, std::string& body);
json::value show_key(Control& control, const ControlCall& call);
json::value change_key(Control& control, const ControlCall& call);
json::value remove_key(Control& control, const ControlCall& call);
json::value list_tenants(Control& control, const ControlCall& call);
json::value set_tenant(Control& control, const ControlCall& call);
json::value remove_tenant(Control& control, const ControlCall& call);

std::string back_up(Control& control, const ControlCall& call, std::string& body);
std::string restore(Control& control, const ControlCall& call, std::string& body);
json::value join_fleet(Control& control, const ControlCall& call);

json::value list_bans(Control& control, const ControlCall& call);
json::value add_bans(Control& control, const ControlCall& call);
json::value remove_ban(Control& control, const ControlCall& call);

json::value show_usage(Control& control, const ControlCall& call);
json::value reset_usage(Control& control, const ControlCall& call);
json::value list_anomalies(Control& control, const ControlCall& call);

}  // namespace control_routes
}  // namespace headgate
