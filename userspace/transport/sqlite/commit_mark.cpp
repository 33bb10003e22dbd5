#include "transport/sqlite/commit_mark.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <fstream>
#include <sstream>
#include <string_view>
#include <tuple>

#include "base/text.hpp"

namespace headgate::sqlite {
namespace {

constexpr std::string_view kUnknownBoot = "unknown";

// Of one length, so that rewriting it needs no room on the disk.
std::string mark_line(std::int64_t commits, std::int64_t synced_commits, bool is_fleet_copy,
                      std::string_view boot_id) {
  const std::string fields =
      fmt::format("{:019} {:019} {:d} {:36}", commits, synced_commits, is_fleet_copy, boot_id);
  return fmt::format("{} {:016x}\n", fields, XXH3_64bits(fields.data(), fields.size()));
}

}  // namespace

std::string current_boot_id() {
  std::string id(kUnknownBoot);
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

std::optional<CommitMark::Reading> CommitMark::read(const std::filesystem::path& folder,
                                                    const std::string& this_boot) {
  std::string line;
  std::getline(std::ifstream(folder / kFileName), line);
  std::int64_t commits = 0;
  std::int64_t synced_commits = 0;
  bool is_fleet_copy = false;
  std::string boot_id;
  std::istringstream(line) >> commits >> synced_commits >> is_fleet_copy >> boot_id;
  if (line + '\n' != mark_line(commits, synced_commits, is_fleet_copy, boot_id))
    return std::nullopt;
  const bool same_boot = boot_id != kUnknownBoot && boot_id == this_boot;
  return Reading{same_boot ? commits : synced_commits, is_fleet_copy};
}

CommitMark::CommitMark(const std::filesystem::path& folder, bool is_fleet_copy,
                       std::int64_t commits)
    : boot_id_(current_boot_id()), is_fleet_copy_(is_fleet_copy), commits_(commits) {
  const std::filesystem::path path = folder / kFileName;
  file_ = FileDescriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file_) throw_errno("open " + printable(path.native()));
  write();
}

void CommitMark::note_commit(std::int64_t commits, bool synced) {
  commits_ = commits;
  if (synced) synced_commits_ = commits;
  write();
}

void CommitMark::note_clean_stop() { note_commit(0, true); }

void CommitMark::write() const {
  const std::string line = mark_line(commits_, synced_commits_, is_fleet_copy_, boot_id_);
  // A failure leaves a mark that lags, which is no reason to fail a commit that is stored.
  std::ignore = ::pwrite(file_.get(), line.data(), line.size(), 0);
}

}  // namespace headgate::sqlite
