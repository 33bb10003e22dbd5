#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "base/input_error.hpp"
#include "base/time.hpp"
#include "geo/source_list.hpp"

namespace headgate {

inline constexpr std::size_t kMaxEdgeRules = 64;
inline constexpr std::size_t kMaxLimitsPerEdgeRule = 8;

// An allow, deny or from list. Its files can be huge, so they are read when the edge's tables are
// built.
struct SourceList {
  struct Written {
    SourceEntry entry;
    std::string text;
    Location where;
  };
  std::vector<Written> entries;
  std::vector<ListFile> files;
  bool proxies = false;            // from only
  std::vector<std::string> tiers;  // from only: addresses promoted by callers of these

  [[nodiscard]] bool empty() const {
    return entries.empty() && files.empty() && !proxies && tiers.empty();
  }
};

// Narrowest first, which is the order of charging.
enum class EdgePer : std::uint8_t { kIp, kSubnet, kAsn, kCountry, kHost };
enum class EdgeUnit : std::uint8_t { kPackets, kBytes };
enum class Protocol : std::uint8_t { kAny, kTcp, kUdp, kIcmp };

struct EdgeLimit {
  EdgePer per = EdgePer::kIp;
  EdgeUnit unit = EdgeUnit::kPackets;
  std::uint64_t count = 0;  // a period; 0 drops everything
  Micros period{};
  std::uint64_t burst = 0;
  bool shadow = false;
  Location where;
};

struct PortRange {
  std::uint16_t first = 0;
  std::uint16_t last = 0;
};

struct EdgeRule {
  std::string name;
  SourceList from;  // empty: any source
  Protocol protocol = Protocol::kAny;
  std::vector<PortRange> ports;  // empty: any
  std::vector<PortRange> source_ports;
  bool syn = false;
  std::vector<EdgeLimit> limits;  // narrowest first
};

enum class AttachMode : std::uint8_t { kAuto, kNative, kGeneric };

struct PromotionPolicy {
  Micros lasts = std::chrono::hours(1);
  std::size_t addresses_per_caller = 16;
};

enum class FloodMode : std::uint8_t { kOff, kShadow, kOn };

struct FloodPolicy {
  FloodMode syn = FloodMode::kOn;
  FloodMode tcp = FloodMode::kOn;
  FloodMode udp = FloodMode::kOn;
  FloodMode fragments = FloodMode::kOn;
  FloodMode limit = FloodMode::kOn;  // ordering the drops of a shared limit that is spent
};

struct EdgePolicy {
  bool configured = false;  // there is an edge section, or an interface
  std::vector<std::string> interfaces;
  AttachMode mode = AttachMode::kAuto;
  bool detach_on_exit = false;
  std::uint32_t max_sources = 1'000'000;
  std::vector<std::filesystem::path> networks;
  SourceList allow;
  SourceList deny;
  PromotionPolicy promotion;
  FloodPolicy floods;
  std::vector<EdgeRule> rules;
};

// The tiers whose callers some rule tells apart, each once.
inline std::vector<std::string> named_tiers(const EdgePolicy& edge) {
  std::set<std::string> tiers;
  for (const EdgeRule& rule : edge.rules)
    tiers.insert(rule.from.tiers.begin(), rule.from.tiers.end());
  return {tiers.begin(), tiers.end()};
}

}  // namespace headgate
