#include "daemon/privileges.hpp"

#include <grp.h>
#include <pwd.h>
#include <spdlog/spdlog.h>
#include <sys/capability.h>
#include <sys/prctl.h>

#include <memory>

#include "base/file_descriptor.hpp"

namespace headgate {
namespace {

constexpr const char* kDaemonAccount = "headgate";

void leave_root() {
  const passwd* user = getpwnam(kDaemonAccount);
  const bool is_own_user = user != nullptr;
  if (!is_own_user) user = getpwnam("nobody");
  // Its own user keeps its groups, one of which may give access to Redis's socket.
  // A container may map no other user, or grant no right to change. Capabilities go regardless.
  if (user == nullptr ||
      (is_own_user ? initgroups(kDaemonAccount, user->pw_gid) : setgroups(0, nullptr)) != 0 ||
      setgid(user->pw_gid) != 0 || setuid(user->pw_uid) != 0)
    spdlog::warn(
        "cannot become the user headgate or nobody; serving as root, without capabilities");
}

}  // namespace

void share_with_daemon_group(const std::filesystem::path& path) {
  const group* shared = geteuid() == 0 ? getgrnam(kDaemonAccount) : nullptr;
  if (shared != nullptr && chown(path.c_str(), static_cast<uid_t>(-1), shared->gr_gid) != 0)
    throw_errno("give " + path.string() + " to the group headgate");
}

void drop_privileges() {
  // Emptying the bounding set itself takes a capability. Without it, no_new_privs does the job.
  for (cap_value_t capability = 0; capability < cap_max_bits(); ++capability)
    cap_drop_bound(capability);
  if (geteuid() == 0) leave_root();
  const std::unique_ptr<_cap_struct, decltype(&cap_free)> none(cap_init(), cap_free);
  if (cap_set_proc(none.get()) != 0) throw_errno("give up capabilities");
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) throw_errno("forbid new privileges");
}

}  // namespace headgate
