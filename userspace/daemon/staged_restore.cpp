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

std::string StagedRestore::pack_head() const {
  std::string head;
  pack(head, id);
  pack_instant(head, began_at);
  pack<std::uint64_t>(head, changed_records.size());
  for (const std::uint64_t hash : changed_records) pack(head, hash);
  return head;
}

std::optional<StagedRestore> StagedRestore::unpack(std::string_view bytes) {
  try {
    StagedRestore staged{.id = headgate::unpack<std::uint64_t>(bytes),
                         .began_at = unpack_instant(bytes)};
    for (auto left = headgate::unpack<std::uint64_t>(bytes); left > 0; --left)
      staged.changed_records.push_back(headgate::unpack<std::uint64_t>(bytes));
    Counters::check_quotas(bytes);
    staged.quotas = bytes;
    return staged;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

StagedRestoreFile::StagedRestoreFile(const std::filesystem::path& state_dir)
    : file_(::open((state_dir / kStagedRestoreName).c_str(),
                   O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)) {}

std::optional<StagedRestore> StagedRestoreFile::read() const {
  if (!file_ || ::lseek(file_.get(), 0, SEEK_SET) != 0) return std::nullopt;
  const std::string bytes = read_to_end(file_, "read the staged restore");
  if (!bytes.starts_with(kCommittedMark) && !bytes.starts_with(kStagedMark)) return std::nullopt;
  std::optional<StagedRestore> staged = StagedRestore::unpack(std::string_view(bytes).substr(1));
  if (staged) {
    staged->committed = bytes.starts_with(kCommittedMark);
  } else {
    spdlog::warn("the quotas of an unfinished restore are damaged; restore that backup again");
  }
  return staged;
}

void StagedRestoreFile::write(const StagedRestore& staged) {
  if (!file_) throw std::runtime_error("the state folder could not be written to at the start");
  clear();
  const std::string head = '\0' + staged.pack_head();
  write_durably(file_, 0, head);
  write_durably(file_, std::ssize(head), staged.quotas);
  write_durably(file_, 0, kStagedMark);
}

// It is empty while this host finishes another's restore.
void StagedRestoreFile::mark_committed() {
  if (::lseek(file_.get(), 0, SEEK_END) > 0) write_durably(file_, 0, kCommittedMark);
}

void StagedRestoreFile::clear() {
  if (file_ && (::ftruncate(file_.get(), 0) != 0 || ::fdatasync(file_.get()) != 0))
    throw_errno("write to the state folder");
}

}  // namespace headgate
