#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "config/policy.hpp"

namespace headgate {

struct Anomaly {
  std::string subject;
  double normal_per_minute = 0;
  double current_per_minute = 0;
  Instant since;
};

// Flags a key whose requests in one minute reach a multiple of its normal figure: the mean of about
// its last 60 minutes with any. Memory is fixed, and nothing is swept. Any thread may call.
class AnomalyDetector {
 public:
  AnomalyDetector();

  // `hash` is std::hash of the subject.
  void prefetch(std::size_t hash) const;
  void observe(std::string_view subject, std::size_t hash, Instant now,
               const AnomalyPolicy& policy);
  // Once a second: measures the flagged keys, and forgets those that have calmed down.
  void tick(Instant now);

  [[nodiscard]] std::vector<Anomaly> flagged() const;
  [[nodiscard]] std::uint64_t ever_flagged() const;

 private:
  struct History {
    std::uint32_t tag : 24;  // 0: unused
    std::uint32_t minutes : 7;
    std::uint32_t over : 1;        // this minute has reached the threshold
    std::uint32_t minute_began_s;  // each key's minutes start with a request of its own
    std::uint32_t requests;
    float normal_per_minute;
  };
  using HistorySet = std::array<History, 4>;
  struct alignas(64) Stripe {
    std::mutex mutex;
  };
  struct Flag {
    Anomaly anomaly;
    Instant last_over_at;
    Instant measured_at;
    History measured;
  };

  std::mutex& mutex_of(std::size_t hash);
  History& history_of(std::size_t hash, std::uint32_t now_s);
  void flag(std::string_view subject, const History& history, Instant now);

  // Mapped, so that a set is one cache line and a page costs nothing until a key lands on it.
  std::unique_ptr<HistorySet, void (*)(HistorySet*)> sets_;
  std::array<Stripe, 64> stripes_;
  mutable std::mutex flags_mutex_;  // never taken with a stripe held
  std::map<std::string, Flag, std::less<>> flags_;
  std::uint64_t ever_flagged_ = 0;
};

}  // namespace headgate
