#include "geo/source_list.hpp"

#include <algorithm>
#include <array>
#include <boost/json/parse.hpp>
#include <boost/json/value.hpp>
#include <optional>
#include <vector>

#include "base/csv_rows.hpp"
#include "base/data_file.hpp"
#include "base/text.hpp"
#include "geo/fields.hpp"
#include "geo/nginx_rules.hpp"
#include "geo/parser_process.hpp"
#include "geo/provider_ranges.hpp"

namespace headgate {
namespace {

// Only these count as a header. Skipping any first line that does not parse would turn a typing
// mistake, or a server's "Not Found", into an empty list.
bool is_list_header(std::string_view text) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"address", "addresses", "asn", "cidr", "entry", "ip", "ip address", "ip_address", "ips",
       "network", "networks", "prefix", "range", "source", "subnet"});
  return std::ranges::find(kNames, lowercase(text)) != kNames.end();
}

// Without a comment, or the quotes and empty cells that a spreadsheet adds.
std::string_view entry_of_plain_line(std::string_view line) {
  if (line.starts_with("\"#")) line.remove_prefix(1);
  if (line.starts_with('#')) {
    const std::string_view first_cell = line.substr(0, line.find_first_of(",;\t\""));
    return is_spreadsheet_error(first_cell) ? first_cell : std::string_view();
  }
  if (line.starts_with("\";")) return {};
  line = line.substr(0, line.find_first_of("#;"));
  line = line.substr(0, line.find_last_not_of(", \t") + 1);
  if (line.size() >= 2 && line.starts_with('"') && line.ends_with('"')) {
    return trim(line.substr(1, line.size() - 2));
  }
  return line;
}

// Empty for the record that closes a list.
std::string entry_of_drop_record(std::string_view line) {
  boost::system::error_code error;
  const boost::json::value record = boost::json::parse(line, error);
  if (error) {
    throw InputError("the line is not a whole JSON record: " + error.message(),
                     "download the list again; it has one record a line");
  }
  const boost::json::object& members = record.get_object();
  if (const auto* cidr = members.if_contains("cidr"); cidr && cidr->is_string()) {
    if (!cidr->get_string().empty()) return std::string(cidr->get_string());
  }
  if (const auto* asn = members.if_contains("asn")) {
    if (asn->is_int64()) return "AS" + std::to_string(asn->get_int64());
    const auto number = asn->is_string() ? parse_asn(asn->get_string()) : std::nullopt;
    if (number) return "AS" + std::to_string(*number);
  }
  if (const auto* type = members.if_contains("type"); type && *type == "metadata") return {};
  throw InputError("the record names no network and no ASN",
                   R"(write {"cidr": "192.0.2.0/24"} or {"asn": 64500})");
}

// Spares nearly every row a second parse.
bool is_wide(const SourceEntry& entry) {
  const auto* range = std::get_if<Range>(&entry);
  return range != nullptr &&
         range->last.bits - range->first.bits >= Uint128{1} << (range->first.is_ipv4() ? 16 : 96);
}

SourceEntry checked_entry(std::string_view text, ListUse use) {
  const SourceEntry entry = parse_source_entry(text);
  if (is_wide(entry)) refuse_mistyped_length(text, use);
  return entry;
}

// Adds the place to what `read` throws.
template <typename Place, typename Read>
auto read_at(const Place& place, const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw InputError(place(), error.message(), error.hint());
  }
}

ListSummary visit_list_lines(TextLines lines, const std::string& file_name,
                             const SourceVisitor& visit, ListUse use) {
  ListSummary summary;
  NginxRules nginx(file_name, use);
  std::string text;
  while (lines.next()) {
    const std::string_view line = trim(lines.text());
    const auto read_line = [&]() -> std::optional<SourceEntry> {
      if (nginx.add_line(line, lines.number())) return std::nullopt;
      text = line.starts_with('{') ? entry_of_drop_record(line) : entry_of_plain_line(line);
      if (text.empty() || is_list_header(text)) return std::nullopt;
      return checked_entry(text, use);
    };
    const auto entry = read_at([&] { return lines.location(); }, read_line);
    if (!entry) continue;
    visit(*entry, text, lines.number());
    ++summary.entries;
  }
  nginx.visit([&](std::string_view network, std::size_t line) {
    visit(parse_source_entry(network), network, line);
    ++summary.entries;
  });
  return summary;
}

