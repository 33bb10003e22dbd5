#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/file_source.hpp"
#include "config/policy.hpp"
#include "config/value.hpp"

namespace headgate::config {

// What the readers of the sections share, and the values that several of them read.
struct Context {
  std::filesystem::path folder;
  FileSource& files;
  Warnings& warnings;
  std::vector<std::string_view> tier_names;

  void warn(const Location& where, std::string_view message) const;

  [[nodiscard]] std::filesystem::path path(const Value& value, std::string_view written) const;
  // The bytes of the small file that the value names.
  [[nodiscard]] const std::string& file(const Value& value) const;
  // The one line of such a file.
  [[nodiscard]] std::string secret(const Value& value) const;
  [[nodiscard]] std::string tier(const Value& value, std::string_view name) const;
  // What "file:PATH" or {file: PATH, service: NAMES, region: NAMES} names in a list of addresses.
  [[nodiscard]] std::optional<ListFile> list_file(const Value& item) const;
  // Addresses, CIDRs, ranges and files of them.
  [[nodiscard]] AddressSet addresses(const std::vector<Value>& items) const;
};

// What follows a prefix such as "file:", in any letter case.
std::optional<std::string_view> after_prefix(std::string_view text, std::string_view prefix);

std::vector<PortRange> read_ports(const Value& list);

}  // namespace headgate::config
