#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "edge/compile/plan.hpp"
#include "edge/floods/flood.hpp"
#include "edge/patterns/packet_sample.hpp"
#include "model/records.hpp"

namespace headgate {

struct Attachment {
  std::string interface;
  bool attached = false;
  std::string mode;  // "native" or "generic"
  bool dispatcher = false;
  std::string note;  // why it is not attached, or not native
};

struct EdgeCount {
  std::string rule;     // empty when no rule decided
  std::string verdict;  // "pass" or "drop"
  std::string reason;
  std::uint64_t packets = 0;
  std::uint64_t bytes = 0;
};

struct EdgeShadowCount {
  std::string rule;
  std::string per;
  std::uint64_t packets = 0;  // that the limit would have dropped
};

// Totals since the maps were first pinned: reloads and restarts do not reset them.
struct EdgeStats {
  std::vector<EdgeCount> counts;
  std::vector<EdgeShadowCount> shadow;
  std::uint64_t source_slots = 0;
  std::uint64_t source_slots_in_use = 0;  // estimated from a sample
  std::uint64_t evictions = 0;
};

// A client, an ASN or a country, with its traffic as estimated from a sample.
struct HeavyHitter {
  std::string id;    // "192.0.2.1", "2001:db8::/64", "AS64500" or "AQ"
  std::string name;  // of an ASN, where the data has it
  double passed_per_s = 0;
  double dropped_per_s = 0;
  double bytes_per_s = 0;
};

// Most packets first.
struct HeavyHitters {
  std::vector<HeavyHitter> sources;
  std::vector<HeavyHitter> asns;
  std::vector<HeavyHitter> countries;
};

// All that the edge should know of one prefix. With neither bans nor promotions it forgets it.
struct PrefixState {
  Prefix prefix;
  std::vector<Ban> bans;
  std::vector<Promotion> promotions;
};

// The XDP program on its interfaces, with its pinned state. Destruction leaves it filtering.
class Edge {
 public:
  // Takes the pin folder's lock. Throws if privileges are missing, naming them, or if another
  // daemon holds it.
  explicit Edge(const std::filesystem::path& pin_dir);
  ~Edge();

  // Makes the plan the one in force on exactly its interfaces, with no unfiltered moment and no
  // refilled bucket. If it throws, what was in force still is. The plan is not needed afterwards.
  // An interface that does not exist is left to maintain().
  void apply(const EdgePlan& plan, Warnings& warnings);

  // replace_prefix_states() also forgets every prefix that is not named. Called before the first
  // apply(), it is in force from the first packet.
  void update_prefix_states(std::span<const PrefixState> prefix_states);
  void replace_prefix_states(std::span<const PrefixState> prefix_states);

  // The addresses at which the daemon reaches its store. No ban drops their packets.
  void set_store_peers(std::span<const Address> peers);

  // For LimitFloods: the samples since the last call, and the patterns that it found in them.
  [[nodiscard]] SampleBatch take_samples();
  void set_patterns(std::span<const RulePatterns> rules);

  // Once a second: attaches to interfaces that have appeared, and frees what has expired.
  void maintain();
  // Ten times a second: logs floods, and checks their evidence against the kernel's counters.
  void watch_floods();

  [[nodiscard]] std::vector<Attachment> attachments() const;
  [[nodiscard]] EdgeStats stats() const;
  [[nodiscard]] FloodReport floods() const;
  // Up to `count` of each, over the last second or two.
  [[nodiscard]] HeavyHitters heaviest(std::size_t count);

  // Removes the program from every interface, and its pins. Returns those interfaces.
  std::vector<std::string> detach();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headgate
