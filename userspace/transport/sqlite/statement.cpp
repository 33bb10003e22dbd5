#include "transport/sqlite/statement.hpp"

#include <fmt/format.h>
#include <sqlite3.h>

#include <stdexcept>

#include "base/text.hpp"

namespace headgate::sqlite {

Error::Error(sqlite3* database)
    : std::runtime_error(fmt::format("state database {}: {}",
                                     printable(sqlite3_db_filename(database, "main")),
                                     printable(sqlite3_errmsg(database)))),
      code(sqlite3_errcode(database)),
      cause(printable(sqlite3_errmsg(database))) {}

bool Error::means_damage() const {
  return code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR;
}

void throw_last_error(sqlite3* database) { throw Error(database); }

std::int64_t query_integer(sqlite3* database, std::string_view sql) {
  Statement query(database, sql);
  return query.step() ? query.integer(0) : 0;
}

void execute(sqlite3* database, const std::string& sql) {
  if (sqlite3_exec(database, sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK)
    throw_last_error(database);
}

Statement::Statement(sqlite3* database, std::string_view sql) {
  sqlite3_stmt* prepared = nullptr;
  if (sqlite3_prepare_v2(database, sql.data(), static_cast<int>(sql.size()), &prepared, nullptr) !=
      SQLITE_OK)
    throw_last_error(database);
  statement_.reset(prepared);
}

void Statement::Finalizer::operator()(sqlite3_stmt* statement) const noexcept {
  sqlite3_finalize(statement);
}

void Statement::reset() { sqlite3_reset(statement_.get()); }

void Statement::bind(int index, std::int64_t value) {
  if (sqlite3_bind_int64(statement_.get(), index, value) != SQLITE_OK)
    throw_last_error(sqlite3_db_handle(statement_.get()));
}

void Statement::bind(int index, std::string_view value) {
  // A null pointer would bind NULL instead of an empty blob.
  if (sqlite3_bind_blob64(statement_.get(), index, value.empty() ? "" : value.data(), value.size(),
                          SQLITE_STATIC) != SQLITE_OK)
    throw_last_error(sqlite3_db_handle(statement_.get()));
}

bool Statement::step() {
  const int status = sqlite3_step(statement_.get());
  if (status != SQLITE_ROW && status != SQLITE_DONE)
    throw_last_error(sqlite3_db_handle(statement_.get()));
  return status == SQLITE_ROW;
}

std::int64_t Statement::integer(int column) const {
  return sqlite3_column_int64(statement_.get(), column);
}

std::string_view Statement::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_.get(), column));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement_.get(), column))};
}

Transaction::Transaction(sqlite3* database) : database_(database) {
  execute(database_, "BEGIN IMMEDIATE");
}

Transaction::~Transaction() {
  if (sqlite3_get_autocommit(database_) == 0)
    sqlite3_exec(database_, "ROLLBACK", nullptr, nullptr, nullptr);
}

void Transaction::commit() { execute(database_, "COMMIT"); }

}  // namespace headgate::sqlite
