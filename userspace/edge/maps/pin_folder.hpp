#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "base/file_descriptor.hpp"

namespace headgate {

// A daemon that was just killed takes a moment to let go. Returns whether `try_lock` succeeded.
bool lock_patiently(const std::function<bool()>& try_lock);

// The folder in which the maps outlive the daemon, held against other daemons.
class PinFolder {
 public:
  // Mounts a BPF filesystem at /sys/fs/bpf if the folder is there and it has none. Throws if
  // privileges are missing, if it is on another filesystem, or if another daemon holds it.
  explicit PinFolder(const std::filesystem::path& path);
  PinFolder(const PinFolder&) = delete;
  PinFolder& operator=(const PinFolder&) = delete;
  ~PinFolder();

  // What the programs of this folder carry in hg_control.owner.
  [[nodiscard]] std::uint64_t owner() const;
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // Whether this object made the folder.
  [[nodiscard]] bool is_new() const { return is_new_; }

  // Comes before the calls below. Throws if the folder holds the state of a later release. If it
  // holds that of an older one, new pins are drafts until finish_migration(), so that the older
  // release can still start after a failed upgrade.
  void begin();
  void finish_migration();

  // These two are empty if there is no such pin.
  [[nodiscard]] FileDescriptor open(const std::string& name) const;
  [[nodiscard]] FileDescriptor open_older(const std::string& name) const;
  // The map that bpf/maps.h declares under this name. Throws if the pinned one is another. A
  // name with a dot, which no pin may have, needs a `pin_name`.
  [[nodiscard]] FileDescriptor open_or_create(const char* name,
                                              const char* pin_name = nullptr) const;
  void pin(const std::string& name, int map) const;
  void rename(const std::string& from, const std::string& to) const;
  void unpin(const std::string& name) const;

  // The state of every version, and the folder itself if nothing else is in it.
  void remove() const;

 private:
  std::filesystem::path path_;
  std::filesystem::path state_folder_;
  FileDescriptor lock_;
  bool migrating_ = false;
  bool is_new_ = false;
};

}  // namespace headgate
