#include "transport/sqlite/state_database.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <sqlite3.h>
#include <sys/file.h>

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <utility>

#include "base/file_descriptor.hpp"
#include "base/text.hpp"
#include "transport/sqlite/state_file.hpp"

namespace headgate {
namespace {

namespace fs = std::filesystem;
using sqlite::Statement;

// Staged blocks above this number belong to a change that was never completed.
constexpr const char* kStagedThroughSetting = "staged.through";
// Clients can cause bans and promotions, so the expired ones are bounded too.
constexpr std::int64_t kMostRecordsInGrace = 250'000;

// The lock is on the folder, so that sqlite3 can still read and back up the file.
FileDescriptor lock_state_folder(const fs::path& folder) {
  const std::string name = printable(folder.native());
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) throw std::system_error(error, "cannot create the state folder " + name);
  FileDescriptor lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock) throw_errno("open the state folder " + name);
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) throw_errno("lock the state folder " + name);
  throw std::runtime_error(fmt::format(
      "another daemon is using the state folder {}: stop it, or give this one its own --state-dir",
      name));
}

std::int64_t stored_time(Instant instant) { return instant.time_since_epoch().count(); }

fs::path unused_dated_path(const fs::path& folder, std::string_view stem, Instant now) {
  for (auto second = ceil_seconds(now.time_since_epoch());; ++second) {
    fs::path path = folder / fmt::format("{}-{}.db", stem, second);
    if (!fs::exists(path) && !fs::exists(path.native() + "-wal")) return path;
  }
}

fs::path set_state_file_aside(const fs::path& path) {
  fs::path aside = unused_dated_path(path.parent_path(), "damaged", system_now());
  for (const char* suffix : {"", "-wal"}) {
    if (fs::exists(path.native() + suffix))
      fs::rename(path.native() + suffix, aside.native() + suffix);
  }
  fs::remove(path.native() + "-shm");
  fs::remove(path.parent_path() / sqlite::CommitMark::kFileName);
  return aside;
}

sqlite::StateFile open_state_file(const fs::path& path, StateDatabase::OnDamage on_damage) {
  using enum StateDatabase::OnDamage;
  const bool is_fleet_copy = on_damage == kTakeFleetCopy;
  try {
    return {path, is_fleet_copy};
  } catch (const sqlite::DamagedFile& damage) {
    const std::string finding =
        fmt::format("{} is damaged: {}", printable(path.native()), damage.what());
    const auto mark = sqlite::CommitMark::read(path.parent_path());
    if (on_damage == kRefuse || (is_fleet_copy && mark && !mark->is_fleet_copy))
      throw std::runtime_error(fmt::format(
          "{}. Nothing was changed.\nhint: {}with the daemon stopped, `headgate restore FILE` sets "
          "it aside and restores a backup. Without one, move the whole folder {} away: the daemon "
          "then starts with no keys, or with a copy of state.db that you put in its place.",
          finding, is_fleet_copy ? "it is not a fleet's copy, so set store.url to memory; " : "",
          printable(path.parent_path().native())));
    spdlog::warn("{}. It is set aside as {}{}", finding,
                 printable(set_state_file_aside(path).filename().native()),
                 is_fleet_copy ? ", and this host takes the fleet's copy" : "");
  }
  return {path, is_fleet_copy};
}

}  // namespace

struct StateDatabase::Connection {
  Connection(const fs::path& state_dir, OnDamage on_damage)
      : folder_lock(lock_state_folder(state_dir)),
        path(fs::absolute(state_dir / "state.db")),
        file(open_state_file(path, on_damage)) {}

  FileDescriptor folder_lock;
  fs::path path;
  std::mutex staging_mutex;  // taken first
  std::mutex mutex;
  sqlite::StateFile file;

  [[nodiscard]] Statement prepare(std::string_view sql) const { return file.prepare(sql); }

  void write(bool sync_to_disk, const auto& change) {
    const std::scoped_lock lock(mutex);
    file.write(sync_to_disk, change);
  }

