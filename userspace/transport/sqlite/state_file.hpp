#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "transport/sqlite/commit_mark.hpp"
#include "transport/sqlite/content_checksum.hpp"
#include "transport/sqlite/statement.hpp"

namespace headgate::sqlite {

// The file is not as it was left. what() says how that shows.
class DamagedFile : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One open, checked state.db. For one thread at a time.
class StateFile {
 public:
  // Throws, with the file untouched, if it is damaged, newer or another program's.
  StateFile(const std::filesystem::path& path, bool is_fleet_copy);
  // Leaves the file complete without its journal.
  ~StateFile();
  StateFile(const StateFile&) = delete;
  StateFile& operator=(const StateFile&) = delete;

  [[nodiscard]] sqlite3* handle() const { return handle_.get(); }
  [[nodiscard]] Statement prepare(std::string_view sql) const { return {handle(), sql}; }

  // Every change goes through here, as one transaction. Unless it is synced, a power cut may undo
  // it, but a crash cannot.
  void write(bool sync_to_disk, const auto& change) {
    Transaction transaction = begin(sync_to_disk);
    change();
    commit(transaction, sync_to_disk);
  }

 private:
  struct Closer {
    void operator()(sqlite3* database) const noexcept;
  };
  // Returns whether the file is new.
  bool check(const std::filesystem::path& path, bool was_used, std::int64_t least_commits);
  Transaction begin(bool sync_to_disk);
  void commit(Transaction& transaction, bool synced);

  std::unique_ptr<sqlite3, Closer> handle_;
  std::optional<ContentChecksum> checksum_;
  std::optional<CommitMark> mark_;
};

// SQLite would make it readable by all, and gives its journal files the same mode.
void create_private_file(const std::filesystem::path& path);

}  // namespace headgate::sqlite
