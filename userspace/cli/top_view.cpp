#include "cli/top_view.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "cli/table.hpp"

namespace headgate::cli {
namespace {

using Lines = std::vector<std::string>;

constexpr std::size_t kHistorySamples = 60;
constexpr std::size_t kFigureColumns = 10;

double number_of(const json::value& value) { return value.to_number<double>(); }

// "950", "12.3k", "4.56M".
std::string brief(double value) {
  constexpr std::array<std::string_view, 4> kSuffixes{"", "k", "M", "G"};
  std::size_t thousands = 0;
  for (; value >= 999.5 && thousands + 1 < kSuffixes.size(); ++thousands) value /= 1000;
  if (thousands == 0) return fmt::format("{:.0f}", value);
  return fmt::format("{:.3g}{}", value, kSuffixes.at(thousands));
}

// The name takes what the figures leave, up to a readable width.
std::size_t name_columns(std::size_t columns) {
  return std::clamp<std::size_t>(columns, 2 * kFigureColumns + 8, 2 * kFigureColumns + 36) -
         2 * kFigureColumns;
}

// A name that is cut must not pass for another, as part of an address would.
std::string fitted(std::string_view name, std::size_t columns) {
  const std::string whole = fmt::format("{0:<{1}.{1}}", name, columns);
  return whole.starts_with(name) ? whole : fmt::format("{0:<{1}.{1}}…", name, columns - 1);
}

std::string figures_line(std::size_t columns, std::string_view name, std::string_view first,
                         std::string_view second) {
  return fmt::format("{0}{1:>{3}}{2:>{3}}", fitted(name, name_columns(columns)), first, second,
                     kFigureColumns);
}

std::string sparkline(const std::vector<double>& values, double peak) {
  constexpr std::array<std::string_view, 9> kBars{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  std::string line;
  for (const double value : values)
    line += kBars.at(peak > 0 ? static_cast<std::size_t>(std::ceil(value / peak * 8)) : 0);
  return line;
}

struct Section {
  std::string heading;
  Lines lines;
};

Section hitters_section(std::string_view title, const json::value& hitters, std::size_t columns) {
  Section section{figures_line(columns, title, "PASSED/s", "DROPPED/s")};
  for (const json::value& hitter : hitters.as_array()) {
    const json::value& name = hitter.at("name");
    section.lines.push_back(
        figures_line(columns, shown(hitter.at("id")) + (name.is_null() ? "" : " " + shown(name)),
                     brief(number_of(hitter.at("passed_per_second"))),
                     brief(number_of(hitter.at("dropped_per_second")))));
  }
  return section;
}

std::size_t longest_subject(const json::value& callers) {
  std::size_t longest = 0;
  for (const json::value& caller : callers.as_array())
    longest = std::max(longest, shown(caller.at("subject")).size());
  return longest;
}

// Subjects are copied into commands, so they take all the room that there is.
Section callers_section(const json::value& callers, std::size_t columns) {
  const std::size_t usual = name_columns(columns) + kFigureColumns;
  const std::size_t room = std::max(usual, columns - std::min(columns, kFigureColumns));
  const std::size_t width = std::clamp(longest_subject(callers), usual, room);
  const auto line = [width](std::string_view subject, std::string_view figure) {
    return fmt::format("{}{:>{}}", fitted(subject, width), figure, kFigureColumns);
  };
  Section section{line("KEY", "CALLS/min")};
  for (const json::value& caller : callers.as_array()) {
    section.lines.push_back(
        line(shown(caller.at("subject")), brief(number_of(caller.at("per_minute")))));
  }
  return section;
}

Section side_by_side(const Section& left, const Section& right, std::size_t left_columns) {
  const auto join = [&](std::string_view first, std::string_view second) {
    return fmt::format("{:<{}}{}", first, left_columns, second);
  };
  const auto line = [](const Section& of, std::size_t i) {
    return i < of.lines.size() ? of.lines[i] : "";
  };
  Section both{join(left.heading, right.heading)};
  for (std::size_t i = 0; i < std::max(left.lines.size(), right.lines.size()); ++i)
    both.lines.push_back(join(line(left, i), line(right, i)));
  return both;
}

std::vector<Section> heaviest_sections(const json::value& sample, std::size_t columns) {
  constexpr std::size_t kWideColumns = 100;
  constexpr std::size_t kGapColumns = 4;
  const bool wide =
      columns >= kWideColumns &&
      longest_subject(sample.at("keys")) + kFigureColumns <= (columns - kGapColumns) / 2;
  const std::size_t each = wide ? (columns - kGapColumns) / 2 : columns;
  std::vector<Section> all{hitters_section("ADDRESS", sample.at("addresses"), each),
                           hitters_section("ASN", sample.at("asns"), each),
                           hitters_section("COUNTRY", sample.at("countries"), each),
                           callers_section(sample.at("keys"), each)};
  if (!wide) return all;
  const std::size_t left = name_columns(each) + 2 * kFigureColumns + kGapColumns;
  return {side_by_side(all[0], all[1], left), side_by_side(all[2], all[3], left)};
}

Lines current_floods(const json::value& sample) {
  Lines facts;
  for (const json::value& flood : sample.at("floods").as_array()) {
    if (!flood.at("ended_at").is_null()) continue;
    std::string fact = "FLOOD " + shown(flood.at("kind"));
    if (const json::value& port = flood.at("port"); !port.is_null()) fact += " port " + shown(port);
    if (const json::value& port = flood.at("source_port"); !port.is_null())
      fact += " from port " + shown(port);
    facts.push_back(fmt::format("{}, {}", fact, shown(flood.at("action"))));
  }
  return facts;
}

// What needs attention comes first, so that a narrow terminal still shows it.
Lines health_lines(const json::value& sample, std::size_t columns) {
  const json::value& edge = sample.at("edge");
  const json::value& store = sample.at("store");
  Lines facts = current_floods(sample);
  for (const json::value& interface : sample.at("interfaces").as_array()) {
    facts.push_back(
        fmt::format("{} {}", shown(interface.at("name")),
                    interface.at("attached").as_bool() ? shown(interface.at("mode")) : "DETACHED"));
  }
  facts.push_back(
      fmt::format("{} {}", shown(store.at("kind")), store.at("up").as_bool() ? "up" : "DOWN"));
  if (const double slots = number_of(edge.at("source_slots")); slots > 0) {
    facts.push_back(
        fmt::format("table {:.0f}% full", 100 * number_of(edge.at("source_slots_in_use")) / slots));
  }
  for (const char* total : {"bans", "promotions", "anomalies"})
    facts.push_back(fmt::format("{} {}", total, brief(number_of(sample.at(total)))));

  Lines lines{"headgate"};
  for (const std::string& fact : facts) {
    if (lines.back().size() + fact.size() + 3 > columns)
      lines.push_back(fact);
    else
      lines.back() += " | " + fact;
  }
  return lines;
}

// Gives the sections a line each in turn, so that a long one cannot push the others out.
void append_sections(Lines& screen, std::vector<Section> sections, std::size_t rows) {
  constexpr std::size_t kHeadingRows = 2;
  std::vector<std::size_t> shown_lines(sections.size());
  std::size_t used = screen.size();
  for (std::size_t line = 0; line < rows; ++line) {
    for (std::size_t i = 0; i < sections.size(); ++i) {
      const std::size_t needed = line == 0 ? kHeadingRows + 1 : 1;
      if (shown_lines[i] != line || line >= sections[i].lines.size() || used + needed > rows)
        continue;
      ++shown_lines[i];
      used += needed;
    }
  }
  for (std::size_t i = 0; i < sections.size(); ++i) {
    if (shown_lines[i] == 0) continue;
    sections[i].lines.resize(shown_lines[i]);
    screen.insert(screen.end(), {"", sections[i].heading});
    screen.insert(screen.end(), sections[i].lines.begin(), sections[i].lines.end());
  }
}

}  // namespace

void TopView::add_sample(json::value sample) {
  std::map<std::string, Flow> by_rule;
  for (const json::value& count : sample.at("edge").at("counts").as_array()) {
    const json::value& rule = count.at("rule");
    Flow& flow = by_rule[rule.is_null() ? "(" + text_of(count.at("reason")) + ")" : text_of(rule)];
    (count.at("verdict") == "drop" ? flow.stopped : flow.passed) += number_of(count.at("packets"));
  }
  std::map<std::string, Flow> by_tier;
  for (const json::value& count : sample.at("decisions").at("counts").as_array()) {
    Flow& flow = by_tier[shown(count.at("tier"))];
    (count.at("result") == "allowed" ? flow.passed : flow.stopped) += number_of(count.at("count"));
  }
  const double seconds =
      latest_.is_null() ? 0 : number_of(sample.at("time")) - number_of(latest_.at("time"));
  advance(rules_, by_rule, seconds);
  advance(tiers_, by_tier, seconds);
  latest_ = std::move(sample);
}

void TopView::advance(SeriesByName& all, const std::map<std::string, Flow>& totals,
                      double seconds) {
  std::erase_if(all, [&](const auto& entry) { return !totals.contains(entry.first); });
  for (const auto& [name, total] : totals) {
    if (total.passed + total.stopped == 0) continue;
    Series& series = all[name];
    const Flow before = std::exchange(series.total, total);
    if (seconds <= 0) continue;
    // Totals fall when the daemon has restarted.
    series.per_second.push_back({std::max(0.0, total.passed - before.passed) / seconds,
                                 std::max(0.0, total.stopped - before.stopped) / seconds});
    if (series.per_second.size() > kHistorySamples) series.per_second.pop_front();
  }
}

json::array TopView::rates(const SeriesByName& all, const char* name, const char* passed,
                           const char* stopped) {
  json::array rows;
  for (const auto& [label, series] : all) {
    const Flow now = series.per_second.empty() ? Flow{} : series.per_second.back();
    rows.push_back(
        {{name, label}, {passed, std::llround(now.passed)}, {stopped, std::llround(now.stopped)}});
  }
  return rows;
}

json::value TopView::snapshot() const {
  json::object snapshot = latest_.as_object();
  snapshot["rules"] = rates(rules_, "rule", "passed_per_second", "dropped_per_second");
  snapshot["tiers"] = rates(tiers_, "tier", "allowed_per_second", "refused_per_second");
  return snapshot;
}

Lines TopView::flow_lines(const SeriesByName& all, std::size_t columns) {
  const std::size_t used = name_columns(columns) + 2 * kFigureColumns + 2;
  const std::size_t history = std::min(columns - std::min(columns, used), kHistorySamples);
  std::multimap<double, std::string, std::greater<>> busiest_first;
  for (const auto& [name, series] : all) {
    if (series.per_second.empty()) continue;
    std::vector<double> sums(history);
    auto sample = series.per_second.rbegin();
    for (auto sum = sums.rbegin(); sum != sums.rend() && sample != series.per_second.rend();
         ++sample)
      *sum++ = sample->passed + sample->stopped;
    const double peak = sums.empty() ? 0 : std::ranges::max(sums);
    const Flow& now = series.per_second.back();
    busiest_first.emplace(now.passed + now.stopped,
                          figures_line(columns, name, brief(now.passed), brief(now.stopped)) +
                              "  " + sparkline(sums, peak));
  }
  Lines lines;
  for (auto& [rate, line] : busiest_first) lines.push_back(std::move(line));
  return lines;
}

Lines TopView::render(std::size_t columns, std::size_t rows) const {
  std::vector<Section> sections{
      {figures_line(columns, "RULE", "PASSED/s", "DROPPED/s"), flow_lines(rules_, columns)},
      {figures_line(columns, "TIER", "ALLOWED/s", "REFUSED/s"), flow_lines(tiers_, columns)}};
  for (Section& section : heaviest_sections(latest_, columns))
    sections.push_back(std::move(section));

  Lines screen = health_lines(latest_, columns);
  append_sections(screen, std::move(sections), rows);
  screen.resize(std::min(screen.size(), rows));
  for (std::string& line : screen) {
    line = fmt::format("{:.{}}", line, columns);
    line.erase(line.find_last_not_of(' ') + 1);
  }
  return screen;
}

}  // namespace headgate::cli
