#include "base/csv_rows.hpp"

#include <csv.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/text.hpp"

namespace headgate {
namespace {

constexpr std::size_t kMaxFields = 4096;

// Each of the first lines votes with its first separator outside quotes. So neither a title nor a
// comma in a later field of a tab-separated file decides.
char detect_separator(TextLines lines) {
  constexpr std::string_view kSeparators = ",;\t";
  constexpr int kVoters = 50;
  std::array<std::size_t, kSeparators.size()> votes{};
  for (int voters = 0; voters < kVoters && lines.next();) {
    std::string_view line = lines.text();
    if (line.starts_with('#')) continue;
    if (line.starts_with('"')) line.remove_prefix(std::min(line.size(), line.find('"', 1)));
    const std::size_t position = line.find_first_of(kSeparators);
    if (position == std::string_view::npos) continue;
    // Titles come first, so later lines weigh more.
    votes[kSeparators.find(line[position])] += ++voters;
  }
  return kSeparators[std::ranges::max_element(votes) - votes.begin()];
}

// Exports write ="00123" without the quoting that CSV asks for around a field that holds quotes.
std::string with_formulas_quoted(std::string_view line, char separator) {
  std::string text;
  bool in_quotes = false;
  for (std::size_t at = 0; at < line.size(); ++at) {
    const bool starts_formula =
        !in_quotes && (at == 0 || line[at - 1] == separator) && line.substr(at, 2) == "=\"";
    const std::size_t end = starts_formula ? line.find('"', at + 2) : std::string_view::npos;
    if (end != std::string_view::npos) {
      text.append(R"("="")").append(line.substr(at + 2, end - at - 2)).append(R"(""")");
      at = end;
      continue;
    }
    if (line[at] == '"') in_quotes = !in_quotes;
    text += line[at];
  }
  return text;
}

}  // namespace

CsvRows::CsvRows(std::string_view bytes, const std::string& file_name)
    : lines_(bytes, file_name), row_start_(lines_), separator_(detect_separator(lines_)) {}

bool CsvRows::next() {
  while (lines_.next()) {
    row_start_ = lines_;
    split_plain();
    const bool is_quoted =
        !lines_.text().starts_with('#') &&
        std::ranges::any_of(fields_, [](std::string_view text) { return text.starts_with('"'); });
    // Tab-separated files from vendors use quotes as ordinary characters.
    if (is_quoted && !split_quoted() && separator_ != '\t') {
      throw InputError({.file = location().file, .line = line()},
                       "a quoted field is not closed, or has text after its closing quote",
                       "close the quote, and double any quote inside the field");
    }
    if (!std::ranges::all_of(fields_, &std::string_view::empty)) return true;
  }
  return false;
}

void CsvRows::split_plain() {
  fields_.clear();
  for (std::string_view rest = lines_.text();;) {
    if (fields_.size() == kMaxFields) {
      throw InputError({.file = location().file, .line = line()},
                       "the row has more than 4096 fields", "write one record a line");
    }
    const std::size_t end = rest.find(separator_);
    fields_.push_back(trim(rest.substr(0, end)));
    if (end == std::string_view::npos) return;
    rest.remove_prefix(end + 1);
  }
}

// Takes further lines while a quote is open, except between tabs.
bool CsvRows::split_quoted() {
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> cleanup(&parser, csv_free);
  csv_set_delim(&parser, static_cast<unsigned char>(separator_));
  csv_set_space_func(&parser, [](unsigned char c) -> int { return c == ' '; });

  struct Row {
    std::vector<std::string>& fields;
    bool is_complete = false;
  } row{unquoted_};
  const auto on_field = [](void* text, std::size_t size, void* context) {
    auto& fields = static_cast<Row*>(context)->fields;
    if (fields.size() < kMaxFields)
      fields.emplace_back(std::string_view(static_cast<char*>(text), size));
  };
  const auto on_row = [](int, void* context) { static_cast<Row*>(context)->is_complete = true; };
  const auto feed = [&](std::string_view text) {
    return csv_parse(&parser, text.data(), text.size(), on_field, on_row, &row) == text.size();
  };

  unquoted_.clear();
  std::string requoted;
  std::string_view text = lines_.text();
  if (text.find("=\"") != std::string_view::npos)
    text = requoted = with_formulas_quoted(text, separator_);
  for (; feed(text) && feed("\n"); text = lines_.text()) {
    if (row.is_complete) {
      fields_.clear();
      for (const std::string& field : unquoted_) fields_.push_back(trim(field));
      return true;
    }
    if (separator_ == '\t' || !lines_.next()) break;
  }
  return false;
}

bool is_spreadsheet_error(std::string_view field) {
  constexpr auto kErrors =
      std::to_array<std::string_view>({"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!",
                                       "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"});
  return std::ranges::find(kErrors, field) != kErrors.end();
}

}  // namespace headgate
