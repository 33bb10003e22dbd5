#pragma once

#include <string_view>

#include "base/json.hpp"
#include "replay/report.hpp"

namespace headgate::cli {

json::object replay_as_json(const replay::Report& report);
// `yaml` is the configuration that was replayed. Throws if there is nothing to suggest.
json::object suggestion_as_json(const replay::Report& report, double share, std::string_view yaml);

// Both take what replay_as_json() gives. The second writes to standard error.
void print_replay(const json::object& result);
void print_unreadable(const json::object& result);

}  // namespace headgate::cli
