#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <variant>

#include "base/input_error.hpp"
#include "geo/network_table.hpp"
#include "net/address.hpp"

namespace headgate {

struct Asn {
  std::uint32_t number = 0;
};

// One entry of an allow, deny or from list.
using SourceEntry = std::variant<Range, Asn, Country>;

// An address, a CIDR, "FIRST-LAST", "AS64500" or "country:AQ". Throws InputError with no place.
SourceEntry parse_source_entry(std::string_view text);

// `text` is the entry as written, for warnings that name it.
using SourceVisitor =
    std::function<void(const SourceEntry& entry, std::string_view text, std::size_t line)>;

// What tells a list that was cut short from the one before it.
struct ListSummary {
  std::size_t entries = 0;
  bool ends_within_line = false;
};

// A block list, plain or gzipped: one entry a line with comments, or Spamhaus DROP's JSON lines.
// Throws InputError.
void read_source_list(const std::filesystem::path& path, const SourceVisitor& visit);

// The same for a file's bytes. `file_name` is for messages.
ListSummary parse_source_list(std::string_view bytes, const std::string& file_name,
                              const SourceVisitor& visit);

}  // namespace headgate