  void put_setting(std::string_view name, std::string_view value) const {
    prepare(
        "INSERT INTO settings VALUES (CAST(? AS TEXT), CAST(? AS TEXT))"
        " ON CONFLICT DO UPDATE SET value = excluded.value")
        .with(name, value)
        .step();
  }

  [[nodiscard]] std::int64_t staged_through() const {
    return sqlite::query_integer(
        file.handle(),
        fmt::format("SELECT value FROM settings WHERE name = '{}'", kStagedThroughSetting));
  }
};

StateDatabase::StateDatabase(const fs::path& state_dir, OnDamage on_damage)
    : connection_(std::make_unique<Connection>(state_dir, on_damage)) {}

StateDatabase::~StateDatabase() = default;

std::int64_t StateDatabase::append_counter_block(std::string_view block) {
  std::int64_t number = 0;
  connection_->write(true, [&] {
    connection_->prepare("INSERT INTO counter_log (block) VALUES (?)").with(block).step();
    number = sqlite3_last_insert_rowid(connection_->file.handle());
  });
  return number;
}

void StateDatabase::drop_counter_blocks_through(std::int64_t number) {
  connection_->write(false, [&] {
    connection_->prepare("DELETE FROM counter_log WHERE number <= ?").with(number).step();
  });
}

void StateDatabase::read_counter_blocks(const std::function<void(std::string_view)>& visit) {
  const std::scoped_lock lock(connection_->mutex);
  Statement blocks = connection_->prepare("SELECT block FROM counter_log ORDER BY number");
  while (blocks.step()) visit(blocks.bytes(0));
}

void StateDatabase::write_records(std::vector<Record>& records, Write how,
                                  const Settings& settings) {
  std::vector<Record> changed;
  connection_->write(how == Write::kOwn, [&] {
    Statement put = connection_->prepare(fmt::format(
        "INSERT INTO records VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE"
        " SET value = ?3, version = ?4, keep_until = ?5 {}",
        how == Write::kOwn ? "" : "WHERE ?4 > version OR (?4 = version AND ?3 != value)"));
    for (const Record& record : records) {
      put.with(static_cast<std::int64_t>(record.kind), record.id, record.value, record.version,
               record.keep_until_us)
          .step();
      if (sqlite3_changes(connection_->file.handle()) != 0) changed.push_back(record);
    }
    for (const auto& [name, value] : settings) connection_->put_setting(name, value);
  });
  records = std::move(changed);
}

bool StateDatabase::is_newer(const Record& record) {
  const std::scoped_lock lock(connection_->mutex);
  Statement stored =
      connection_->prepare("SELECT value, version FROM records WHERE kind = ? AND id = ?");
  return !stored.with(static_cast<std::int64_t>(record.kind), record.id).step() ||
         record.replaces(stored.bytes(0), stored.integer(1));
}

void StateDatabase::read_records(const std::function<void(const Record&)>& visit,
                                 RecordKind first_kind) {
  constexpr std::int64_t kPageRows = 2000;
  std::pair<std::int64_t, std::string> last{static_cast<std::int64_t>(first_kind), ""};
  for (std::int64_t rows_read = kPageRows; rows_read == kPageRows;) {
    const auto after = last;
    const std::scoped_lock lock(connection_->mutex);
    Statement rows = connection_->prepare(
        "SELECT kind, id, value, version, keep_until FROM records WHERE (kind, id) > (?, ?)"
        " ORDER BY kind, id LIMIT ?");
    rows.with(after.first, after.second, kPageRows);
    for (rows_read = 0; rows.step();) {
      visit({static_cast<RecordKind>(rows.integer(0)), rows.bytes(1), rows.bytes(2),
             rows.integer(3), rows.integer(4)});
      if (++rows_read == kPageRows) last = {rows.integer(0), std::string(rows.bytes(1))};
    }
  }
}

void StateDatabase::forget_records(Instant now) {
  connection_->write(false, [&] {
    connection_
        ->prepare(
            "DELETE FROM records WHERE keep_until > 0 AND keep_until <= max(?, ifnull(("
            " SELECT keep_until - 1 FROM records WHERE keep_until > 0 AND keep_until <= ?"
            " ORDER BY keep_until DESC LIMIT 1 OFFSET ?), 0))")
        .with(stored_time(now - kExpiryGrace), stored_time(now), kMostRecordsInGrace)
        .step();
  });
}

