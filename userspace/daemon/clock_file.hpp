#pragma once

#include <filesystem>

#include "base/file_descriptor.hpp"
#include "base/wall_clock.hpp"

namespace headgate {

// Hands the clock that a daemon believes to the next one, which would otherwise start from a step
// that is about to be undone, or from the wrong clock of a fresh boot. The file is a hint: without
// it, a daemon starts from the wall clock.
class ClockFile {
 public:
  // Before the first use of the time, and before the fork.
  static void resume_from(const std::filesystem::path& state_dir);

  // Opens the file, so that it can be written after privileges are dropped.
  explicit ClockFile(const std::filesystem::path& state_dir);
  ~ClockFile() { write(); }

  // Writes a change at once and the time now and then, and logs a step.
  void save();

 private:
  void write();

  FileDescriptor file_;
  ClockOffset saved_ = believed_clock_offset();
  Instant saved_at_;
};

}  // namespace headgate
