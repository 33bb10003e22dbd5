#include "config/quantities.hpp"

#include <gtest/gtest.h>

#include "base/input_error.hpp"

namespace headgate {
namespace {

using namespace std::chrono_literals;

TEST(Quantities, Durations) {
  const std::pair<std::string_view, Micros> cases[] = {
      {"50ms", 50ms},      {"1.5s", 1500ms}, {"10min", 10min},   {"1h30m", 90min},
      {"1h 30min", 90min}, {"2 days", 48h},  {" 1 Week ", 168h}, {"1y", 365 * 24h}};
  for (const auto& [text, want] : cases) EXPECT_EQ(parse_duration(text), want) << text;
  for (const char* text : {"", "10", "min", "-1s", "0s", "1h30", "11y", "1M", "1,5s", "5 parsecs",
                           "999999999999999999999999999999999999999999y"})
    EXPECT_THROW(parse_duration(text), InputError) << text;
  for (const char* text : {"0", "0s", "0 hours"}) EXPECT_EQ(parse_duration_or_zero(text), Micros());
}

TEST(Quantities, CountsAndSizes) {
  for (const char* text : {"1500000", "1,500,000", "1_500_000", "1 500 000", "1500k", "1.5M"})
    EXPECT_EQ(parse_count(text), 1'500'000) << text;
  for (const char* text : {"", "-1", "1.5", "1.000", "1,5", "0,500", "1e6", "0x10", "1001G"})
    EXPECT_THROW(parse_count(text), InputError) << text;

  EXPECT_EQ(parse_size_bytes("256MB"), 256'000'000);
  EXPECT_EQ(parse_size_bytes("256mb"), 256'000'000);
  EXPECT_EQ(parse_size_bytes("1.5 KiB"), 1536);
  EXPECT_EQ(parse_size_bytes("1500 bytes"), 1500);
  for (const char* text : {"256", "MB", "2Mbit", "1.5B"})
    EXPECT_THROW(parse_size_bytes(text), InputError) << text;
}

TEST(Quantities, EverySpellingOfOneRate) {
  for (const char* text :
       {"1000/min", "1,000/minute", "1k/m", "1000/1m", "1000 / 60s", "1000r/m", "1000 per minute",
        "1000 requests per Minute", "1000 a minute", "1000 every 60 seconds", "1000/MIN"}) {
    const Rate rate = parse_rate(text);
    EXPECT_EQ(rate.count, 1000) << text;
    EXPECT_EQ(rate.period, 1min) << text;
  }
}

TEST(Quantities, TrafficRates) {
  for (const char* text : {"48Mbit/s", "48Mbps", "48 mbit/sec", "6MB/s", "6MBps", "6000000B/s"}) {
    const Rate rate = parse_rate(text);
    EXPECT_EQ(rate.of, Rate::Of::kBytes) << text;
    EXPECT_EQ(rate.count, 6'000'000) << text;
    EXPECT_EQ(rate.period, 1s) << text;
  }
  EXPECT_EQ(parse_rate("1bit/s").count, 1);
  EXPECT_EQ(parse_rate("2Mpps").count, 2'000'000);
  EXPECT_EQ(parse_rate("5 packets/s").of, Rate::Of::kPackets);
}

TEST(Quantities, OnlyOneDayOrMonthIsOnTheCalendar) {
  EXPECT_EQ(parse_rate("1/day").calendar, Rate::Calendar::kDay);
  EXPECT_EQ(parse_rate("1/1d").calendar, Rate::Calendar::kDay);
  EXPECT_EQ(parse_rate("1 per month").calendar, Rate::Calendar::kMonth);
  for (const char* text : {"1/24h", "1/2days", "1/30d", "1/1d1h"})
    EXPECT_EQ(parse_rate(text).calendar, Rate::Calendar::kNone) << text;
}

TEST(Quantities, RatesThatAreAmbiguousOrOutOfRange) {
  for (const char* text : {"", "60", "60/", "/min", "-1/s", "0.5/s", "1.000/day", "50Mb/s", "10/M",
                           "1/0s", "1/367d", "1/0.5ms", "5pps/s", "1/min/s", "2T/s", "5 cats/s"})
    EXPECT_THROW(parse_rate(text), InputError) << text;
}

}  // namespace
}  // namespace headgate
