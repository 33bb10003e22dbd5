#include "replay/replay.hpp"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/number.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/key_file.hpp"
#include "cli/replay_view.hpp"
#include "config/load_policy.hpp"

namespace headgate::cli {
namespace {

// One line on standard error, if that is a terminal, gone when the object is.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (is_shown_) std::fputs("\r\x1b[K", stderr);
  }

  void show(std::uint64_t read_bytes, std::uint64_t size_bytes) {
    constexpr std::uint64_t kWidth = 30;
    const auto now = std::chrono::steady_clock::now();
    if (!is_shown_ || now < next_at_) return;
    next_at_ = now + std::chrono::milliseconds(100);
    std::string line = fmt::format("{} MB", read_bytes / 1'000'000);
    if (size_bytes != 0) {
      const std::uint64_t percent = std::min(read_bytes, size_bytes) * 100 / size_bytes;
      line = fmt::format("[{:<{}}] {:>3}%  {}", std::string(percent * kWidth / 100, '#'), kWidth,
                         percent, line);
    }
    std::fprintf(stderr, "\r%s\x1b[K", line.c_str());
  }

 private:
  bool is_shown_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point next_at_;
};

double parse_share(std::string_view written) {
  std::string_view text = trim(written);
  const bool has_sign = text.ends_with('%');
  if (has_sign) text = trim(text.substr(0, text.size() - 1));
  const double number = parse_number<double>(text).value_or(0);
  // A bare 1 could be one in a hundred, or all.
  const bool is_share = number > 0 && number <= 100 && (has_sign || number != 1);
  if (!is_share) {
    throw InputError(quote_unless_secret(written) + " is not a share of clients",
                     "write a percentage above 0, such as --suggest 99.9%");
  }
  return has_sign || number > 1 ? number / 100 : number;
}

AddressSet parse_destinations(const std::vector<std::string>& texts) {
  std::vector<Range> ranges;
  for (const std::string& text : texts) {
    const auto prefix = parse_prefix(trim(text));
    if (!prefix)
      throw InputError(quote_unless_secret(text) + " is not an address or a CIDR",
                       "give --to once for each");
    ranges.push_back(prefix->range());
  }
  return AddressSet(std::move(ranges));
}

// Those that would work after an import into an empty daemon.
std::vector<ApiKey> read_replayed_keys(const std::string& path, const Policy& policy) {
  std::vector<ApiKey> keys;
  std::set<std::string> ids;
  std::set<SecretHash> secrets;
  const Instant now = system_now();
  read_key_file(path, [&](const KeyRow& row) {
    const Location where{path, row.line};
    ApiKey key{std::string(row.id.value_or("")), row.sha256.value_or(hash_secret(row.secret)),
               std::string(row.tier.value_or("")), std::string(row.tenant.value_or(""))};
    if ((row.sha256 || !row.secret.empty()) && !secrets.insert(key.secret_hash).second)
      throw InputError(where, "an earlier row has the same key");
    if (!row.status.works_at(now)) return;
    // The report shows ids.
    if (key.id.empty() || hash_secret(key.id) == key.secret_hash)
      key.id = fmt::format("line-{}", row.line);
    if (!ids.insert(key.id).second) throw InputError(where, "an earlier row has the same id");
    if (!key.tier.empty() && !policy.tiers.contains(key.tier)) {
      const auto alike = std::ranges::find_if(policy.tiers, [&](const auto& tier) {
        return equal_ignoring_case(tier.first, key.tier);
      });
      // The row is not shown: with its columns mixed up, any of them could be the secret.
      if (alike == policy.tiers.end())
        throw InputError(where, "the configuration does not have this row's tier");
      key.tier = alike->first;
    }
    keys.push_back(std::move(key));
  });
  return keys;
}

replay::Report replay_with_progress(const std::string& path, const replay::Options& options) {
  ProgressBar bar;
  replay::Input input(path, [&](std::uint64_t read_bytes, std::uint64_t size_bytes) {
    bar.show(read_bytes, size_bytes);
  });
  return replay::replay_file(input, options);
}

}  // namespace

void replay(const Invocation& invocation) {
  const auto& config = invocation.paths.config;
  const LoadedPolicy loaded = load_policy({config});
  replay::Options options{.policy = loaded.policy,
                          .destinations = parse_destinations(invocation.values("to"))};
  if (const auto share = invocation.value("suggest"))
    options.suggest_for_share = parse_share(*share);
  if (const auto keys = invocation.value("keys"))
    options.keys = read_replayed_keys(*keys, *loaded.policy);

  // The limiter would log the refusals and bans as if they were real.
  spdlog::set_level(spdlog::level::off);
  replay::Report report = replay_with_progress(invocation.operands.front(), options);
  report.warnings.insert(report.warnings.begin(), loaded.warnings.begin(), loaded.warnings.end());

  json::object result = replay_as_json(report);
  if (options.suggest_for_share) {
    result["suggestion"] = suggestion_as_json(report, *options.suggest_for_share,
                                              config ? loaded.files.at(*config) : "");
  }
  invocation.report(result, [&] {
    if (options.suggest_for_share)
      fmt::print("{}", text_of(result.at("suggestion").at("configuration")));
    else
      print_replay(result);
    print_unreadable(result);
  });
}

}  // namespace headgate::cli
