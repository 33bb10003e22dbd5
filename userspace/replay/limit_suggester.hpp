#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "replay/report.hpp"

namespace headgate::replay {

// Finds token buckets that a share of the clients never empty, in one pass. For each client and
// each round candidate rate it keeps the deepest that a bottomless bucket was drawn, which is
// exactly the burst that the client needs at that rate. Beyond kMaxClients it keeps a sample.
class LimitSuggester {
 public:
  static constexpr std::size_t kMaxClients = 100'000;
  static constexpr std::size_t kCandidates = 28;

  // A rule or a tier. Returns its number.
  std::size_t add_group(const ClientLimit& limit);

  // Times never go back.
  void charge(std::size_t group, std::string_view client, std::chrono::nanoseconds time,
              std::uint64_t amount);

  // A limit for each group that had clients. The share holds in each, and of all clients together.
  void suggest(double share, Report& report) const;

 private:
  // In units so small that a rate drains a whole number of them each nanosecond.
  using Depths = std::array<double, kCandidates>;
  struct Client {
    std::chrono::nanoseconds last{};
    Depths depth{};
    Depths deepest{};
  };
  struct Group {
    ClientLimit limit;
    std::uint64_t highest_hash = UINT64_MAX;  // of the clients in its sample
    std::unordered_map<std::uint64_t, Client> clients;
  };

  void thin_largest_group();
  // Adds the hashes of the clients that the limit would refuse to `over`.
  static Suggestion fit(const Group& group, double share_over, Micros longest_refill,
                        std::vector<std::uint64_t>& over);

  std::vector<Group> groups_;
  std::size_t clients_ = 0;
};

}  // namespace headgate::replay
