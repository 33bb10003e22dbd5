#include "transport/sqlite/state_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include <string_view>

#include "base/file_descriptor.hpp"
#include "base/text.hpp"

namespace headgate::sqlite {
namespace {

constexpr std::int64_t kDatabaseFormat = 1;
constexpr std::int64_t kApplicationId = 0x48474154;  // "HGAT"

constexpr std::string_view kSchema = R"(
  CREATE TABLE records (
    kind INTEGER NOT NULL, id BLOB NOT NULL, value BLOB NOT NULL,
    version INTEGER NOT NULL, keep_until INTEGER NOT NULL,
    PRIMARY KEY (kind, id)) WITHOUT ROWID;
  CREATE INDEX records_by_expiry ON records (keep_until) WHERE keep_until > 0;
  CREATE TABLE counter_log (number INTEGER PRIMARY KEY AUTOINCREMENT, block BLOB NOT NULL);
  CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
)";
// Not every file of this format has these.
constexpr const char* kAddedSchema =
    "CREATE TABLE IF NOT EXISTS staged_records"
    " (number INTEGER PRIMARY KEY AUTOINCREMENT, block BLOB NOT NULL);"
    "CREATE TABLE IF NOT EXISTS last_uses (id BLOB PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID";

bool has_bytes(const std::filesystem::path& path) {
  return std::filesystem::exists(path) && !std::filesystem::is_empty(path);
}

}  // namespace

void create_private_file(const std::filesystem::path& path) {
  const FileDescriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file) throw_errno("open " + printable(path.native()));
  // One that was copied in may be open to all. Only its owner may change that.
  struct stat status{};
  if (::fstat(file.get(), &status) == 0 && (status.st_mode & (S_IRWXG | S_IRWXO)) != 0 &&
      ::fchmod(file.get(), S_IRUSR | S_IWUSR) != 0)
    spdlog::warn("{} is open to other users", printable(path.native()));
}

void StateFile::Closer::operator()(sqlite3* database) const noexcept { sqlite3_close(database); }

StateFile::StateFile(const std::filesystem::path& path, bool is_fleet_copy) {
  const std::filesystem::path journal = path.native() + "-wal";
  const auto mark = CommitMark::read(path.parent_path());
  const bool was_used = mark || has_bytes(journal);
  // Before SQLite sees it, which would delete the journal.
  if (was_used && !has_bytes(path))
    throw DamagedFile(std::filesystem::exists(path) ? "it is empty" : "it is missing");
  create_private_file(path);
  const bool has_journal = std::filesystem::exists(journal);

  sqlite3* database = nullptr;
  const int status = sqlite3_open_v2(path.c_str(), &database,
                                     SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(database);
  if (status != SQLITE_OK)
    throw std::runtime_error(
        fmt::format("cannot open {}: {}", printable(path.native()), sqlite3_errstr(status)));
  sqlite3_busy_timeout(database, 2000);
  checksum_.emplace(database);

  // Closing would otherwise fold the journal into a file that is refused.
  sqlite3_db_config(database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_journal ? 1 : 0, nullptr);
  try {
    const bool is_new = check(path, was_used, mark ? mark->least_commits : 0);
    execute(database,
            "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8000000;"
            "PRAGMA temp_store = MEMORY; PRAGMA secure_delete = FAST");
    // Even when empty, this opens the journal files while the process may still create them.
    Transaction transaction = begin(true);
    if (is_new)
      execute(database, fmt::format("{} PRAGMA application_id = {}; PRAGMA user_version = {}",
                                    kSchema, kApplicationId, kDatabaseFormat));
    execute(database, kAddedSchema);
    checksum_->follow_changes();
    transaction.commit();
  } catch (const Error& error) {
    if (error.means_damage()) throw DamagedFile(error.cause);
    throw;
  }
  sqlite3_db_config(database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, nullptr);
  mark_.emplace(path.parent_path(), is_fleet_copy, checksum_->commits());
}

// Closing does the same only for a process that can still look into the folder.
StateFile::~StateFile() {
  if (sqlite3_wal_checkpoint_v2(handle(), "main", SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr) ==
      SQLITE_OK)
    mark_->note_clean_stop();
  else
    spdlog::warn("state.db is not complete without state.db-wal: {}", sqlite3_errmsg(handle()));
}

bool StateFile::check(const std::filesystem::path& path, bool was_used,
                      std::int64_t least_commits) {
  const std::int64_t format = query_integer(handle(), "PRAGMA user_version");
  if (format > kDatabaseFormat)
    throw std::runtime_error(fmt::format(
        "{} has format {}, and this release reads up to format {}: run the newer headgate that "
        "wrote it, or give another --state-dir. The file was not changed.",
        printable(path.native()), format, kDatabaseFormat));
  if (query_integer(handle(), "SELECT count(*) FROM sqlite_schema") == 0) {
    if (was_used) throw DamagedFile("it has no tables");
    return true;
  }
  if (query_integer(handle(), "PRAGMA application_id") != kApplicationId) {
    if (CommitMark::read(path.parent_path())) throw DamagedFile("its header has changed");
    throw std::runtime_error(
        fmt::format("{} is another program's database: give another --state-dir. The file was not "
                    "changed.",
                    printable(path.native())));
  }

  if (query_integer(handle(), "SELECT integrity_check = 'ok' FROM pragma_integrity_check(1)") == 0)
    throw DamagedFile("it fails SQLite's integrity check");
  if (checksum_->commits() < least_commits)
    throw DamagedFile("its latest changes, which were in state.db-wal, are lost");
  if (!checksum_->matches()) throw DamagedFile("its rows do not match their checksum");
  return false;
}

Transaction StateFile::begin(bool sync_to_disk) {
  execute(handle(), sync_to_disk ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
  checksum_->begin();
  return Transaction(handle());
}

void StateFile::commit(Transaction& transaction, bool synced) {
  const bool changed = checksum_->store();
  const std::int64_t commits = changed ? checksum_->commits() : 0;
  transaction.commit();
  // A commit that changes nothing syncs nothing.
  if (changed) mark_->note_commit(commits, synced);
}

}  // namespace headgate::sqlite
