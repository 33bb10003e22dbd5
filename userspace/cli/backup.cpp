// The commands for the state as a whole: backup, restore and fleet join.

#include "daemon/backup.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <utility>

#include <boost/json/parse.hpp>

#include "accounts/open_account_store.hpp"
#include "base/data_file.hpp"
#include "base/file_descriptor.hpp"
#include "base/read_to_end.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/control_client.hpp"
#include "cli/table.hpp"
#include "config/load_policy.hpp"
#include "config/secrets.hpp"
#include "daemon/clock_file.hpp"
#include "daemon/restorer.hpp"

namespace headgate::cli {
namespace {

bool is_backup_file(const std::filesystem::path& path) {
  std::error_code unreadable;
  if (!std::filesystem::is_regular_file(path, unreadable)) return false;
  std::string head(kBackupMagic.size(), '\0');
  std::ifstream(path).read(head.data(), std::ssize(head));
  return head == kBackupMagic;
}

bool is_other_file(const std::filesystem::path& path) {
  std::error_code unreadable;
  if (!std::filesystem::exists(path, unreadable) || is_backup_file(path)) return false;
  return std::filesystem::file_size(path, unreadable) != 0;
}

// Only its owner can read it, and an earlier file stays whole until this one is on the disk.
void write_private_file(const std::filesystem::path& path, std::string_view bytes,
                        const std::string& action) {
  std::string partial = path.native() + ".XXXXXX";
  const FileDescriptor file(::mkostemp(partial.data(), O_CLOEXEC));
  if (!file) throw_errno(action);
  try {
    while (!bytes.empty()) {
      const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
      if (written < 0) throw_errno(action);
      bytes.remove_prefix(written);
    }
    if (::fsync(file.get()) != 0 || std::rename(partial.c_str(), path.c_str()) != 0)
      throw_errno(action);
  } catch (const std::system_error&) {
    ::unlink(partial.c_str());
    throw;
  }
  const FileDescriptor folder(::open(path.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  if (folder) ::fsync(folder.get());
}

// A backup may be larger than any data file. Whatever else is given is read as one, within bounds.
std::string read_backup_file(const std::filesystem::path& path) {
  if (!is_backup_file(path)) return read_data_file(path);
  const std::string action = "read " + config::path_unless_secret(path);
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw_errno(action);
  return read_to_end(file, action);
}

// Returns the counts.
json::object save_backup(const Invocation& invocation, const std::filesystem::path& given,
                         bool with_quotas) {
  const std::string shown_path = config::path_unless_secret(given);
  std::error_code error;
  const auto path = std::filesystem::weakly_canonical(std::filesystem::absolute(given), error);
  if (error) throw std::system_error(error, "cannot write " + shown_path);
  if (is_other_file(path))
    throw InputError(shown_path + " exists, and is not a backup", "give another name");
  const std::string bytes =
      exchange_with_daemon(invocation, "GET", fmt::format("/v1/backup?quotas={}", with_quotas), {});
  json::object counts = read_backup(bytes).counts();
  write_private_file(path, bytes, "write " + shown_path);
  return counts;
}

std::string describe_backup(const json::value& counts) {
  return fmt::format("keys: {}, tenants: {}, bans: {}, quotas: {}", shown(counts.at("keys")),
                     shown(counts.at("tenants")), shown(counts.at("bans")),
                     shown(counts.at("quotas")));
}

// The way out for a lone host that refuses to start on a damaged database.
json::object restore_without_daemon(const Invocation& invocation, Backup backup) {
  const PolicyPtr policy = load_policy({invocation.paths.config, {}}).policy;
  if (policy->store.redis)
    throw NoDaemon("no daemon answers, and a fleet is restored through one of its hosts: start it");
  ClockFile::resume_from(invocation.paths.state_dir);
  check_backup_tiers(backup, *policy);
  if (!invocation.has("force")) check_backup_bans(backup, AccountCache(), *policy, {});
  StateDatabase database(invocation.paths.state_dir, StateDatabase::OnDamage::kSetAside);
  AccountCache account_cache;
  const auto account_store = open_account_store(policy->store, database, account_cache, system_now);
  Counters counters(policy->store, &database, system_now);
  counters.follow_renames(*policy);
  json::object counts =
      Restorer(invocation.paths.state_dir, account_cache, *account_store, counters)
          .restore(std::move(backup));
  counts.emplace("warnings", json::array())
      .first->value()
      .as_array()
      .emplace_back(fmt::format("no daemon answers, so this went into the folder {}",
                                printable(invocation.paths.state_dir.native())));
  return counts;
}

}  // namespace

void backup(const Invocation& invocation) {
  if (invocation.operands.front() == "-")
    throw InputError("a backup cannot go to the standard output", "give the name of a file");
  const json::value counts =
      save_backup(invocation, invocation.operands.front(), !invocation.has("no-quotas"));
  invocation.report(counts, [&] { fmt::print("Saved ({})\n", describe_backup(counts)); });
}

void restore(const Invocation& invocation) {
  const std::string bytes = read_backup_file(invocation.operands.front());
  json::value counts;
  try {
    counts = json::parse(exchange_with_daemon(
        invocation, "POST", fmt::format("/v1/restore?force={}", invocation.has("force")), bytes));
  } catch (const NoDaemon&) {
    counts = restore_without_daemon(invocation, read_backup(bytes));
  }
  invocation.report(counts, [&] { fmt::print("Restored ({})\n", describe_backup(counts)); });
}

void fleet_join(const Invocation& invocation) {
  // The daemon itself has given up the right to make files.
  const std::filesystem::path path =
      invocation.paths.state_dir /
      fmt::format("before-join-{}.backup", system_now().time_since_epoch().count());
  save_backup(invocation, path, false);
  json::value result;
  try {
    result = ask_daemon(invocation, "POST", "/v1/fleet/join",
                        json::object{{"merge", invocation.has("merge")}, {"backed_up", true}});
  } catch (const Conflict&) {
    std::filesystem::remove(path);
    throw;
  }
  result.as_object()["backup"] = path.native();
  invocation.report(result, [&] {
    fmt::print("Joined the fleet (keys: {}). What this host had before is in {}\n",
               shown(result.at("keys")), printable(path.native()));
  });
}

}  // namespace headgate::cli
