#include "daemon/quota_copier.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>

namespace headgate {
namespace {

constexpr int kRestPerScan = 200;
constexpr Micros kShortestRest = std::chrono::seconds(5);
constexpr Micros kLongestRest = std::chrono::minutes(10);
constexpr Micros kLongestCopyAtExit = std::chrono::seconds(2);

}  // namespace

void QuotaCopier::start() {
  copy_after(kShortestRest);
  thread_.start();
}

void QuotaCopier::stop() {
  stopping_ = true;
  thread_.stop();
}

void QuotaCopier::copy_after(Micros rest) {
  thread_.loop().after(rest, [this] {
    const auto began_at = std::chrono::steady_clock::now();
    counters_.copy_fleets_quotas([this] { return !stopping_; });
    const auto took = std::chrono::ceil<Micros>(std::chrono::steady_clock::now() - began_at);
    copy_after(std::clamp(kRestPerScan * took, kShortestRest, kLongestRest));
  });
}

void QuotaCopier::stop_after_last_copy() {
  stop();
  const auto ends_at = std::chrono::steady_clock::now() + kLongestCopyAtExit;
  if (!counters_.copy_fleets_quotas([&] { return std::chrono::steady_clock::now() < ends_at; }))
    spdlog::info("the quotas that only other hosts have seen are saved as of the last scan");
}

}  // namespace headgate
