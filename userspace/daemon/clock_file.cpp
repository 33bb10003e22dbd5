#include "daemon/clock_file.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <fstream>
#include <string>

namespace headgate {
namespace {

constexpr const char* kClockFileName = "clock";

std::string this_boot_id() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

}  // namespace

void ClockFile::resume_from(const std::filesystem::path& state_dir) {
  std::ifstream file(state_dir / kClockFileName);
  std::string boot_id;
  std::int64_t offset_us = 0;
  bool established = false;
  if (file >> boot_id >> offset_us >> established && boot_id == this_boot_id())
    resume_clock({Micros(offset_us), established});
}

ClockFile::ClockFile(const std::filesystem::path& state_dir)
    : file_(open((state_dir / kClockFileName).c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                 0600)) {
  save();
}

void ClockFile::save() {
  const ClockOffset now = believed_clock_offset();
  if (now == saved_) return;
  if (saved_ && now.offset != saved_->offset) {
    spdlog::warn("the system's clock was set {} by {}, and limits and bans now go by it",
                 now.offset > saved_->offset ? "forward" : "back",
                 format_span(std::chrono::abs(now.offset - saved_->offset)));
  }
  saved_ = now;
  // Of a fixed length, so that one write replaces it, also on a full disk.
  const std::string line =
      fmt::format("{} {:20} {:d}\n", this_boot_id(), now.offset.count(), now.established);
  if (pwrite(file_.get(), line.data(), line.size(), 0) < 0)
    spdlog::debug("cannot save the clock's offset");
}

}  // namespace headgate
