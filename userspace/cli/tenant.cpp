#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/control_client.hpp"
#include "cli/limit_flags.hpp"
#include "cli/table.hpp"

namespace headgate::cli {
namespace {

std::string tenant_route(const Invocation& invocation) {
  return "/v1/tenants/" + url_escaped(invocation.operands.front());
}

void print_tenants(const json::value& tenants) {
  print_table(tenants,
              {{"ID", "id"},
               {"TIER", "tier"},
               {"STATUS", "status"},
               {"CYCLE START", "cycle_start"},
               {"TIME ZONE", "timezone"},
               {"LIMITS", "limits", shown_limits}},
              "No tenants.");
}

void report_tenant(const Invocation& invocation, const json::value& tenant) {
  invocation.report(tenant, [&] { print_tenants(json::array(1, tenant)); });
}

}  // namespace

void tenant_set(const Invocation& invocation) {
  json::object request = with_limit_flags(invocation.as_members({"tier", "timezone"}), invocation);
  if (const auto date = invocation.value("cycle-start")) request["cycle_start"] = *date;
  report_tenant(invocation, ask_daemon(invocation, "PUT", tenant_route(invocation), request));
}

void tenant_suspend(const Invocation& invocation) {
  report_tenant(invocation, ask_daemon(invocation, "POST", tenant_route(invocation) + "/suspend"));
}

void tenant_resume(const Invocation& invocation) {
  report_tenant(invocation, ask_daemon(invocation, "POST", tenant_route(invocation) + "/resume"));
}

void tenant_remove(const Invocation& invocation) {
  const json::value result = ask_daemon(invocation, "DELETE", tenant_route(invocation));
  invocation.report(result,
                    [&] { fmt::print("Removed the tenant {}.\n", shown(result.at("removed"))); });
}

void tenant_list(const Invocation& invocation) {
  const json::value result = ask_daemon(invocation, "GET", "/v1/tenants");
  invocation.report(result, [&] { print_tenants(result.at("tenants")); });
}

}  // namespace headgate::cli
