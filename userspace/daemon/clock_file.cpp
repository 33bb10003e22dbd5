#include "daemon/clock_file.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <cstdint>
#include <fstream>
#include <string>
#include <utility>

namespace headgate {
namespace {

constexpr const char* kClockFileName = "clock";
constexpr Micros kClockWriteInterval = std::chrono::seconds(10);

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
  unsigned basis = 0;
  std::int64_t reached_us = 0;
  if (!(file >> boot_id >> offset_us >> basis >> reached_us) ||
      basis > static_cast<unsigned>(ClockBasis::kLastBoot))
    return;
  if (boot_id == this_boot_id()) {
    resume_clock({Micros(offset_us), static_cast<ClockBasis>(basis)});
  } else {
    resume_clock_from(Instant(Micros(reached_us)));
  }
}

ClockFile::ClockFile(const std::filesystem::path& state_dir)
    : file_(open((state_dir / kClockFileName).c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                 0600)) {
  write();
  if (saved_.basis != ClockBasis::kLastBoot) return;
  spdlog::warn(
      "the system's clock is far from where it stood before the reboot, so limits and bans go on "
      "from {} until it is confirmed",
      format_instant(saved_at_));
}

void ClockFile::save() {
  const Instant now = system_now();
  const ClockOffset believed = believed_clock_offset();
  if (believed.offset != saved_.offset) {
    spdlog::warn("the system's clock was set {} by {}, and limits and bans now go by it",
                 believed.offset > saved_.offset ? "forward" : "back",
                 format_span(std::chrono::abs(believed.offset - saved_.offset)));
  }
  if (std::exchange(saved_, believed) != believed || now - saved_at_ >= kClockWriteInterval)
    write();
}

void ClockFile::write() {
  saved_at_ = system_now();
  // Of a fixed length, so that one write replaces it, also on a full disk.
  const std::string line =
      fmt::format("{} {:20} {} {:20}\n", this_boot_id(), saved_.offset.count(),
                  static_cast<unsigned>(saved_.basis), saved_at_.time_since_epoch().count());
  if (pwrite(file_.get(), line.data(), line.size(), 0) < 0)
    spdlog::debug("cannot save the clock's offset");
}

}  // namespace headgate