ListSummary parse_list_here(std::string_view bytes, const std::string& file_name,
                            const SourceVisitor& visit, const ListOptions& options) {
  const std::string unpacked = is_gzipped(bytes) ? gunzip(bytes, file_name) : "";
  if (is_gzipped(bytes)) bytes = unpacked;
  const TextLines lines(bytes, file_name);
  const auto whole_file = [&] { return Location{file_name}; };
  const std::string_view text = trim(without_byte_order_mark(bytes));
  if (const auto networks =
          read_at(whole_file, [&] { return read_provider_ranges(text, options); })) {
    for (const std::string& network : *networks)
      visit(read_at(whole_file, [&] { return checked_entry(network, options.use); }), network, 0);
    return {.entries = networks->size()};
  }
  if (!options.services.empty() || !options.regions.empty()) {
    throw InputError(whole_file(),
                     text.starts_with('{')
                         ? "this list names no services or regions"
                         : "this file is not JSON, so it names no services or regions",
                     "services and regions are in the JSON files of AWS, Google, Azure and GitHub; "
                     "did a download fail?");
  }
  ListSummary summary = visit_list_lines(lines, file_name, visit, options.use);
  summary.ends_within_line = !bytes.ends_with('\n') && !bytes.ends_with('\r');
  return summary;
}

// An entry as it leaves the parser's process: an ASN or a country if it has one, else its range.
struct ParsedEntry {
  Range range;
  std::uint64_t line = 0;
  std::uint32_t asn = 0;
  std::uint32_t text_bytes = 0;
  Country country{};
};

ListSummary parse_list_isolated(std::string_view bytes, const std::string& file_name,
                                const SourceVisitor& visit, const ListOptions& options) {
  const auto parser = [&](ParserStream& stream) {
    std::vector<ParsedEntry> entries;
    std::string texts;
    const auto add = [&](const SourceEntry& entry, std::string_view text, std::size_t line) {
      ParsedEntry& parsed = entries.emplace_back(
          ParsedEntry{.line = line, .text_bytes = static_cast<std::uint32_t>(text.size())});
      if (const auto* range = std::get_if<Range>(&entry)) parsed.range = *range;
      if (const auto* asn = std::get_if<Asn>(&entry)) parsed.asn = asn->number;
      if (const auto* country = std::get_if<Country>(&entry)) parsed.country = *country;
      texts += text;
    };
    stream.send(
        std::string(parse_list_here(bytes, file_name, add, options).ends_within_line ? "cut" : ""));
    stream.send(texts);
    stream.send(entries);
  };
  ListSummary summary;
  run_isolated(file_name, parser, [&](ParserStream& stream) {
    summary.ends_within_line = !stream.receive<std::string>().empty();
    const auto all_texts = stream.receive<std::string>();
    std::string_view texts = all_texts;
    for (const ParsedEntry& parsed : stream.receive<std::vector<ParsedEntry>>()) {
      stream.require(parsed.range.first <= parsed.range.last && parsed.text_bytes <= texts.size());
      const SourceEntry entry = parsed.asn != 0               ? SourceEntry(Asn{parsed.asn})
                                : parsed.country != Country{} ? SourceEntry(parsed.country)
                                                              : SourceEntry(parsed.range);
      visit(entry, texts.substr(0, parsed.text_bytes), parsed.line);
      texts.remove_prefix(parsed.text_bytes);
      ++summary.entries;
    }
  });
  return summary;
}

}  // namespace

void read_source_list(const std::filesystem::path& path, const SourceVisitor& visit,
                      const ListOptions& options) {
  parse_source_list(read_from_disk(path).bytes, path, visit, options);
}

ListSummary parse_source_list(std::string_view bytes, const std::string& file_name,
                              const SourceVisitor& visit, const ListOptions& options) {
  const auto parse = parsers_are_isolated() ? parse_list_isolated : parse_list_here;
  return parse(bytes, file_name, visit, options);
}

}  // namespace headgate
