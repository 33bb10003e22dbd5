#include "daemon/staged_restore.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <stdexcept>
#include <string_view>

#include "base/read_to_end.hpp"
#include "counters/counters.hpp"
#include "counters/packing.hpp"

namespace headgate {
namespace {

constexpr const char* kStagedRestoreName = "staged-restore";
// The first byte, which is written last.
constexpr std::string_view kStagedMark = "s";
constexpr std::string_view kCommittedMark = "c";

void write_durably(const FileDescriptor& file, off_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::pwrite(file.get(), bytes.data(), bytes.size(), offset);
    if (written < 0) throw_errno("write to the state folder");
    bytes.remove_prefix(written);
    offset += written;
  }
  if (::fdatasync(file.get()) != 0) throw_errno("write to the state folder");
}

}  // namespace

StagedRestoreFile::StagedRestoreFile(const std::filesystem::path& state_dir)
    : file_(::open((state_dir / kStagedRestoreName).c_str(),
                   O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)) {}

std::optional<StagedRestore> StagedRestoreFile::read() const {
  if (!file_ || ::lseek(file_.get(), 0, SEEK_SET) != 0) return std::nullopt;
  const std::string bytes = read_to_end(file_, "read the staged restore");
  StagedRestore staged{.committed = bytes.starts_with(kCommittedMark)};
  if (!staged.committed && !bytes.starts_with(kStagedMark)) return std::nullopt;
  std::string_view rest = std::string_view(bytes).substr(1);
  try {
    for (auto left = unpack<std::uint64_t>(rest); left > 0; --left)
      staged.changed_records.push_back(unpack<std::uint64_t>(rest));
    Counters::check_quotas(rest);
  } catch (const std::runtime_error&) {
    spdlog::warn("the quotas of an unfinished restore are damaged; restore that backup again");
    return std::nullopt;
  }
  staged.quotas = rest;
  return staged;
}

void StagedRestoreFile::write(const StagedRestore& staged) {
  if (!file_) throw std::runtime_error("the state folder could not be written to at the start");
  clear();
  std::string head(1, '\0');
  pack<std::uint64_t>(head, staged.changed_records.size());
  for (const std::uint64_t hash : staged.changed_records) pack(head, hash);
  write_durably(file_, 0, head);
  write_durably(file_, std::ssize(head), staged.quotas);
  write_durably(file_, 0, kStagedMark);
}

void StagedRestoreFile::mark_committed() { write_durably(file_, 0, kCommittedMark); }

void StagedRestoreFile::clear() {
  if (file_ && (::ftruncate(file_.get(), 0) != 0 || ::fdatasync(file_.get()) != 0))
    throw_errno("write to the state folder");
}

}  // namespace headgate
