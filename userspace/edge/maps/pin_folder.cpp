#include "edge/maps/pin_folder.hpp"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/statfs.h>

#include <algorithm>
#include <thread>

#include "base/text.hpp"
#include "edge/capabilities.hpp"
#include "edge/compile/compiled_plan.hpp"
#include "edge/maps/bpf_map.hpp"
#include "headgate/state.h"

namespace headgate {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStatePrefix = "state-v";
constexpr const char* kOlderState = "state-v1";
constexpr const char* kDraftState = "draft";

std::string current_state() { return std::string(kStatePrefix) + std::to_string(HG_STATE_VERSION); }

FileDescriptor open_pin(const fs::path& pin) {
  FileDescriptor map(bpf_obj_get(pin.c_str()));
  if (!map && errno != ENOENT) throw_errno("open " + pin.string());
  return map;
}

bool is_on_bpf_filesystem(fs::path path) {
  while (!fs::exists(path)) path = path.parent_path();
  struct statfs filesystem{};
  if (::statfs(path.c_str(), &filesystem) != 0) throw_errno("inspect " + path.string());
  return filesystem.f_type == BPF_FS_MAGIC;
}

void require_bpf_filesystem(const fs::path& path) {
  if (is_on_bpf_filesystem(path)) return;
  const fs::path usual = "/sys/fs/bpf";
  if (std::mismatch(usual.begin(), usual.end(), path.begin(), path.end()).first != usual.end()) {
    throw InputError("the pin folder " + quote(path.string()) + " is not on a BPF filesystem",
                     "choose a --pin-dir under /sys/fs/bpf, or mount one there: mount -t bpf bpf " +
                         printable(path.string()));
  }
  if (::mount("bpf", usual.c_str(), "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0700") != 0)
    throw_errno("mount a BPF filesystem at /sys/fs/bpf (mount -t bpf bpf /sys/fs/bpf)");
}

}  // namespace

bool lock_patiently(const std::function<bool()>& try_lock) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 2s;
  while (!try_lock()) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(10ms);
  }
  return true;
}

PinFolder::PinFolder(const fs::path& path) {
  require_privileges_to_attach();
  require_bpf_filesystem(fs::weakly_canonical(fs::absolute(path)));
  is_new_ = fs::create_directories(path);
  if (is_new_) fs::permissions(path, fs::perms::owner_all);
  path_ = fs::canonical(path);
  lock_ = FileDescriptor(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock_) throw_errno("open " + path_.string());
  if (!lock_patiently([&] { return ::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0; })) {
    throw std::runtime_error("another headgate daemon is using the pin folder " +
                             quote(path_.string()) +
                             "\nhint: stop it, or give this one its own --pin-dir");
  }
}

std::uint64_t PinFolder::owner() const { return name_hash(path_.native()); }

// NOLINTNEXTLINE(bugprone-exception-escape): only a failed allocation throws
PinFolder::~PinFolder() {
  std::error_code left_for_the_next_start;
  fs::remove_all(path_ / kDraftState, left_for_the_next_start);
}

void PinFolder::begin() {
  fs::remove_all(path_ / kDraftState);
  // Both exist if a daemon was killed in finish_migration().
  if (fs::exists(path_ / current_state())) fs::remove_all(path_ / kOlderState);
  migrating_ = fs::exists(path_ / kOlderState);
  state_folder_ = path_ / (migrating_ ? kDraftState : current_state());
  for (const auto& entry : fs::directory_iterator(path_)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kStatePrefix) && name != current_state() && name != kOlderState) {
      throw std::runtime_error(
          quote(entry.path().string()) +
          " was pinned by a later release of headgate, whose filter is left as it is\n"
          "hint: start that release, or run \"headgate detach\" to discard its state");
    }
  }
}

void PinFolder::finish_migration() {
  if (!migrating_) return;
  fs::rename(state_folder_, path_ / current_state());
  state_folder_ = path_ / current_state();
  migrating_ = false;
  fs::remove_all(path_ / kOlderState);
}

FileDescriptor PinFolder::open(const std::string& name) const {
  return open_pin(state_folder_ / name);
}

FileDescriptor PinFolder::open_older(const std::string& name) const {
  return open_pin(path_ / kOlderState / name);
}

FileDescriptor PinFolder::open_or_create(const char* name, const char* pin_name) const {
  if (pin_name == nullptr) pin_name = name;
  FileDescriptor map = open(pin_name);
  if (!map) {
    map = create_map(name);
    pin(pin_name, map.get());
  } else if (!is_as_declared(name, map.get())) {
    throw std::runtime_error(std::string("the pinned map ") + pin_name +
                             " is not in a format that this release knows\n"
                             "hint: run \"headgate detach\" to discard the pinned state");
  }
  return map;
}

void PinFolder::pin(const std::string& name, int map) const {
  fs::create_directory(state_folder_);
  const fs::path pin = state_folder_ / name;
  if (bpf_obj_pin(map, pin.c_str()) != 0) throw_errno("pin " + pin.string());
}

void PinFolder::rename(const std::string& from, const std::string& to) const {
  fs::rename(state_folder_ / from, state_folder_ / to);
}

void PinFolder::unpin(const std::string& name) const { fs::remove(state_folder_ / name); }

void PinFolder::remove() const {
  fs::remove_all(path_ / kDraftState);
  for (const auto& entry : fs::directory_iterator(path_))
    if (entry.path().filename().native().starts_with(kStatePrefix)) fs::remove_all(entry);
  std::error_code shared_or_a_mount_point;
  fs::remove(path_, shared_or_a_mount_point);
}

}  // namespace headgate
