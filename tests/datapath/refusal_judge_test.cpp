#include "edge/floods/refusal_judge.hpp"

#include <gtest/gtest.h>

namespace headgate {
namespace {

class RefusalJudgeTest : public ::testing::Test {
 protected:
  // A tenth of a second with these packets. Returns the verdict.
  std::uint32_t tick(std::uint64_t undefended, std::uint64_t defended, std::int64_t refused) {
    unowned_.undefended_packets += undefended;
    unowned_.defended_packets += defended;
    refusals_ += refused;
    judge_.judge(unowned_, now_ns_ += 100'000'000, [this] {
      ++readings_;
      return refusals_;
    });
    return unowned_.verdict;
  }

  RefusalJudge judge_;
  hg_unowned unowned_{};
  std::uint64_t now_ns_ = 0;
  std::int64_t refusals_ = 1'000'000;
  int readings_ = 0;
};

TEST_F(RefusalJudgeTest, AQuietHostIsNotRead) {
  for (int i = 0; i < 100; ++i) EXPECT_EQ(tick(0, 0, 5), HG_NO_VERDICT);
  EXPECT_EQ(readings_, 0);
}

TEST_F(RefusalJudgeTest, StrayScansAreTooFewToJudge) {
  for (int i = 0; i < 100; ++i) EXPECT_EQ(tick(i % 4 == 0 ? 64 : 0, 0, 0), HG_NO_VERDICT);
}

TEST_F(RefusalJudgeTest, TheVerdictFollowsTheKernelAndHoldsInBetween) {
  EXPECT_EQ(tick(4000, 0, 4000), HG_NO_VERDICT);
  EXPECT_EQ(tick(4000, 0, 3900), HG_KERNEL_REFUSES);
  EXPECT_EQ(tick(4000, 0, 1500), HG_KERNEL_REFUSES);
  EXPECT_EQ(tick(4000, 0, 10), HG_KERNEL_WANTS);
  EXPECT_EQ(tick(4000, 0, 1500), HG_KERNEL_WANTS);
}

TEST_F(RefusalJudgeTest, OnlyItsOwnTrickleEndsADefence) {
  tick(0, 10, 10);
  EXPECT_EQ(tick(4000, 100, 100), HG_KERNEL_WANTS);
  EXPECT_EQ(tick(0, 100, 100), HG_KERNEL_REFUSES);
  EXPECT_EQ(tick(0, 100, 0), HG_KERNEL_WANTS_DEFENDED);
}

}  // namespace
}  // namespace headgate
