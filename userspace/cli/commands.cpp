#include "cli/commands.hpp"

#include <array>

namespace headgate::cli {
namespace {

constexpr Flag kInterfaceFlag{"interface", 'i', "IFACE",
                              "Filter this interface, instead of edge.interfaces. Repeatable."};
constexpr Flag kTierFlag{"tier", 0, "TIER", "The plan."};
constexpr Flag kTenantFlag{"tenant", 0, "ID", "The account that the key belongs to."};
constexpr Flag kFromFlag{
    "from", 0, "DATE",
    "The first day in UTC, as 2026-01-01, or an hour, as 2026-01-01T00:00+01:00."};
constexpr Flag kToFlag{"to", 0, "DATE", "The last day, which is included, or the hour to stop at."};
constexpr Flag kExpiresFlag{"expires", 0, "WHEN", "A duration such as 90d, a date, or never."};
constexpr Flag kLimitFlag{"limit", 0, "NAME=RATE",
                          "Override a limit, as quota=8/month; NAME= undoes it. Repeatable."};

std::vector<Command> daemon_commands() {
  return {
      {"run", "", "Run the daemon in the foreground.", run, {kInterfaceFlag}},
      {"validate", "", "Check the configuration and its data files.", validate, {kInterfaceFlag}},
      {"reload", "", "Have the daemon apply its configuration again.", reload},
      {"status", "", "Show attachments, the store and the age of the data.", status},
      {"stats", "", "Show the counters.", stats},
      {"top", "", "Watch rates and the heaviest sources live; q quits.", top},
      {"floods", "", "List current and recent floods, and what was done.", floods},
      {"ban",
       "[TARGET...]",
       "Drop all traffic of addresses or CIDRs.",
       ban,
       {{"for", 0, "DURATION", "How long, such as 10min. Until lifted if omitted."},
        {"reason", 0, "TEXT", "Why, for whoever lists the bans."},
        {"file", 0, "FILE", "Also ban the addresses and CIDRs in this list."},
        {"service", 0, "NAME", "Only this service of a cloud's range file."},
        {"region", 0, "NAME", "Only this region of a cloud's range file."},
        {"force", 0, "", "Go ahead even if it could cut off a host, or much of the internet."},
        {"shorten", 0, "", "Replace a longer ban on the same target."}}},
      {"unban", "TARGET", "Lift a ban.", unban},
      {"bans", "", "List the bans, and why each exists.", bans},
  };
}

std::vector<Command> account_commands() {
  return {
      {"key add",
       "",
       "Make a key and print its secret, once.",
       key_add,
       {{"id", 0, "ID", "Its name in logs and commands. Random if omitted."},
        kTierFlag,
        kTenantFlag,
        kExpiresFlag,
        kLimitFlag}},
      {"key import",
       "FILE",
       "Add or update keys from CSV: key or sha256, tier[,id][,tenant][,status][,expires].",
       key_import,
       {{"force", 0, "", "Accept secrets of under 16 characters."}}},
      {"key set",
       "ID",
       "Change a key's tier, tenant, expiry or limits.",
       key_set,
       {kTierFlag, kTenantFlag, kExpiresFlag, kLimitFlag}},
      {"key rotate",
       "ID",
       "Give a key a new secret and print it, once.",
       key_rotate,
       {{"overlap", 0, "DURATION",
         "How long the old secret works too; 24h if omitted, 0 for not."}}},
      {"key suspend", "ID", "Refuse a key with 403.", key_suspend},
      {"key resume", "ID", "End a key's suspension.", key_resume},
      {"key remove", "ID", "Remove a key.", key_remove},
      {"key list",
       "",
       "List the keys, and when each was last used.",
       key_list,
       {{"tier", 0, "TIER", "Only those in this tier, also through their tenant."},
        {"tenant", 0, "ID", "Only those of this account."}}},
      {"tenant set",
       "ID",
       "Set the plan of a whole account.",
       tenant_set,
       {kTierFlag,
        kLimitFlag,
        {"cycle-start", 0, "DATE", "Its monthly quotas turn on this date's day of the month."},
        {"timezone", 0, "ZONE", "Its quotas turn at midnight there, as Europe/Berlin."}}},
      {"tenant suspend", "ID", "Refuse all of an account's keys and users with 403.",
       tenant_suspend},
      {"tenant resume", "ID", "End an account's suspension.", tenant_resume},
      {"tenant remove", "ID", "Forget an account's plan, and its suspension.", tenant_remove},
      {"tenant list", "", "List the accounts.", tenant_list},
  };
}

std::vector<Command> usage_and_file_commands() {
  return {
      {"usage", "SUBJECT",
       "Show the use of key:ID, user:ID, tenant-user:TENANT/ID, tenant:ID, ip:ADDRESS, "
       "total:api, total:tier:NAME, total:route:NAME or envoy:DOMAIN,KEY=VALUE.",
       usage},
      {"reset", "SUBJECT", "Give a subject its whole allowance back.", reset},
      {"history",
       "SUBJECT",
       "Draw the use of a key, user or tenant over time, and what refused it.",
       history,
       {kFromFlag, kToFlag, {"by", 0, "PERIOD", "day, for 30 days by default, or hour, for 48."}}},
      {"export",
       "",
       "Write everybody's use as CSV, for invoices.",
       export_usage,
       {kFromFlag,
        kToFlag,
        {"by", 0, "GROUP", "day splits the rows, and tenant sums them. Repeatable."},
        {"partial", 0, "", "Go ahead even if this host may lack some of the use."}}},
      {"anomalies", "", "List the keys that are far above their normal rate.", anomalies},
      {"backup",
       "FILE",
       "Save the keys, tenants, bans and quotas.",
       backup,
       {{"no-quotas", 0, "", "Leave out the quotas, so that Redis is not needed."}}},
      {"restore",
       "FILE",
       "Bring back all that a backup holds, on every host.",
       restore,
       {{"force", 0, "", "Go ahead even if its bans could cut off a host."}}},
      {"fleet join",
       "",
       "Leave this host's fleet for the one in its Redis.",
       fleet_join,
       {{"merge", 0, "", "Add this host's keys, tenants and bans to that fleet's."}}},
      {"explain",
       "ADDRESS",
       "Show what the configuration does to a packet.",
       explain,
       {{"protocol", 0, "P", "tcp, udp or icmp. With --port or --syn, tcp if omitted."},
        {"port", 0, "N", "The destination port."},
        {"syn", 0, "", "The packet opens a TCP connection."}}},
      {"replay",
       "FILE",
       "Try the configuration on a packet capture or an access log.",
       replay,
       {{"suggest", 0, "SHARE", "Print limits that this share of clients stays under, as 99%."},
        {"to", 0, "CIDR", "Of a capture, only the packets to these addresses. Repeatable."},
        {"keys", 0, "FILE", "The tiers of a log's API keys, as for `key import`."}}},
      {"detach", "", "Remove the XDP program and its pins.", detach},
  };
}

}  // namespace

std::span<const Flag> common_flags() {
  static constexpr auto kFlags = std::to_array<Flag>({
      {"config", 'c', "FILE", "The configuration.", "HEADGATE_CONFIG"},
      {"socket", 0, "PATH", "The daemon's control socket.", "HEADGATE_SOCKET"},
      {"state-dir", 0, "DIR", "Where keys, bans and quotas are kept.", "HEADGATE_STATE_DIR"},
      {"pin-dir", 0, "DIR", "Where the edge's maps are pinned.", "HEADGATE_PIN_DIR"},
      {"json", 0, "", "Report as JSON."},
      {"help", 'h', "", "Describe the command."},
      {"version", 0, "", "Print the version."},
  });
  return kFlags;
}

std::span<const Command> commands() {
  static const std::vector<Command> kCommands = [] {
    std::vector<Command> all;
    for (const auto& group : {daemon_commands(), account_commands(), usage_and_file_commands()})
      all.insert(all.end(), group.begin(), group.end());
    return all;
  }();
  return kCommands;
}

}  // namespace headgate::cli
