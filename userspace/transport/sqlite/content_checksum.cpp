#include "transport/sqlite/content_checksum.hpp"

#include <fmt/format.h>
#include <sqlite3.h>
#include <xxhash.h>

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "transport/sqlite/statement.hpp"

namespace headgate::sqlite {
namespace {

// So that adding two sums cannot overflow SQLite's integers.
constexpr std::uint64_t kSumMask = (std::uint64_t{1} << 62) - 1;

struct SummedTable {
  std::string_view name;
  std::string_view columns;  // {0} stands for the row
};

constexpr auto kSummedTables = std::to_array<SummedTable>({
    {"records", "{0}.kind, {0}.id, {0}.value, {0}.version, {0}.keep_until"},
    {"counter_log", "{0}.number, {0}.block"},
    {"settings", "{0}.name, {0}.value"},
    {"staged_records", "{0}.number, {0}.block"},
});

// add_row(SIGN, COLUMN...) in SQL.
void add_row_to_sum(sqlite3_context* context, int count, sqlite3_value** values) {
  std::uint64_t hash = 0;
  for (sqlite3_value* column : std::span(values, count).subspan(1)) {
    const int type = sqlite3_value_type(column);
    if (type == SQLITE_INTEGER) {
      hash = XXH3_64bits_withSeed(nullptr, 0, hash + type) + sqlite3_value_int64(column);
    } else {
      const void* bytes = sqlite3_value_blob(column);
      hash = XXH3_64bits_withSeed(bytes, sqlite3_value_bytes(column), hash + type);
    }
  }
  *static_cast<std::uint64_t*>(sqlite3_user_data(context)) +=
      XXH3_64bits_withSeed(nullptr, 0, hash) * sqlite3_value_int64(values[0]);
}

std::string add_row_call(const SummedTable& table, int sign, std::string_view row) {
  return fmt::format("add_row({}, {})", sign, fmt::format(fmt::runtime(table.columns), row));
}

bool has_table(sqlite3* database, std::string_view name) {
  return query_integer(database, fmt::format("SELECT count(*) FROM sqlite_schema WHERE name = '{}'",
                                             name)) != 0;
}

}  // namespace

ContentChecksum::ContentChecksum(sqlite3* database) : database_(database) {
  // This leaves the temporary triggers on, which are ours, and only those for others off.
  sqlite3_db_config(database, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, nullptr);
  if (sqlite3_create_function(database, "add_row", -1, SQLITE_UTF8, &sum_, add_row_to_sum, nullptr,
                              nullptr) != SQLITE_OK)
    throw_last_error(database);
}

std::int64_t ContentChecksum::commits() const {
  if (!has_table(database_, "integrity")) return 0;
  return query_integer(database_, "SELECT commits FROM integrity");
}

bool ContentChecksum::is_stored() const {
  return has_table(database_, "integrity") &&
         query_integer(database_, "SELECT count(checksum) FROM integrity") != 0;
}

bool ContentChecksum::matches() {
  return !is_stored() ||
         sum_of_all_rows() == query_integer(database_, "SELECT checksum FROM integrity");
}

std::int64_t ContentChecksum::sum_of_all_rows() {
  sum_ = 0;
  for (const SummedTable& table : kSummedTables) {
    execute(database_, fmt::format("SELECT count({}) FROM {}", add_row_call(table, 1, table.name),
                                   table.name));
  }
  return static_cast<std::int64_t>(sum_ & kSumMask);
}

void ContentChecksum::follow_changes() {
  if (!is_stored()) {
    const std::int64_t so_far = commits();
    execute(database_, fmt::format("CREATE TABLE IF NOT EXISTS integrity (commits, checksum);"
                                   "DELETE FROM integrity; INSERT INTO integrity VALUES ({}, {})",
                                   so_far + 1, sum_of_all_rows()));
  }
  for (const SummedTable& table : kSummedTables) {
    const std::string added = add_row_call(table, 1, "new");
    const std::string removed = add_row_call(table, -1, "old");
    const auto on = [&](std::string_view event, const std::string& calls) {
      execute(database_, fmt::format("CREATE TRIGGER IF NOT EXISTS void_on_{0}_{1} AFTER {0} ON {1}"
                                     " BEGIN UPDATE integrity SET checksum = NULL; END;"
                                     "CREATE TEMP TRIGGER sum_on_{0}_{1} AFTER {0} ON main.{1}"
                                     " BEGIN SELECT {2}; END",
                                     event, table.name, calls));
    };
    on("insert", added);
    on("delete", removed);
    on("update", fmt::format("{}, {}", removed, added));
  }
}

bool ContentChecksum::store() {
  if (sum_ == 0) return false;
  Statement(database_, "UPDATE integrity SET commits = commits + 1, checksum = (checksum + ?) & ?")
      .with(static_cast<std::int64_t>(sum_ & kSumMask), static_cast<std::int64_t>(kSumMask))
      .step();
  return true;
}

}  // namespace headgate::sqlite
