#include "cli/key_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "api/admin/account_fields.hpp"
#include "base/csv_rows.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "base/time.hpp"
#include "cli/key_file_cells.hpp"

namespace headgate::cli {
namespace {

struct KeyColumns {
  using Index = std::optional<std::size_t>;

  std::size_t width = 0;
  Index secret;
  Index sha256;
  Index id;
  Index tier;
  Index tenant;
  std::vector<StatusColumn> others;
};

bool is_secret_heading(std::string_view name) {
  constexpr auto kQualifiers = std::to_array<std::string_view>(
      {"", "api", "apikey", "xapi", "secret", "access", "auth", "bearer", "client", "private",
       "raw", "full", "plain", "new", "key", "plaintext"});
  if (name.ends_with("value")) name.remove_suffix(std::string_view("value").size());
  return std::ranges::any_of(std::array{"key", "secret", "token"}, [&](std::string_view noun) {
    return name.ends_with(noun) &&
           std::ranges::count(kQualifiers, name.substr(0, name.size() - noun.size())) != 0;
  });
}

// "sha256", "key_sha256", "sha256_hash" and the like.
bool is_sha256_heading(std::string name) {
  constexpr std::string_view kWord = "sha256";
  const std::size_t at = name.find(kWord);
  if (at == std::string::npos) return false;
  name.erase(at, kWord.size());
  if (name.ends_with("hash")) name.resize(name.size() - std::string_view("hash").size());
  return name.empty() || is_secret_heading(name);
}

// Empty for a column of the user's own, such as a note.
std::string_view member_under(std::string_view heading) {
  constexpr std::size_t kMaxHeadingBytes = 24;
  static const std::map<std::string, std::string_view> kMembers{
      {"tier", "tier"},     {"id", "id"},           {"keyid", "id"},  {"apikeyid", "id"},
      {"tenant", "tenant"}, {"tenantid", "tenant"}, {"value", "key"}, {"password", "key"}};
  if (heading.size() > kMaxHeadingBytes) return {};
  const std::string name = name_of_heading(heading);
  if (is_secret_heading(name)) return "key";
  if (is_sha256_heading(name)) return "sha256";
  const auto found = kMembers.find(name);
  return found == kMembers.end() ? std::string_view() : found->second;
}

// Absent if the row is no header. One without a tier must have no column that is unknown, since
// that could be the tier under another name. Throws InputError with no place.
std::optional<KeyColumns> columns_of_header(const CsvRows& row) {
  const auto headings = row.fields();
  const auto names_key = [](std::string_view member) {
    return member == "key" || member == "sha256";
  };
  if (std::ranges::none_of(headings, names_key, member_under)) return std::nullopt;
  KeyColumns columns{.width = headings.size()};
  std::map<std::string_view, std::size_t> members;
  std::string repeated;
  bool has_unknown = false;
  for (std::size_t index = 0; index < headings.size(); ++index) {
    const std::string_view member = member_under(headings[index]);
    if (member.empty()) {
      const StatusColumn& other = columns.others.emplace_back(index, text_of_cell(headings[index]));
      has_unknown = has_unknown || (!other.is_about_key() && !headings[index].empty());
    } else if (const auto [first, is_new] = members.emplace(member, index); !is_new) {
      repeated = fmt::format("two columns could hold the {}: {} and {}", member,
                             quote(headings[first->second]), quote(headings[index]));
    }
  }
  if (!members.contains("tier") && has_unknown) return std::nullopt;
  if (!repeated.empty()) {
    throw InputError(repeated,
                     "remove or rename one of them: key is what clients send, and id its name");
  }
  const auto index_of = [&](std::string_view member) {
    return members.contains(member) ? KeyColumns::Index(members.at(member)) : std::nullopt;
  };
  columns.secret = index_of("key");
  columns.sha256 = index_of("sha256");
  columns.id = index_of("id");
  columns.tier = index_of("tier");
  columns.tenant = index_of("tenant");
  return columns;
}

// "API key" alone is the header of a list of secrets, unless it is the title above a real one.
bool is_title(const KeyColumns& header, CsvRows rows) {
  constexpr int kMaxTitleRows = 20;
  if (header.tier || header.id || header.tenant) return false;
  for (int count = 0; count < kMaxTitleRows && rows.next(); ++count) {
    if (std::ranges::count(rows.fields(), "tier", member_under) != 0) return true;
  }
  return false;
}

// Sorting a whole sheet, or joining files, leaves keys above the header. A title has spaces, or is
// a file's name or a time.
bool looks_like_key_row(const CsvRows& row) {
  const auto is_prose = [](std::string_view cell) {
    return cell.find_first_of(" :#") != std::string_view::npos || cell.ends_with(".csv");
  };
  return !is_prose(row.field(0)) && std::ranges::any_of(row.fields(), [&](std::string_view cell) {
    return may_be_secret(cell) && !is_prose(cell);
  });
}

// A spreadsheet keeps 15 digits of a number and turns the rest into zeros. One key may end so by
// chance, so all of a file's are judged together.
class LostDigitCheck {
 public:
  void add(std::string_view cell, std::size_t line) {
    if (cell.size() <= kKeptDigits || cell.starts_with('0') ||
        cell.find_first_not_of("0123456789") != std::string_view::npos)
      return;
    if (first_line_ == 0) first_line_ = line;
    further_digits_ += cell.size() - kKeptDigits;
    all_zeros_ = all_zeros_ && cell.find_last_not_of('0') < kKeptDigits;
  }

