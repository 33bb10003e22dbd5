#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <variant>

#include "base/input_error.hpp"
#include "geo/list_options.hpp"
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

// Throws InputError with no place if the text is a wide network with bits beyond its length, such
// as "203.0.5.0/2". Other text passes.
void refuse_mistyped_length(std::string_view text, ListUse use);

// `text` is the entry as written, for warnings that name it.
using SourceVisitor =
    std::function<void(const SourceEntry& entry, std::string_view text, std::size_t line)>;

// What tells a list that was cut short from the one before it.
struct ListSummary {
  std::size_t entries = 0;
  bool ends_within_line = false;
};

// A list, plain or gzipped: one entry a line with comments, Spamhaus DROP's JSON lines, nginx's
// rules, or a provider's range file. Throws InputError.
void read_source_list(const std::filesystem::path& path, const SourceVisitor& visit,
                      const ListOptions& options = {});

// The same for a file's bytes. `file_name` is for messages.
ListSummary parse_source_list(std::string_view bytes, const std::string& file_name,
                              const SourceVisitor& visit, const ListOptions& options = {});

}  // namespace headgate
