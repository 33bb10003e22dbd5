#include <gtest/gtest.h>

#include "base/wall_clock.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

struct ClockStep {
  Micros uptime;
  Micros offset;
  Micros believed;
};

void expect_timeline(ClockOffset first, std::initializer_list<ClockStep> steps) {
  ClockStepFilter filter(0s, steps.begin()->offset, first);
  for (const auto& [uptime, offset, believed] : steps)
    EXPECT_EQ(filter.observe(uptime, offset), believed) << format_span(uptime);
}

TEST(WallClock, ABriefStepIsNeverBelieved) {
  expect_timeline({}, {{0s, 0h, 0h},
                       {1s, 24h, 0h},
                       {3s, 0h, 0h},
                       {2min, 0h, 0h},
                       {3min, -24h, 0h},
                       {3min + 59s, -24h, 0h},
                       {4min, 0h, 0h},
                       {9min, 0h, 0h}});
}

TEST(WallClock, AStepThatLastsAMinuteIsBelieved) {
  expect_timeline(
      {0h, true},
      {{0s, 1h, 0h}, {30s, 2h, 0h}, {89s, 2h, 0h}, {90s, 2h, 2h}, {91s, 0h, 2h}, {151s, 0h, 0h}});
}

TEST(WallClock, TheClockOfAFreshBootIsPutBackAtOnce) {
  expect_timeline({24h, false}, {{0s, 24h, 24h}, {2s, 0h, 0h}, {3s, 48h, 0h}, {4s, 24h, 24h}});
}

}  // namespace
}  // namespace headgate::test
