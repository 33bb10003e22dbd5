#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "config/policy.hpp"
#include "model/records.hpp"
#include "net/address_set.hpp"
#include "replay/input.hpp"
#include "replay/report.hpp"

namespace headgate::replay {

struct Options {
  PolicyPtr policy;
  // Of clients, above 0 and at most 1, that the suggested limits must never refuse.
  std::optional<double> suggest_for_share;
  // Captures. Empty: whatever is not marked as outgoing.
  AddressSet destinations;
  // Logs. Absent: every key that the server accepted is known, and in the default tier.
  std::optional<std::vector<ApiKey>> keys;
};

inline constexpr std::size_t kMostRefusedClients = 10;

// Runs a capture through the XDP program, or a log through the limiter, with state of its own.
// Throws InputError, also if no record can be replayed.
Report replay_file(Input& input, const Options& options);

void replay_capture(Input& input, const Options& options, Report& report);
void replay_log(Input& input, const Options& options, Report& report);

}  // namespace headgate::replay