  void finish(const std::string& path) const {
    constexpr std::size_t kBeyondChance = 4;
    if (!all_zeros_ || further_digits_ < kBeyondChance) return;
    throw InputError({path, first_line_}, "a spreadsheet has rounded this key to 15 digits",
                     "format the column as text and enter the keys again");
  }

 private:
  static constexpr std::size_t kKeptDigits = 15;

  std::size_t first_line_ = 0;
  std::size_t further_digits_ = 0;
  bool all_zeros_ = true;
};

KeyStatus status_of_row(const CsvRows& row, const KeyColumns& columns, Instant now) {
  KeyStatus status;
  std::optional<InputError> doubt;
  for (const StatusColumn& column : columns.others) {
    try {
      status.add(column.read(text_of_cell(row.field(column.index())), now));
    } catch (const InputError& error) {
      if (!doubt) doubt = error;
    }
  }
  if (doubt && !status.revoked) throw InputError(*doubt);
  return status;
}

void check_row_width(const CsvRows& row, const KeyColumns& columns) {
  const auto fields = row.fields();
  if (fields.size() > columns.width &&
      !std::ranges::all_of(fields.subspan(columns.width), &std::string_view::empty)) {
    throw InputError("this row has more fields than the header",
                     "quote a field that holds the separator");
  }
  if (columns.tier && fields.size() <= *columns.tier)
    throw InputError("this row ends before its tier", "give every row a key and a tier");
}

std::string_view cell_at(const CsvRows& row, KeyColumns::Index index) {
  return index ? row.field(*index) : std::string_view();
}

KeyRow key_of_row(const CsvRows& row, const KeyColumns& columns, Instant now) {
  const auto text_at = [&](KeyColumns::Index index, std::string_view member) {
    if (!index) return std::optional<std::string_view>();
    check_cell(row.field(*index), member);
    return std::optional(text_of_cell(row.field(*index)));
  };
  KeyRow key{.line = row.line(),
             .secret = text_of_cell(cell_at(row, columns.secret)),
             .id = text_at(columns.id, "id"),
             .tier = text_at(columns.tier, "tier"),
             .tenant = text_at(columns.tenant, "tenant"),
             .status = status_of_row(row, columns, now)};
  // Otherwise all keys with no tenant would share the limits of one named NULL.
  if (key.tenant && is_missing_value(*key.tenant)) key.tenant = "";
  if (key.id && is_missing_value(*key.id)) key.id = "";
  if (const std::string_view digits = text_of_cell(cell_at(row, columns.sha256));
      !is_missing_value(digits))
    key.sha256 = parse_secret_hash(digits);
  if (!is_missing_value(key.secret) || (!key.sha256 && key.status.works_at(now))) {
    check_secret_cell(cell_at(row, columns.secret));
    return key;
  }
  key.secret = {};
  // Other systems erase the secret of a dead key, and there is then nothing to keep.
  key.status.revoked |= !key.sha256;
  return key;
}

}  // namespace

void read_key_file(const std::string& path, const std::function<void(const KeyRow&)>& visit) {
  const std::string bytes = read_data_file(path);
  const Instant now = system_now();
  std::optional<KeyColumns> columns;
  std::size_t line_above_header = 0;
  LostDigitCheck digits;
  for (CsvRows rows(bytes, path); rows.next();) {
    KeyRow key;
    try {
      // Files that were joined each bring their own header.
      if (auto header = columns_of_header(rows)) {
        if (columns || !is_title(*header, rows)) columns = std::move(header);
        continue;
      }
      if (!columns) {
        if (line_above_header == 0 && looks_like_key_row(rows)) line_above_header = rows.line();
        continue;
      }
      check_row_width(rows, *columns);
      key = key_of_row(rows, *columns, now);
    } catch (const InputError& error) {
      throw InputError({path, rows.line()}, error.message(),
                       error.hint() + "; nothing was imported");
    }
    digits.add(cell_at(rows, columns->secret), key.line);
    if (!key.secret.empty() || key.sha256 || !key.id.value_or("").empty()) visit(key);
  }
  if (!columns) {
    throw InputError({path, 1}, "no header names the columns key and tier",
                     "start the file with the line key,tier or sha256,tier, renaming a column such "
                     "as plan to tier; id "
                     "and tenant are optional");
  }
  if (line_above_header != 0) {
    throw InputError({path, line_above_header}, "this row may hold a key, but is above the header",
                     "move the header to the top; nothing was imported");
  }
  digits.finish(path);
}

}  // namespace headgate::cli
