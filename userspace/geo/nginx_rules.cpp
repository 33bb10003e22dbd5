#include "geo/nginx_rules.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "geo/source_list.hpp"

namespace headgate {
namespace {

// Each exception cuts up every later rule around it.
constexpr std::size_t kMostPieces = 1'000'000;

std::string_view directive_of(std::string_view statement) {
  return statement.substr(0, statement.find_first_of(" \t"));
}

bool is_directive(std::string_view name) {
  return name == "allow" || name == "deny" || name == "set_real_ip_from" ||
         name == "real_ip_header" || name == "real_ip_recursive" || name == "satisfy";
}

// Disjoint ranges, as their last addresses by their first.
class Exceptions {
 public:
  void add(Range range) {
    auto next = first_reaching(range.first);
    for (; next != ranges_.end() && next->first <= range.last; next = ranges_.erase(next))
      range = {std::min(range.first, next->first), std::max(range.last, next->second)};
    ranges_.emplace(range.first, range.last);
  }

  // Visits what they leave of the range. Returns how many of them it met.
  std::size_t subtract_from(Range range, const std::function<void(const Range&)>& visit) const {
    std::size_t met = 0;
    for (auto next = first_reaching(range.first);
         next != ranges_.end() && next->first <= range.last; ++next) {
      ++met;
      if (next->first > range.first) visit({range.first, {next->first.bits - 1}});
      if (next->second >= range.last) return met;
      range.first = {next->second.bits + 1};
    }
    visit(range);
    return met;
  }

 private:
  using Ranges = std::map<Address, Address>;

  [[nodiscard]] Ranges::const_iterator first_reaching(Address address) const {
    const auto after = ranges_.upper_bound(address);
    return after != ranges_.begin() && std::prev(after)->second >= address ? std::prev(after)
                                                                           : after;
  }

  Ranges ranges_;
};

// The fewest that make up the range.
void append_prefixes(Range range, std::vector<Prefix>& prefixes) {
  for (;;) {
    Prefix prefix{range.first};
    while (prefix.length > 0) {
      const Prefix wider = Prefix::containing(range.first, prefix.length - 1);
      if (wider.base != range.first || wider.range().last > range.last) break;
      prefix = wider;
    }
    prefixes.push_back(prefix);
    if (prefix.range().last == range.last) return;
    range.first = {prefix.range().last.bits + 1};
  }
}

}  // namespace

bool NginxRules::add_line(std::string_view line, std::size_t number) {
  if (!is_directive(directive_of(line))) return false;
  for (line = trim(line.substr(0, line.find('#'))); !line.empty();) {
    const std::size_t end = line.find(';');
    const std::string_view statement = trim(line.substr(0, end));
    const std::string_view directive = directive_of(statement);
    if (end == std::string_view::npos || !is_directive(directive))
      throw InputError("this is not a whole nginx rule", "write it as in deny 192.0.2.0/24;");
    line = trim(line.substr(end + 1));

    std::string_view argument = trim(statement.substr(directive.size()));
    if (argument.size() > 2 && argument.front() == argument.back() &&
        (argument.front() == '"' || argument.front() == '\''))
      argument = argument.substr(1, argument.size() - 2);
    if (directive.starts_with("real_ip") || directive == "satisfy" || argument == "unix:") continue;
    const auto prefix = parse_prefix(argument);
    if (!prefix && argument != "all")
      throw InputError(quote_unless_secret(argument) + " is not an address, a CIDR or all");
    refuse_mistyped_length(argument, use_);
    if (rules_.empty() || rules_.back().text != "all")
      rules_.push_back(
          {directive == "deny", std::string(argument), prefix.value_or(Prefix()), number});
  }
  return true;
}

// A rule's `from` takes those that the file singles out.
bool NginxRules::wants_denied() const {
  if (use_ != ListUse::kMatch) return use_ == ListUse::kDeny || use_ == ListUse::kBan;
  if (rules_.back().text == "all") return !rules_.back().denies;
  return std::ranges::any_of(rules_, &Rule::denies);
}

void NginxRules::visit(const Visitor& visit) const {
  if (rules_.empty()) return;
  const bool denied = wants_denied();
  const auto [wanted, opposite] = denied ? std::pair("deny", "allow") : std::pair("allow", "deny");
  const std::string hint =
      fmt::format("if the file says whom to {0}, name it in a list that does", opposite);
  // A block list that is empty for now may well consist of "allow all;".
  if (rules_.front().text != "all" && std::ranges::count(rules_, denied, &Rule::denies) == 0)
    throw InputError({file_name_}, fmt::format("the file has no {} line", wanted), hint);

  Exceptions exceptions;
  std::size_t pieces = 0;
  for (const Rule& rule : rules_) {
    const bool is_everybody = rule.text == "all" || rule.text.ends_with("/0");
    if (rule.denies == denied && is_everybody) {
      throw InputError({file_name_, rule.line},
                       fmt::format("\"{} {}\" would take in the whole internet", wanted, rule.text),
                       "remove that line; or " + hint);
    }
    if (rule.text == "all") return;
    std::vector<Prefix> left;
    std::size_t met = 0;
    for_each_part(rule.prefix.range(), [&](const Range& part) {
      if (rule.denies != denied) return exceptions.add(part);
      met +=
          exceptions.subtract_from(part, [&](const Range& rest) { append_prefixes(rest, left); });
    });
    if (rule.denies != denied) continue;
    if (met == 0) {
      visit(rule.text, rule.line);
      continue;
    }
    pieces += met + left.size();
    if (pieces > kMostPieces)
      throw InputError(Location{file_name_, rule.line},
                       "the exceptions cut the list into too many pieces");
    for (const Prefix& piece : left) visit(to_string(piece), rule.line);
  }
}

}  // namespace headgate
