#include "abuse/anomaly_detector.hpp"

#include <spdlog/spdlog.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "base/text.hpp"

namespace headgate {
namespace {

constexpr std::size_t kHistorySets = 1 << 18;  // a million keys in 16 MiB
constexpr std::uint32_t kMinutesRemembered = 60;
constexpr std::size_t kMaxFlags = 1000;
constexpr Micros kFlagLingers = std::chrono::minutes(5);

std::uint32_t whole_seconds(Instant instant) {
  return static_cast<std::uint32_t>(instant.time_since_epoch() / std::chrono::seconds(1));
}

double per_minute(double count, Micros span) {
  return count * (std::chrono::minutes(1) / std::chrono::duration<double>(span));
}

}  // namespace

AnomalyDetector::AnomalyDetector()
    : sets_(nullptr, [](HistorySet* sets) { ::munmap(sets, kHistorySets * sizeof(HistorySet)); }) {
  void* memory = ::mmap(nullptr, kHistorySets * sizeof(HistorySet), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  sets_.reset(static_cast<HistorySet*>(memory));
}

std::mutex& AnomalyDetector::mutex_of(std::size_t hash) {
  return stripes_[hash % stripes_.size()].mutex;
}

void AnomalyDetector::prefetch(std::size_t hash) const {
  __builtin_prefetch(&sets_.get()[hash % kHistorySets], 1);
}

// A newcomer displaces the key with the shortest history, so a crowd of one-off keys cannot make
// the regular ones look new. Each idle hour counts against a key as one minute of history.
AnomalyDetector::History& AnomalyDetector::history_of(std::size_t hash, std::uint32_t now_s) {
  const auto tag = static_cast<std::uint32_t>(hash >> 40) | 1U;
  HistorySet& set = sets_.get()[hash % kHistorySets];
  for (History& history : set) {
    if (history.tag == tag) return history;
  }
  History& least = *std::ranges::min_element(set, {}, [](const History& history) {
    return std::uint64_t{history.minute_began_s} + std::uint64_t{history.minutes} * 3600;
  });
  return least = {.tag = tag & 0xffffff, .minute_began_s = now_s};
}

void AnomalyDetector::observe(std::string_view subject, std::size_t hash, Instant now,
                              const AnomalyPolicy& policy) {
  const std::uint32_t now_s = whole_seconds(now);
  std::unique_lock lock(mutex_of(hash));
  History& history = history_of(hash, now_s);
  const auto threshold = [&] {
    return std::max(policy.factor * history.normal_per_minute,
                    per_minute(static_cast<double>(policy.at_least_count), policy.at_least_period));
  };
  if (std::abs(std::int64_t{now_s} - history.minute_began_s) >= 60) {
    if (history.minutes < kMinutesRemembered) ++history.minutes;
    // A surge becomes the new normal, but slowly.
    const double seen = history.over ? threshold() : history.requests;
    const double weight = history.over ? kMinutesRemembered : history.minutes;
    history.normal_per_minute += static_cast<float>((seen - history.normal_per_minute) / weight);
    history.minute_began_s = now_s;
    history.requests = 0;
    history.over = 0;
  }
  ++history.requests;
  if (history.minutes == 0 || history.over || history.requests < threshold()) return;
  history.over = 1;
  const History copy = history;
  lock.unlock();
  flag(subject, copy, now);
}

void AnomalyDetector::flag(std::string_view subject, const History& history, Instant now) {
  const std::scoped_lock lock(flags_mutex_);
  if (const auto known = flags_.find(subject); known != flags_.end()) {
    known->second.last_over_at = now;
    return;
  }
  ++ever_flagged_;
  if (flags_.size() == kMaxFlags) return;
  const Anomaly anomaly{std::string(subject), history.normal_per_minute,
                        static_cast<double>(history.requests), now};
  flags_.emplace(subject, Flag{anomaly, now, now, history});
  spdlog::warn(R"(anomaly subject="{}" normal_per_minute={:.0f} this_minute={})",
               printable(subject), history.normal_per_minute, history.requests);
}

void AnomalyDetector::tick(Instant now) {
  const std::scoped_lock lock(flags_mutex_);
  std::erase_if(flags_, [now](const auto& entry) {
    return std::chrono::abs(now - entry.second.last_over_at) >= kFlagLingers;
  });
  for (auto& [subject, flag] : flags_) {
    const Micros elapsed = now - flag.measured_at;
    if (elapsed < std::chrono::milliseconds(500)) continue;
    const std::size_t hash = std::hash<std::string_view>()(subject);
    const std::scoped_lock stripe(mutex_of(hash));
    const History& history = history_of(hash, whole_seconds(now));
    const bool same_minute = history.minute_began_s == flag.measured.minute_began_s &&
                             history.requests >= flag.measured.requests;
    const std::uint32_t fresh = history.requests - (same_minute ? flag.measured.requests : 0);
    // A burst stays visible until its minute is over.
    const bool minute_runs = whole_seconds(now) - history.minute_began_s < 60;
    flag.anomaly.current_per_minute =
        std::max<double>(per_minute(fresh, elapsed), minute_runs ? history.requests : 0);
    flag.measured = history;
    flag.measured_at = now;
  }
}

std::vector<Anomaly> AnomalyDetector::flagged() const {
  std::vector<Anomaly> anomalies;
  const std::scoped_lock lock(flags_mutex_);
  anomalies.reserve(flags_.size());
  for (const auto& [subject, flag] : flags_) anomalies.push_back(flag.anomaly);
  std::ranges::stable_sort(anomalies, std::greater(), &Anomaly::current_per_minute);
  return anomalies;
}

std::uint64_t AnomalyDetector::ever_flagged() const {
  const std::scoped_lock lock(flags_mutex_);
  return ever_flagged_;
}

}  // namespace headgate
