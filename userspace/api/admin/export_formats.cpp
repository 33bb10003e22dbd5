#include "api/admin/export_formats.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include <boost/json/serialize.hpp>

#include "base/text.hpp"

namespace headgate {
namespace {

constexpr auto kFixedColumns = std::to_array<std::string_view>(
    {"day", "subject", "tenant", "tier", "allowed", "refused", "cost"});

std::string date_of(Hour day) { return format_instant(day).substr(0, std::size("2026-01-31") - 1); }

// An id from a header may be any bytes, and one must not spoil the file.
std::string legible(std::string_view text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~'; };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  return printable(text);
}

json::object amounts_by_name(const NamedAmounts& amounts) {
  json::object object;
  for (const auto& [name, amount] : amounts) object[legible(name)] = amount;
  return object;
}

// Whether a spreadsheet would take it for a formula, a number, a date or a truth value.
bool is_lost_in_spreadsheet(std::string_view text) {
  text = trim(text);
  if (text.empty()) return false;
  if (std::string_view("=+-@'#").find(text.front()) != std::string_view::npos) return true;
  std::string letters;
  bool has_digit = false;
  for (const char c : lowercase(text)) {
    has_digit |= c >= '0' && c <= '9';
    if (c >= 'a' && c <= 'z') letters += c;
  }
  if (!has_digit) return letters == "true" || letters == "false";
  constexpr std::string_view kMonths =
      " january february march april may june july august september october november december ";
  return letters.empty() || letters == "e" || letters == "t" || letters == "am" ||
         letters == "pm" ||
         (letters.size() >= 3 && kMonths.find(" " + letters) != std::string_view::npos);
}

// Quoted as RFC 4180 has it; also for the semicolon, at which some spreadsheets split.
void append_cell(std::string& out, std::string_view raw) {
  const std::string text = legible(raw);
  const bool needs_quotes = text.find_first_of("\",;") != std::string::npos;
  if (needs_quotes) out += '"';
  if (is_lost_in_spreadsheet(text)) out += '\'';
  for (const char c : text) out.append(c == '"' ? 2 : 1, c);
  if (needs_quotes) out += '"';
}

}  // namespace

json::object with_amounts(json::object object, const UsageAmounts& amounts) {
  object["allowed"] = amounts.allowed;
  object["refused"] = amounts.refused;
  object["cost"] = amounts.cost;
  object["units"] = amounts_by_name(amounts.units);
  object["refused_by"] = amounts_by_name(amounts.refused_by);
  return object;
}

// Row by row, since all of them would take many times the room as one JSON value.
std::string export_as_json(const UsageExport& usage, ExportGrouping grouping,
                           const json::object& head) {
  std::string out = json::serialize(head);
  out.pop_back();
  out += R"(,"rows":[)";
  usage.visit([&](const UsageExport::Row& row) {
    json::object object;
    if (grouping.by_day) object["day"] = date_of(row.day);
    object["subject"] = legible(row.subject);
    object["tenant"] = text_or_null(legible(row.tenant));
    object["tier"] = row.tier;
    if (out.back() != '[') out += ',';
    out += json::serialize(with_amounts(std::move(object), row.amounts));
  });
  return std::move(out) + "]}";
}

std::string export_as_csv(const UsageExport& usage, ExportGrouping grouping) {
  std::string out = fmt::format(
      "{}", fmt::join(kFixedColumns.begin() + (grouping.by_day ? 0 : 1), kFixedColumns.end(), ","));
  for (const std::string& unit : usage.units()) {
    out += ',';
    append_cell(out, std::ranges::count(kFixedColumns, unit) != 0 ? "units." + unit : unit);
  }
  out += '\n';
  usage.visit([&](const UsageExport::Row& row) {
    if (grouping.by_day) out.append(date_of(row.day)).append(",");
    for (const std::string_view text : {row.subject, row.tenant, row.tier}) {
      append_cell(out, text);
      out += ',';
    }
    const UsageAmounts& amounts = row.amounts;
    fmt::format_to(std::back_inserter(out), "{},{},{}", amounts.allowed, amounts.refused,
                   amounts.cost);
    // Both are in order of name.
    auto own = amounts.units.begin();
    for (const std::string& unit : usage.units()) {
      const bool has_it = own != amounts.units.end() && own->first == unit;
      fmt::format_to(std::back_inserter(out), ",{}", has_it ? (own++)->second : 0);
    }
    out += '\n';
  });
  return out;
}

}  // namespace headgate
