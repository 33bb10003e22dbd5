#pragma once

#include <gmock/gmock.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "geo/network_table.hpp"
#include "support/inputs.hpp"

namespace headgate::test {

// Writes files of these names and contents, and loads them in this order.
NetworkTable load_files(const std::vector<std::pair<std::string, std::string>>& files);
NetworkTable load_bytes(const std::string& bytes);

// "AS64500 AQ", with "-" for what is unknown.
std::string origin_at(const NetworkTable& table, std::string_view address_text);
// Every segment, one a line.
std::string describe(const NetworkTable& table);

// Loads many damaged copies. Each must be refused or give a well-formed table.
void expect_damage_is_survived(const std::string& bytes);

}  // namespace headgate::test
