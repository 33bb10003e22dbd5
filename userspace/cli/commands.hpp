#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "cli/invocation.hpp"

namespace headgate::cli {

struct Flag {
  std::string_view name;
  char letter = 0;
  std::string_view value;  // its name in the help; empty for a switch
  std::string_view help;
  const char* variable = nullptr;  // of the environment
};

struct Command {
  std::string_view name;      // one word or two
  std::string_view operands;  // as in the help: "", "ID", or "[TARGET...]" for any number
  std::string_view summary;
  void (*run)(const Invocation&);
  std::vector<Flag> flags;
};

// The one list behind parsing and the help.
std::span<const Command> commands();
std::span<const Flag> common_flags();

void run(const Invocation& invocation);
void validate(const Invocation& invocation);
void reload(const Invocation& invocation);
void status(const Invocation& invocation);
void stats(const Invocation& invocation);
void top(const Invocation& invocation);
void floods(const Invocation& invocation);
void ban(const Invocation& invocation);
void unban(const Invocation& invocation);
void bans(const Invocation& invocation);
void key_add(const Invocation& invocation);
void key_import(const Invocation& invocation);
void key_set(const Invocation& invocation);
void key_rotate(const Invocation& invocation);
void key_suspend(const Invocation& invocation);
void key_resume(const Invocation& invocation);
void key_remove(const Invocation& invocation);
void key_list(const Invocation& invocation);
void tenant_set(const Invocation& invocation);
void tenant_suspend(const Invocation& invocation);
void tenant_resume(const Invocation& invocation);
void tenant_remove(const Invocation& invocation);
void tenant_list(const Invocation& invocation);
void backup(const Invocation& invocation);
void restore(const Invocation& invocation);
void fleet_join(const Invocation& invocation);
void usage(const Invocation& invocation);
void reset(const Invocation& invocation);
void history(const Invocation& invocation);
void export_usage(const Invocation& invocation);
void anomalies(const Invocation& invocation);
void explain(const Invocation& invocation);
void replay(const Invocation& invocation);
void detach(const Invocation& invocation);

}  // namespace headgate::cli
