#include "edge/attach/attach_transaction.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "edge/attach/native_remedy.hpp"

namespace headgate {

AttachTransaction::AttachTransaction(Interface interface, AttachMode mode)
    : interface_(std::move(interface)),
      mode_(mode),
      bare_ip_(carries_bare_ip(interface_)),
      before_(inspect_hook(interface_.index)) {
  require_traffic_meets_xdp(interface_);
  const bool changes_mode = mode_ != AttachMode::kAuto && mode_ != before_.mode;
  for (const HookedProgram& program : before_.programs) {
    if (program.owner || (before_.dispatcher && !changes_mode)) continue;
    throw std::runtime_error(
        interface_.name + " already runs the XDP program " + quote(program.name) + " (id " +
        std::to_string(program.id) + "), which headgate will not replace\nhint: " +
        (before_.dispatcher
             ? "it runs in the other mode; set edge.mode to auto to run beside it"
             : "remove it, or load it through libxdp (xdp-loader) so that both can run"));
  }
}

void AttachTransaction::stage(const Datapath& datapath, const Generation& generation) {
  const auto open = [&](bool standby) {
    return datapath.open_program(generation, {.bare_ip = bare_ip_, .standby = standby});
  };
  if (before_.root_id != 0) {
    // The kernel runs one mode at a time. A dispatcher whose pins were lost is empty, and in the
    // way.
    if (before_.programs.empty() || (mode_ != AttachMode::kAuto && mode_ != before_.mode)) {
      clear_hook();
    } else {
      if (mode_ == AttachMode::kAuto && before_.mode == AttachMode::kGeneric)
        note_ = "it was already attached in generic mode; set edge.mode to native to try that";
      mode_ = before_.mode;
      if (!before_.dispatcher) {
        replaced_ = open_program_by_id(before_.root_id);
        replacement_ = open(false).load();
        program_id_ = id_of_program(replacement_.get());
        return;
      }
    }
  }
  add([&] { return open(true); });
}

void AttachTransaction::clear_hook() {
  const auto clear = [&](std::uint32_t id) {
    FileDescriptor program = open_program_by_id(id);
    remove_from_hook(interface_.index, before_, id);
    cleared_.push_back(std::move(program));
  };
  if (before_.programs.empty()) clear(before_.root_id);
  for (const HookedProgram& program : before_.programs) clear(program.id);
}

void AttachTransaction::add(const std::function<Program()>& open) {
  const std::string failure = "cannot attach to " + interface_.name;
  if (mode_ != AttachMode::kGeneric) {
    try {
      program_id_ = add_to_hook(interface_.index, AttachMode::kNative, open);
      return;
    } catch (const ProgramRefused&) {
      throw;
    } catch (const std::runtime_error& refusal) {
      if (before_.root_id != 0 && cleared_.empty())
        throw std::runtime_error(failure + " beside its other programs: " + refusal.what());
      const std::string remedy =
          native_remedy(interface_.name, driver_of(interface_), refusal.what());
      if (mode_ == AttachMode::kNative) {
        throw std::runtime_error(failure + " in native mode: " + refusal.what() +
                                 "\nhint: " + remedy + "; or set edge.mode to auto or generic");
      }
      note_ = std::string("native mode was refused: ") + refusal.what() + "; " + remedy;
    }
  }
  try {
    program_id_ = add_to_hook(interface_.index, AttachMode::kGeneric, open);
  } catch (const std::runtime_error& refusal) {
    throw std::runtime_error(failure + ": " + refusal.what());
  }
}

void AttachTransaction::switch_over() {
  if (!replacement_) return;
  try {
    swap_in_hook(interface_.index, mode_, replaced_.get(), replacement_.get());
  } catch (const std::runtime_error& refusal) {
    throw std::runtime_error("cannot replace the program on " + interface_.name + ": " +
                             refusal.what());
  }
  switched_ = true;
}

void AttachTransaction::roll_back() {
  if (switched_) swap_in_hook(interface_.index, mode_, replacement_.get(), replaced_.get());
  if (!replacement_ && program_id_ != 0)
    remove_from_hook(interface_.index, inspect_hook(interface_.index), program_id_);
  for (const FileDescriptor& program : cleared_)
    restore_to_hook(interface_.index, before_.mode, program.get());
}

void AttachTransaction::finish(Warnings& warnings) {
  if (!note_.empty())
    warnings.push_back(interface_.name + " is filtered in the slower generic mode: " + note_);
  if (!cleared_.empty()) {
    warnings.push_back(interface_.name + " was unfiltered " +
                       (before_.programs.empty() ? "since libxdp's pins were lost"
                                                 : "for a moment while its XDP mode changed"));
  }
  if (!before_.dispatcher || !cleared_.empty()) return;
  for (const HookedProgram& program : before_.programs) {
    try {
      if (program.owner) remove_from_hook(interface_.index, before_, program.id);
    } catch (const std::runtime_error& failure) {
      warnings.push_back("the previous program stays on " + interface_.name +
                         " and still enforces its deny list: " + failure.what());
    }
  }
}

}  // namespace headgate
