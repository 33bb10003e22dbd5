#pragma once

// The messages of the search for patterns: see loader_messages.hpp.

#include <array>
#include <bit>
#include <concepts>
#include <cstdint>

#include "daemon/loader_messages.hpp"
#include "edge/patterns/packet_sample.hpp"

namespace boost::json {

template <typename Plain>
concept SentAsWords = std::same_as<Plain, hg_headers> || std::same_as<Plain, hg_pattern>;

template <SentAsWords Plain>
using WordsOf = std::array<std::uint64_t, sizeof(Plain) / sizeof(std::uint64_t)>;

template <SentAsWords Plain>
void tag_invoke(value_from_tag /*unused*/, value& out, const Plain& plain) {
  out = value_from(std::bit_cast<WordsOf<Plain>>(plain));
}

template <SentAsWords Plain>
Plain tag_invoke(value_to_tag<Plain> /*unused*/, const value& in) {
  return std::bit_cast<Plain>(value_to<WordsOf<Plain>>(in));
}

}  // namespace boost::json

namespace headgate {

inline void tag_invoke(json::value_from_tag /*unused*/, json::value& out, const Origin& origin) {
  out = json::array{origin.asn, std::bit_cast<std::uint16_t>(origin.country)};
}

inline Origin tag_invoke(json::value_to_tag<Origin> /*unused*/, const json::value& in) {
  return {in.at(0).to_number<std::uint32_t>(),
          std::bit_cast<Country>(in.at(1).to_number<std::uint16_t>())};
}

BOOST_DESCRIBE_ENUM(SharedOutcome, kCalm, kBusy, kRefused)
BOOST_DESCRIBE_STRUCT(PacketSample, (), (headers, origin, weight, origin_length, outcome))
BOOST_DESCRIBE_STRUCT(RuleSamples, (), (rule, samples))
BOOST_DESCRIBE_STRUCT(SampleBatch, (), (seconds, rules))
BOOST_DESCRIBE_STRUCT(PatternMatcher, (), (headers, origin))
BOOST_DESCRIBE_STRUCT(RulePatterns, (), (rule, matchers))

}  // namespace headgate
