#include "cli/command_line.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"

namespace headgate::cli {
namespace {

namespace fs = std::filesystem;
namespace po = boost::program_options;

// The flags of every command, since the command is known only after parsing.
po::options_description all_flags() {
  po::options_description known;
  const auto add = [&](const Flag& flag) {
    std::string names(flag.name);
    if (known.find_nothrow(names, false) != nullptr) return;
    if (flag.letter != 0) names += {',', flag.letter};
    if (flag.value.empty())
      known.add_options()(names.c_str(), "");
    else
      known.add_options()(names.c_str(), po::value<std::string>(), "");
  };
  for (const Flag& flag : common_flags()) add(flag);
  for (const Command& command : commands()) {
    for (const Flag& flag : command.flags) add(flag);
  }
  return known;
}

std::optional<std::string> environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

Paths default_paths() {
  Paths paths{"/etc/headgate/headgate.yaml", kSystemSocket, "/var/lib/headgate",
              "/sys/fs/bpf/headgate"};
  if (geteuid() == 0) return paths;

  const fs::path home = environment("HOME").value_or(".");
  paths.config =
      environment("XDG_CONFIG_HOME").value_or(home / ".config") + "/headgate/headgate.yaml";
  const std::string state = environment("XDG_STATE_HOME").value_or(home / ".local/state");
  paths.state_dir = state + "/headgate";
  paths.socket = environment("XDG_RUNTIME_DIR").value_or(state) + "/headgate/control.sock";
  return paths;
}

Paths chosen_paths(const Invocation& invocation) {
  Paths paths = default_paths();
  // A default file that cannot be looked at is not an absent one: reading it will say why.
  std::error_code error;
  if (!fs::exists(*paths.config, error) && !error) paths.config.reset();
  const auto choose = [&](std::string_view flag, auto& path) {
    const auto given = invocation.value(flag);
    if (given && given->empty()) throw InputError(fmt::format("--{} is empty", flag));
    if (given) path = fs::absolute(*given).lexically_normal();
  };
  choose("config", paths.config);
  choose("socket", paths.socket);
  choose("state-dir", paths.state_dir);
  choose("pin-dir", paths.pin_dir);
  return paths;
}

}  // namespace

Invocation parse_command_line(int argc, const char* const* argv) {
  Invocation invocation;
  try {
    // An abbreviation that works today would break when a flag is added.
    const int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
    const auto known = all_flags();
    for (const auto& option :
         po::command_line_parser(argc, argv).options(known).style(style).run().options) {
      auto& values =
          option.position_key >= 0 ? invocation.operands : invocation.flags[option.string_key];
      values.insert(values.end(), option.value.begin(), option.value.end());
    }
  } catch (const po::error& error) {
    throw InputError(printable(mask_secret_words(error.what())), "see `headgate --help`");
  }
  for (const Flag& flag : common_flags()) {
    if (flag.variable == nullptr) continue;
    if (const auto value = environment(flag.variable))
      invocation.flags.emplace(flag.name, std::vector{*value});
  }
  invocation.paths = chosen_paths(invocation);
  return invocation;
}

}  // namespace headgate::cli
