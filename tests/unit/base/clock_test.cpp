#include <gtest/gtest.h>

#include "base/wall_clock.hpp"

namespace headgate::test {
namespace {

using namespace std::chrono_literals;

struct ClockStep {
  Micros uptime;
  Micros offset;
  Micros believed;
  bool synchronized = false;
};

void expect_timeline(ClockOffset first, std::initializer_list<ClockStep> steps) {
  ClockStepFilter filter(steps.begin()->uptime, steps.begin()->offset, first);
  for (const auto& [uptime, offset, believed, synchronized] : steps)
    EXPECT_EQ(filter.observe(uptime, offset, synchronized), believed) << format_span(uptime);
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
      {0h, ClockBasis::kEstablished},
      {{0s, 1h, 0h}, {30s, 2h, 0h}, {89s, 2h, 0h}, {90s, 2h, 2h}, {91s, 0h, 2h}, {151s, 0h, 0h}});
}

TEST(WallClock, TheClockOfAFreshBootIsPutBackAtOnce) {
  expect_timeline({24h}, {{0s, 24h, 24h}, {2s, 0h, 0h}, {3s, 48h, 0h}, {4s, 24h, 24h}});
}

constexpr ClockOffset kLastBoot{0h, ClockBasis::kLastBoot};
constexpr Micros kMonth = 31 * 24h;

TEST(WallClock, AnOrdinaryRebootIsBelievedAtOnce) {
  expect_timeline(kLastBoot, {{20s, 3min, 3min}, {21s, -24h, 3min}});
}

TEST(WallClock, AClockThatIsWrongAtBootAndThenPutRightIsNeverBelieved) {
  expect_timeline(kLastBoot, {{20s, kMonth, 0h}, {14min, kMonth, 0h}, {14min + 1s, 2min, 2min}});
  expect_timeline(kLastBoot, {{20s, -kMonth, 0h}, {23h, -kMonth, 0h}, {23h + 1s, 2min, 2min}});
  expect_timeline(kLastBoot, {{20s, kMonth, 0h}, {5min, 8h, 8h, true}});
}

TEST(WallClock, AMonthOffCountsOnceNtpOrTimeConfirmsIt) {
  expect_timeline(kLastBoot, {{20s, kMonth, 0h}, {25s, kMonth, kMonth, true}});
  expect_timeline(kLastBoot, {{20s, kMonth, 0h}, {15min, kMonth, kMonth}});
  expect_timeline(kLastBoot, {{9h, kMonth, 0h}, {9h + 1min, kMonth, kMonth}});
}

TEST(WallClock, ALastBootThatWasAheadIsGivenUp) {
  expect_timeline(kLastBoot, {{20s, -8h, 0h}, {25s, -8h, -8h, true}});
  expect_timeline(kLastBoot, {{20s, -8h, 0h}, {24h, -8h, -8h}});
}

}  // namespace
}  // namespace headgate::test
