#pragma once

#include <span>

#include "config/context.hpp"

// The first match wins, so an entry can hide a later one. These warn of a rule or route that can
// never match, and of one with only shadow limits that takes traffic from an enforcing one.
// `places` has the value behind each entry.
namespace headgate::config {

void warn_of_hiding(std::span<const EdgeRule> rules, std::span<const Value> places,
                    const Context& context);
void warn_of_hiding(std::span<const Route> routes, std::span<const Value> places,
                    const Context& context);

}  // namespace headgate::config
