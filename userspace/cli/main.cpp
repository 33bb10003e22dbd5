#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <iterator>

#include "base/file_descriptor.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "cli/command_line.hpp"
#include "cli/commands.hpp"
#include "cli/help.hpp"
#include "config/secrets.hpp"
#include "daemon/logging.hpp"

namespace headgate::cli {
namespace {

constexpr int kExitFailed = 1;
constexpr int kExitBadInput = 2;

// Removes the command's name from the front of the operands.
const Command* take_command(std::vector<std::string>& operands) {
  std::string name;
  for (auto word = operands.begin(); word != operands.end() && word - operands.begin() < 2;) {
    name += (name.empty() ? "" : " ") + *word++;
    const auto found = std::ranges::find(commands(), name, &Command::name);
    if (found == commands().end()) continue;
    operands.erase(operands.begin(), word);
    return &*found;
  }
  return nullptr;
}

void check_arguments(const Command& command, const Invocation& invocation) {
  const std::string hint = "usage: " + synopsis(command);
  for (const auto& [name, values] : invocation.flags) {
    if (std::ranges::count(command.flags, name, &Flag::name) == 0 &&
        std::ranges::count(common_flags(), name, &Flag::name) == 0)
      throw InputError(fmt::format("`{}` has no flag --{}", command.name, name), hint);
  }
  if (command.operands.ends_with("...]")) return;
  const std::size_t wanted = command.operands.empty() ? 0 : 1;
  if (invocation.operands.size() > wanted)
    throw InputError("unexpected argument " + quote_unless_secret(invocation.operands[wanted]),
                     hint);
  if (wanted == 1 && (invocation.operands.empty() || invocation.operands.front().empty()))
    throw InputError(fmt::format("{} is missing", command.operands), hint);
}

// Errors name their file, and a key that is given in place of a key file must not be named.
void check_file_names(const Command& command, const Invocation& invocation) {
  std::vector<std::string> names;
  if (command.name == "key import" || command.name == "replay" || command.name == "restore")
    names = invocation.operands;
  for (const char* flag : {"config", "file", "keys"})
    std::ranges::copy(invocation.values(flag), std::back_inserter(names));
  for (const std::string& name : names) {
    std::error_code error;
    if (may_be_secret(name) && !config::looks_like_path(name) &&
        !std::filesystem::exists(name, error) && !error)
      throw InputError("there is no file " + quote_unless_secret(name),
                       "usage: " + synopsis(command));
  }
}

void answer_without_command(const std::vector<std::string>& words, bool wants_help) {
  const std::string group = words.empty() ? "" : words.front() + " ";
  std::vector<std::string_view> choices;
  for (const Command& command : commands()) {
    if (command.name.starts_with(group)) choices.push_back(command.name);
  }
  if (choices.empty())
    throw InputError("unknown command " + quote_unless_secret(words.front()),
                     "see `headgate --help`");
  if (!wants_help)
    throw InputError("which command?", fmt::format("one of: {}", fmt::join(choices, ", ")));
  print_overview(group);
}

void dispatch(Invocation invocation) {
  if (invocation.has("version")) {
    fmt::print("headgate {}\n", HEADGATE_VERSION);
    return;
  }
  auto& operands = invocation.operands;
  const bool help_as_word = !operands.empty() && operands.front() == "help";
  if (help_as_word) operands.erase(operands.begin());
  const bool wants_help = help_as_word || invocation.has("help");

  const Command* command = take_command(operands);
  if (command == nullptr) {
    answer_without_command(operands, wants_help);
  } else if (wants_help) {
    print_help(*command);
  } else {
    check_arguments(*command, invocation);
    check_file_names(*command, invocation);
    command->run(invocation);
  }
}

int report_failure(const char* prefix, const std::exception& error, int exit_status) {
  std::fprintf(stderr, "%s%s\n", prefix, error.what());
  return exit_status;
}

}  // namespace
}  // namespace headgate::cli

int main(int argc, char** argv) {
  using namespace headgate;
  try {
    start_logging();
    cli::dispatch(cli::parse_command_line(argc, argv));
    // A secret is printed only once, so a full disk must not pass for success.
    if (std::fflush(stdout) != 0) throw_errno("write the output");
    return 0;
  } catch (const InputError& error) {
    return cli::report_failure("", error, cli::kExitBadInput);
  } catch (const std::exception& error) {
    return cli::report_failure("error: ", error, cli::kExitFailed);
  }
}