void StateDatabase::raise_last_uses(const LastUses& uses) {
  connection_->write(false, [&] {
    Statement raise = connection_->prepare(
        "INSERT INTO last_uses VALUES (?1, ?2) ON CONFLICT DO UPDATE SET at = max(at, ?2)");
    Statement remove = connection_->prepare("DELETE FROM last_uses WHERE id = ?");
    for (const auto& [id, at] : uses) {
      const std::int64_t seconds = at.time_since_epoch().count();
      (seconds == 0 ? remove.with(id) : raise.with(id, seconds)).step();
    }
  });
}

void StateDatabase::read_last_uses(LastUses& uses) {
  const std::scoped_lock lock(connection_->mutex);
  Statement row = connection_->prepare("SELECT at FROM last_uses WHERE id = ?");
  for (auto& [id, at] : uses) {
    if (row.with(id).step())
      at = std::max(at, std::chrono::sys_seconds(std::chrono::seconds(row.integer(0))));
  }
}

void StateDatabase::stage_blocks(const std::function<std::string()>& next_block) {
  const std::scoped_lock staging(connection_->staging_mutex);
  const auto drop_incomplete = [this] {
    connection_->write(false, [this] {
      connection_->prepare("DELETE FROM staged_records WHERE number > ?")
          .with(connection_->staged_through())
          .step();
    });
  };
  drop_incomplete();
  try {
    std::int64_t last = 0;
    for (std::string block; !(block = next_block()).empty(); let_others_in()) {
      connection_->write(false, [&] {
        connection_->prepare("INSERT INTO staged_records (block) VALUES (?)").with(block).step();
        last = sqlite3_last_insert_rowid(connection_->file.handle());
      });
    }
    if (last == 0) return;
    connection_->write(
        true, [&] { connection_->put_setting(kStagedThroughSetting, std::to_string(last)); });
  } catch (const sqlite::Error&) {
    drop_incomplete();
    throw;
  }
}

std::optional<StateDatabase::StagedBlock> StateDatabase::staged_block_after(std::int64_t number) {
  const std::scoped_lock lock(connection_->mutex);
  Statement row = connection_->prepare(
      "SELECT number, block FROM staged_records WHERE number > ? AND number <= ?"
      " ORDER BY number LIMIT 1");
  if (!row.with(number, connection_->staged_through()).step()) return std::nullopt;
  return StagedBlock{row.integer(0), std::string(row.bytes(1))};
}

void StateDatabase::drop_staged_block(std::int64_t number) {
  connection_->write(false, [&] {
    connection_->prepare("DELETE FROM staged_records WHERE number = ?").with(number).step();
  });
}

void StateDatabase::let_others_in() { std::this_thread::sleep_for(Micros(500)); }

std::string StateDatabase::setting(std::string_view name) {
  const std::scoped_lock lock(connection_->mutex);
  Statement row = connection_->prepare("SELECT value FROM settings WHERE name = CAST(? AS TEXT)");
  return row.with(name).step() ? std::string(row.bytes(0)) : "";
}

void StateDatabase::restamp_records(std::int64_t version) {
  connection_->write(true, [&] {
    connection_->prepare("DELETE FROM records WHERE length(value) = 0").step();
    connection_->prepare("UPDATE records SET version = ?").with(version).step();
  });
}

void StateDatabase::clear_records() {
  connection_->write(true, [&] { connection_->prepare("DELETE FROM records").step(); });
}

fs::path StateDatabase::back_up(Instant now) {
  const std::scoped_lock lock(connection_->mutex);
  fs::path copy = unused_dated_path(connection_->path.parent_path(), "state", now);
  sqlite::create_private_file(copy);
  connection_->prepare("VACUUM INTO CAST(? AS TEXT)").with(copy.native()).step();
  return copy;
}

}  // namespace headgate
