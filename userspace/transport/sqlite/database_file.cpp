#include "transport/sqlite/database_file.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <sqlite3.h>

#include <string>

#include "base/text.hpp"
#include "base/time.hpp"
#include "transport/sqlite/state_file.hpp"

namespace headgate::sqlite {

void DatabaseFile::Closer::operator()(sqlite3* database) const noexcept { sqlite3_close(database); }

DatabaseFile::DatabaseFile(const std::filesystem::path& path, const Layout& layout) {
  try {
    open(path, layout);
  } catch (const Error& error) {
    if (!error.means_damage()) throw;
    sqlite3_db_config(handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
    handle_.reset();
    const std::string aside =
        path.parent_path() / fmt::format("damaged-{}-{}", system_now().time_since_epoch().count(),
                                         path.filename().native());
    for (const char* suffix : {"", "-wal", "-shm"}) {
      if (std::filesystem::exists(path.native() + suffix))
        std::filesystem::rename(path.native() + suffix, aside + suffix);
    }
    spdlog::error("{} is damaged ({}), and was renamed to {}", printable(path.native()),
                  error.cause, printable(aside));
    open(path, layout);
  }
}

DatabaseFile::~DatabaseFile() {
  sqlite3_wal_checkpoint_v2(handle(), "main", SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr);
}

void DatabaseFile::open(const std::filesystem::path& path, const Layout& layout) {
  // Closing any descriptor of a file drops the locks of this process's other connections to it.
  if (!std::filesystem::exists(path)) create_private_file(path);
  sqlite3* database = nullptr;
  const int status = sqlite3_open_v2(path.c_str(), &database,
                                     SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(database);
  if (status != SQLITE_OK) throw_last_error(database);
  sqlite3_busy_timeout(database, 2000);

  const bool is_new = query_integer(database, "SELECT count(*) FROM sqlite_schema") == 0;
  if (!is_new && (query_integer(database, "PRAGMA application_id") != layout.application_id ||
                  query_integer(database, "PRAGMA user_version") > layout.format)) {
    throw std::runtime_error(
        fmt::format("{} was written by a later release or another program: run that, or move the "
                    "file away. It was not changed.",
                    printable(path.native())));
  }
  if (is_new) execute(database, "PRAGMA auto_vacuum = INCREMENTAL");
  execute(database,
          "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8000000;"
          "PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY; PRAGMA secure_delete = FAST");
  Transaction transaction(database);
  if (is_new)
    execute(database, fmt::format("{} PRAGMA application_id = {}; PRAGMA user_version = {}",
                                  layout.schema, layout.application_id, layout.format));
  query_integer(database, layout.probe);
  transaction.commit();
}

}  // namespace headgate::sqlite
