#include "config/precedence.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "config/host_pattern.hpp"

namespace headgate::config {
namespace {

// How much of what a later entry matches is taken by an earlier one. Where that cannot be known
// here, it is kSome. An entry takes the least of what its conditions take.
enum class Taken : std::uint8_t { kNone, kSome, kAll };

// For a condition that is one value, or `any`.
template <typename T>
Taken taken_value(const T& earlier, const T& later, const T& any) {
  if (earlier == any || earlier == later) return Taken::kAll;
  return later == any ? Taken::kSome : Taken::kNone;
}

// For a condition that is a list, where an empty one matches anything.
template <typename T, typename Compare>
Taken taken_list(const std::vector<T>& earlier, const std::vector<T>& later, Compare compare) {
  if (earlier.empty()) return Taken::kAll;
  if (later.empty()) return Taken::kSome;
  Taken least = Taken::kAll;
  Taken most = Taken::kNone;
  for (const T& item : later) {
    Taken best = Taken::kNone;
    for (const T& other : earlier) best = std::max(best, compare(other, item));
    least = std::min(least, best);
    most = std::max(most, best);
  }
  return least == most ? least : Taken::kSome;
}

Taken taken_ports(const PortRange& earlier, const PortRange& later) {
  if (earlier.first <= later.first && later.last <= earlier.last) return Taken::kAll;
  return earlier.first <= later.last && later.first <= earlier.last ? Taken::kSome : Taken::kNone;
}

std::optional<AddressSet> plain_addresses(const SourceList& list) {
  if (list.empty() || list.proxies || !list.files.empty() || !list.tiers.empty()) return {};
  std::vector<Range> ranges;
  for (const auto& written : list.entries) {
    if (!std::holds_alternative<Range>(written.entry)) return {};
    ranges.push_back(std::get<Range>(written.entry));
  }
  return AddressSet(std::move(ranges));
}

Taken taken_sources(const SourceList& earlier, const SourceList& later) {
  if (earlier.empty()) return Taken::kAll;
  const auto first = plain_addresses(earlier);
  const auto second = plain_addresses(later);
  const bool apart = first && second && std::ranges::none_of(second->ranges(), [&](const Range& r) {
                       return first->overlaps(r);
                     });
  return apart ? Taken::kNone : Taken::kSome;
}

Taken taken(const EdgeRule& earlier, const EdgeRule& later) {
  return std::min({taken_value(earlier.protocol, later.protocol, Protocol::kAny),
                   taken_value(earlier.syn, later.syn, false),
                   taken_list(earlier.ports, later.ports, taken_ports),
                   taken_list(earlier.source_ports, later.source_ports, taken_ports),
                   taken_sources(earlier.from, later.from)});
}

Taken taken_method(const std::string& earlier, const std::string& later) {
  if (earlier == later || (earlier == "GET" && later == "HEAD")) return Taken::kAll;
  return earlier == "HEAD" && later == "GET" ? Taken::kSome : Taken::kNone;
}

Taken taken_host(const std::string& earlier, const std::string& later) {
  if (host_matches(earlier, later)) return Taken::kAll;
  return host_matches(later, earlier) ? Taken::kSome : Taken::kNone;
}

std::string_view take_segment(std::string_view& path) {
  path.remove_prefix(std::min(path.find_first_not_of('/'), path.size()));
  const std::string_view segment = path.substr(0, path.find('/'));
  path.remove_prefix(segment.size());
  return segment;
}

Taken taken_path(std::string_view earlier, std::string_view later) {
  if (earlier.empty()) return Taken::kAll;
  if (later.empty()) return Taken::kSome;
  Taken taken = Taken::kAll;
  for (;;) {
    const std::string_view first = take_segment(earlier);
    const std::string_view second = take_segment(later);
    if (first == "*") return second.empty() ? Taken::kSome : taken;
    if (first.ends_with('*') || second.ends_with('*')) return Taken::kSome;
    if (first.empty() || second.empty()) return first == second ? taken : Taken::kNone;
    if (first.starts_with(':') || equal_ignoring_case(first, second)) continue;
    if (!second.starts_with(':')) return Taken::kNone;
    taken = Taken::kSome;
  }
}

Taken taken(const Route& earlier, const Route& later) {
  const Taken path = taken_path(earlier.path, later.path);
  if (path == Taken::kNone) return path;
  // An exempt route is meant to leave respelled paths to later ones, and a preflight meets only a
  // route that names OPTIONS.
  const bool leaves_some =
      (earlier.exempt && !earlier.path.empty()) ||
      (earlier.methods.empty() && std::ranges::count(later.methods, "OPTIONS") != 0);
  // One route by action and another by path are meant for different requests.
  if (earlier.action.empty() != later.action.empty() &&
      earlier.path.empty() != later.path.empty() && earlier.action.empty() != earlier.path.empty())
    return Taken::kNone;
  return std::min({path, taken_value(earlier.action, later.action, std::string()),
                   taken_list(earlier.methods, later.methods, taken_method),
                   taken_list(earlier.hosts, later.hosts, taken_host),
                   leaves_some ? Taken::kSome : Taken::kAll});
}

template <typename Entry>
void warn_of_hidden(std::string_view noun, std::span<const Entry> entries,
                    std::span<const Value> places, const Context& context) {
  const auto enforces = [](const Entry& entry) {
    return std::ranges::any_of(entry.limits, [](const auto& limit) { return !limit.shadow; });
  };
  for (std::size_t later = 1; later < entries.size(); ++later) {
    for (std::size_t earlier = 0; earlier < later; ++earlier) {
      const Entry& first = entries[earlier];
      const Entry& second = entries[later];
      const Taken share = taken(first, second);
      if (share != Taken::kNone && !first.limits.empty() && !enforces(first) && enforces(second)) {
        context.warn(places[earlier].where(),
                     fmt::format("{0} {1} has only shadow limits and hides {0} {2}: what matches "
                                 "both is not limited by either",
                                 noun, quote(first.name), quote(second.name)));
        break;
      }
      if (share == Taken::kAll) {
        context.warn(places[later].where(),
                     fmt::format("{0} {1} never applies, because {0} {2} matches first", noun,
                                 quote(second.name), quote(first.name)));
        break;
      }
    }
  }
}

}  // namespace

void warn_of_hiding(std::span<const EdgeRule> rules, std::span<const Value> places,
                    const Context& context) {
  warn_of_hidden("rule", rules, places, context);
}

void warn_of_hiding(std::span<const Route> routes, std::span<const Value> places,
                    const Context& context) {
  warn_of_hidden("route", routes, places, context);
}

}  // namespace headgate::config
