#pragma once

#include <functional>
#include <optional>
#include <string>

#include "abuse/anomaly_detector.hpp"
#include "accounts/key_use.hpp"
#include "accounts/managed_account_store.hpp"
#include "api/admin/control_backend.hpp"
#include "api/api.hpp"
#include "transport/http/http.hpp"

namespace headgate {

class History;

// What the control routes work on.
struct Control {
  ControlBackend& backend;
  const ActivePolicy& policy;
  const AnomalyDetector& anomalies;
  AccountCache& account_cache;
  ManagedAccountStore& account_store;
  History& history;
  KeyUse& key_use;
  ApiWorker worker;
};

// Throws HttpError unless a route takes the request, so that no body is read in vain.
void check_control_head(const HttpRequest& head);

struct Operator {
  std::string name;                // as the log shows it
  std::optional<Address> address;  // of one who calls over the network
};

// Answers one request, once the change is stored and in force. No route runs on `loop`, which is
// the exchange's. `authorize` throws HttpError to refuse it.
void serve_control(Control& control, EventLoop& loop, HttpExchange& exchange,
                   const std::function<Operator()>& authorize);

struct ControlCall {
  std::string target;  // the decoded rest of the path: an id, a subject or a CIDR
  json::object query;
  json::value body;
  Operator by;
  mutable bool is_logged = false;

  // With who made it. A route that changes something and says nothing gets a line all the same.
  void log_change(std::string_view change) const;
};

namespace control_routes {

json::value list_keys(Control& control, const ControlCall& call);
json::value add_key(Control& control, const ControlCall& call);
std::string import_keys(Control& control, const ControlCall& call, std::string& body);
json::value show_key(Control& control, const ControlCall& call);
json::value change_key(Control& control, const ControlCall& call);
// ID/rotate, ID/suspend and ID/resume.
json::value act_on_key(Control& control, const ControlCall& call);
json::value remove_key(Control& control, const ControlCall& call);
json::value list_tenants(Control& control, const ControlCall& call);
json::value show_tenant(Control& control, const ControlCall& call);
json::value set_tenant(Control& control, const ControlCall& call);
// ID/suspend and ID/resume.
json::value act_on_tenant(Control& control, const ControlCall& call);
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

json::value show_history(Control& control, const ControlCall& call);
std::string export_json(Control& control, const ControlCall& call, std::string& body);
std::string export_csv(Control& control, const ControlCall& call, std::string& body);

}  // namespace control_routes
}  // namespace headgate
