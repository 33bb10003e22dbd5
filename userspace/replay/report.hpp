#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/input_error.hpp"
#include "base/time.hpp"
#include "config/rewrite.hpp"
#include "geo/network_table.hpp"

namespace headgate::replay {

// The traffic of an edge rule, or of a tier on a route. What does not apply is empty.
struct RuleFigures {
  std::string rule;
  std::string tier;
  std::string route;
  std::uint64_t passed = 0;
  std::uint64_t refused = 0;
};

struct LimitFigures {
  std::string rule;   // at the edge
  std::string limit;  // at the edge, its `per`; or "deny", "ban" or "malformed"
  bool shadow = false;
  std::uint64_t refused = 0;
};

struct ClientFigures {
  std::string client;
  std::uint64_t refused = 0;
  Origin origin;
  std::string asn_name;
};

struct UnreadableRecord {
  std::uint64_t number = 0;  // of the line or the packet, from 1
  std::string problem;
};

struct Suggestion {
  ClientLimit limit;
  std::uint64_t clients = 0;        // that were measured
  std::uint64_t clients_under = 0;  // of those, the ones that it never refuses
  bool sampled = false;             // there were more
};

// Each record of the file is passed, refused, skipped, late or unreadable.
struct Report {
  bool is_capture = false;
  std::uint64_t passed = 0;
  std::uint64_t refused = 0;
  std::uint64_t skipped = 0;  // would never have come before a limit
  std::uint64_t late = 0;     // too far out of order
  std::uint64_t unreadable = 0;
  std::vector<UnreadableRecord> first_unreadable;
  std::optional<Instant> first_at;
  Instant last_at;  // the replay's clock

  std::vector<RuleFigures> rules;
  std::vector<LimitFigures> limits;
  std::vector<ClientFigures> most_refused;
  std::vector<Suggestion> suggestions;
  Warnings warnings;
  std::vector<std::string> notes;  // what no replay can know

  [[nodiscard]] Micros span() const { return last_at - first_at.value_or(last_at); }

  void count_unreadable(std::uint64_t number, std::string problem);

  // Moves the clock, which never goes back. False, and counted, if the record is so far behind it
  // that judging it now would crowd it together with others.
  bool advance_to(Instant at, Micros tolerance);
};

}  // namespace headgate::replay
