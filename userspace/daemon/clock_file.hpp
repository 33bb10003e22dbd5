#pragma once

#include <filesystem>
#include <optional>

#include "base/file_descriptor.hpp"
#include "base/wall_clock.hpp"

namespace headgate {

// Hands the clock that a daemon believes to the next one of the same boot, which would otherwise
// start from a step that is about to be undone. The file is a hint: without it, a daemon starts
// from the wall clock.
class ClockFile {
 public:
  // Before the first use of the time, and before the fork.
  static void resume_from(const std::filesystem::path& state_dir);

  // Opens the file, so that it can be written after privileges are dropped.
  explicit ClockFile(const std::filesystem::path& state_dir);

  // Writes only what has changed, and logs a step.
  void save();

 private:
  FileDescriptor file_;
  std::optional<ClockOffset> saved_;
};

}  // namespace headgate
