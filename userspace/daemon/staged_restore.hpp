#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_descriptor.hpp"
#include "base/time.hpp"

namespace headgate {

// What a restore has yet to apply, as docs/internals/formats.md describes it.
struct StagedRestore {
  std::uint64_t id = 0;  // random
  Instant began_at;      // on the counters' clock
  // Sorted hashes of the records that the restore changes. Any of them in force shows that it has.
  std::vector<std::uint64_t> changed_records;
  std::string quotas;
  bool committed = false;  // its records are known to be stored

  // Its bytes are these and then the quotas.
  [[nodiscard]] std::string pack_head() const;
  // Nothing unless they are whole.
  static std::optional<StagedRestore> unpack(std::string_view bytes);
};

// The file in the state folder that holds one. It is empty between restores. Each change is on the
// disk on return, or throws std::system_error.
class StagedRestoreFile {
 public:
  // Opens the file, so that it can be written after privileges are dropped.
  explicit StagedRestoreFile(const std::filesystem::path& state_dir);

  // Nothing unless all of one was written.
  [[nodiscard]] std::optional<StagedRestore> read() const;
  void write(const StagedRestore& staged);
  void mark_committed();
  void clear();

 private:
  FileDescriptor file_;
};

}  // namespace headgate
