#include <fmt/core.h>

#include "config/quantities.hpp"
#include "fuzz/targets.hpp"
#include "model/limit.hpp"

namespace headgate::fuzz {
namespace {

std::string in_milliseconds(Micros span) {
  return fmt::format("{}.{:03}ms", span.count() / 1000, span.count() % 1000);
}

bool check_rate(std::string_view text) {
  const auto rate = unless_refused([&] { return parse_rate(text); });
  if (!rate) return false;
  require(rate->count >= 0 && rate->count <= kMaxAmount, "a rate's count is in range");
  require(rate->period >= std::chrono::milliseconds(1) && rate->period <= kMaxPeriod,
          "a rate's period is in range");
  constexpr std::array kUnits{"", "req", "pkt", "B"};
  for (const std::string& spelling :
       {fmt::format("{}{}/{}", rate->count, kUnits[static_cast<int>(rate->of)],
                    in_milliseconds(rate->period)),
        fmt::format(" {}\t", text)}) {
    const Rate again = parse_rate(spelling);
    require(again.count == rate->count && again.of == rate->of && again.period == rate->period,
            "another spelling is the same rate");
  }
  if (const auto count =
          unless_refused([&] { return parse_count(text.substr(0, text.find('/'))); }))
    require(*count == rate->count, "a rate counts as a count does");
  return true;
}

bool check_quantities(std::string_view text) {
  const auto duration = unless_refused([&] { return parse_duration(text); });
  if (duration) {
    require(*duration > Micros::zero(), "a duration is above zero");
    require(parse_duration(in_milliseconds(*duration)) == *duration, "a duration round-trips");
  }
  const auto count = unless_refused([&] { return parse_count(text); });
  if (count) require(parse_count(std::to_string(*count)) == *count, "a count round-trips");
  const auto size = unless_refused([&] { return parse_size_bytes(text); });
  if (size) require(parse_size_bytes(fmt::format("{}B", *size)) == *size, "a size round-trips");
  return check_rate(text) || duration || count || size;
}

}  // namespace

Target rates() {
  return {"rates",
          check_quantities,
          {"60/min", "5 per 15 minutes", "200pps", "50Mbit/s", "1,000/day", "1h30m", "1.5M",
           "64 KiB", "10k req/month", "1000000000000/366d"},
          {"/", " per ", "ms", "min", "month", "year", "bit", "bps", "rps", "Ki", "T", "B", ",000",
           ".5", "0", "99999999999999999999"}};
}

}  // namespace headgate::fuzz
