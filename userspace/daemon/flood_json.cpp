#include "daemon/flood_json.hpp"

#include <chrono>
#include <cmath>

namespace headgate {
namespace {

json::value port_json(std::optional<std::uint16_t> port) {
  return port ? json::value(*port) : json::value();
}

json::array patterns_json(const std::vector<FloodPattern>& patterns) {
  json::array all;
  for (const FloodPattern& pattern : patterns) {
    all.push_back(json::object{{"description", pattern.description},
                               {"share", std::round(pattern.share * 1000) / 1000},
                               {"filter", pattern.filter},
                               {"current", pattern.current}});
  }
  return all;
}

json::value flood_json(const Flood& flood) {
  const auto time = [](Instant at) {
    return json::value(format_instant(std::chrono::floor<std::chrono::seconds>(at)));
  };
  return {{"id", flood.id},
          {"kind", flood.kind},
          {"port", port_json(flood.port)},
          {"source_port", port_json(flood.source_port)},
          {"started_at", time(flood.started_at)},
          {"ended_at", flood.ended_at ? time(*flood.ended_at) : json::value()},
          {"peak_per_second", flood.peak_per_s},
          {"packets", flood.packets},
          {"action", flood.action},
          {"note", text_or_null(flood.note)},
          {"rule", text_or_null(flood.rule)},
          {"patterns", patterns_json(flood.patterns)}};
}

}  // namespace

json::object floods_json(const FloodReport& report) {
  json::array floods;
  for (const Flood& flood : report.floods) floods.push_back(flood_json(flood));
  return {{"floods", std::move(floods)},
          {"stood_down", json::array(report.stood_down.begin(), report.stood_down.end())}};
}

}  // namespace headgate
