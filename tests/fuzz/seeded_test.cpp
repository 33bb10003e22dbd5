// The fuzz targets on mutations of their seeds: the same ones each time, with no need of libFuzzer.
#include <gtest/gtest.h>

#include <random>

#include "base/text.hpp"
#include "fuzz/targets.hpp"

namespace headgate::fuzz {
namespace {

std::string mutated(std::string input, const Target& target, std::mt19937& random) {
  const auto any_of = [&](const std::vector<std::string>& all) {
    return all[random() % all.size()];
  };
  for (auto changes = 1 + random() % 3; changes > 0; --changes) {
    const std::size_t at = random() % (input.size() + 1);
    switch (random() % 6) {
      case 0:
        input.replace(at, 1, 1, static_cast<char>(random()));
        break;
      case 1:
        input.replace(at, 1, 1, static_cast<char>('0' + random() % 10));
        break;
      case 2:
        input.erase(at, 1 + random() % 8);
        break;
      case 3:
        input.insert(at, input.substr(at, 1 + random() % 16));
        break;
      case 4:
        input.insert(at, any_of(target.words));
        break;
      default:
        const std::string other = any_of(target.seeds);
        input.replace(at, std::string::npos, other.substr(random() % other.size()));
    }
  }
  return input;
}

class Seeded : public testing::TestWithParam<std::size_t> {};

TEST_P(Seeded, PropertiesHold) {
  constexpr int kInputs = 4000;
  const Target target = all_targets()[GetParam()];
  // By its name, so that a new target leaves the others' inputs as they are.
  std::seed_seq seed(target.name.begin(), target.name.end());
  std::mt19937 random(seed);
  std::vector<std::string> inputs = target.seeds;
  int accepted = 0;
  for (std::size_t i = 0; i < kInputs; ++i) {
    const bool is_seed = i < target.seeds.size();
    const std::string input =
        is_seed ? target.seeds[i] : mutated(inputs[random() % inputs.size()], target, random);
    bool is_accepted = false;
    ASSERT_NO_THROW(is_accepted = target.check(input)) << printable(input);
    accepted += is_accepted;
    if (is_accepted && input.size() < 512) inputs.push_back(input);
  }
  // Most properties speak of what was accepted.
  EXPECT_GT(accepted, kInputs / 50);
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Seeded, testing::Range<std::size_t>(0, all_targets().size()),
                         [](const auto& each) {
                           return std::string(all_targets()[each.param].name);
                         });

}  // namespace
}  // namespace headgate::fuzz
