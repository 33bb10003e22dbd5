#pragma once

#include <string>

#include "base/json.hpp"
#include "history/usage_report.hpp"

namespace headgate {

// Adds allowed, refused, cost, units and refused_by.
json::object with_amounts(json::object object, const UsageAmounts& amounts);

// `head` with the member "rows".
std::string export_as_json(const UsageExport& usage, ExportGrouping grouping,
                           const json::object& head);
std::string export_as_csv(const UsageExport& usage, ExportGrouping grouping);

}  // namespace headgate
