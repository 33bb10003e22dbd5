#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>

#include "fixtures.hpp"
#include "support/inputs.hpp"

namespace headgate::test {
namespace {

TEST(Floods, AWordSetsEveryKindAndAMappingSetsThemApart) {
  using enum FloodMode;
  const auto modes = [](const std::string& setting) {
    const FloodPolicy floods =
        parse_policy("edge: {networks: [], " + setting + "}").policy->edge.floods;
    return std::array{floods.syn, floods.tcp, floods.udp, floods.fragments, floods.limit};
  };
  EXPECT_THAT(modes(""), testing::Each(kOn));
  EXPECT_THAT(modes("floods: shadow"), testing::Each(kShadow));
  EXPECT_THAT(modes("floods: off"), testing::Each(kOff));
  EXPECT_THAT(modes("floods: false"), testing::Each(kOff));
  EXPECT_THAT(modes("floods: {udp: off}"), testing::ElementsAre(kOn, kOn, kOff, kOn, kOn));
  EXPECT_THAT(modes("floods: {mode: shadow, syn: on}"),
              testing::ElementsAre(kOn, kShadow, kShadow, kShadow, kShadow));
  EXPECT_THAT(refusal("edge: {floods: shadwo}"), testing::HasSubstr("shadow"));
  EXPECT_THAT(refusal("edge: {floods: {fragment: off}}"), testing::HasSubstr("fragments"));
}

}  // namespace
}  // namespace headgate::test
