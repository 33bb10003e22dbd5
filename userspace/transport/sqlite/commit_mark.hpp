#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "base/file_descriptor.hpp"

namespace headgate::sqlite {

// Changes with each start of the kernel.
std::string current_boot_id();

// A small file beside the database that says how far the database had come. SQLite takes a damaged
// journal for one that a crash cut short, and an empty file for a new one; the mark tells them
// apart. It is written after each commit and never synced, so it can lag but is never ahead.
class CommitMark {
 public:
  static constexpr const char* kFileName = "last-commit";

  struct Reading {
    std::int64_t least_commits = 0;  // a database with fewer has lost some
    bool is_fleet_copy = false;
  };
  // Nothing if there is no mark, or it is itself damaged.
  static std::optional<Reading> read(const std::filesystem::path& folder,
                                     const std::string& this_boot = current_boot_id());

  // Opens the file now, while the process still may.
  CommitMark(const std::filesystem::path& folder, bool is_fleet_copy, std::int64_t commits);

  void note_commit(std::int64_t commits, bool synced);
  // The database file is complete, and may be replaced by any other that is.
  void note_clean_stop();

 private:
  void write() const;

  FileDescriptor file_;
  std::string boot_id_;
  bool is_fleet_copy_;
  std::int64_t commits_;
  std::int64_t synced_commits_ = 0;  // a power cut may undo the rest
};

}  // namespace headgate::sqlite
