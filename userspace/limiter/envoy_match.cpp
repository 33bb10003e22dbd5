#include "limiter/envoy_match.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <iterator>

#include "base/percent_encoding.hpp"
#include "base/text.hpp"
#include "identity/caller.hpp"
#include "limiter/envoy_stats.hpp"
#include "limiter/path.hpp"
#include "model/decision.hpp"

namespace headgate {
namespace {

constexpr std::size_t kMaxPlainValueBytes = 15;
constexpr std::size_t kMaxPlainTextBytes = 128;
constexpr std::size_t kMaxEntriesBytes = 512;
constexpr std::size_t kDigestTextBytes = 33;

// The pattern has a "*". Taking each literal part at its first place never loses a match.
bool matches_wildcard(std::string_view pattern, std::string_view text) {
  const std::size_t first = pattern.find('*');
  const std::size_t last = pattern.rfind('*');
  const std::string_view tail = pattern.substr(last + 1);
  if (text.size() < first + tail.size() || !text.starts_with(pattern.substr(0, first)) ||
      !text.ends_with(tail))
    return false;
  text = text.substr(first, text.size() - first - tail.size());
  for (std::size_t star = first; star != last;) {
    const std::size_t next = pattern.find('*', star + 1);
    const std::string_view part = pattern.substr(star + 1, next - star - 1);
    const std::size_t found = text.find(part);
    if (found == std::string_view::npos) return false;
    text.remove_prefix(found + part.size());
    star = next;
  }
  return true;
}

std::string_view value_in_selector(std::string_view selector, std::string_view key) {
  const bool has_key = selector.starts_with(key) && selector.substr(key.size()).starts_with('_');
  return has_key ? selector.substr(key.size() + 1) : selector;
}

void append_subject_part(std::string& subject, std::string_view text) {
  for (const char letter : text) {
    if (letter == ',' || letter == '=' || letter == '%' || letter == '#') {
      fmt::format_to(std::back_inserter(subject), "%{:02X}", static_cast<int>(letter));
    } else {
      subject += letter;
    }
  }
}

// Descriptors often hold an Authorization header or an API key, and a subject goes to the log and
// the store. So only what is short, an address or a path without a query is written out.
bool stays_plain(std::string_view value) {
  if (value.size() <= kMaxPlainValueBytes) return true;
  if (value.size() > kMaxPlainTextBytes) return false;
  return value.starts_with('/') ? value.find('?') == std::string_view::npos
                                : parse_prefix(value).has_value();
}

}  // namespace

void EnvoyMatch::find(const EnvoyRule& domain, const EnvoyDescriptor& descriptor) {
  walk(domain, descriptor);
  own_address = {};
  if (!descriptor.limit && (rule == nullptr || rule->unlimited)) return;
  name_counter(domain, descriptor, /*has_digests=*/false);
  name_metric(domain, descriptor);
}

void EnvoyMatch::find_subject(const EnvoyRules* rules, std::string_view written) {
  written.remove_prefix(kEnvoySubjectPrefix.size());
  std::deque<std::string> decoded;
  const auto take_until = [&](char separator) -> std::string_view {
    const std::string_view part = written.substr(0, written.find(separator));
    written.remove_prefix(std::min(part.size() + 1, written.size()));
    return decoded.emplace_back(percent_decoded(part));
  };
  const std::string_view name = take_until(',');
  if (rules == nullptr || !rules->domains.contains(name)) {
    throw RequestError("subject",
                       fmt::format("api.envoy_rules has no domain {}", quote_unless_secret(name)));
  }
  EnvoyDescriptor descriptor;
  do {
    if (written.find('=') >= written.find(','))
      throw RequestError("subject", "write a descriptor as envoy:DOMAIN,KEY=VALUE,KEY=VALUE");
    descriptor.entries.push_back({take_until('='), take_until(',')});
  } while (!written.empty());
  const EnvoyRule& domain = rules->domains.find(name)->second;
  walk(domain, descriptor);
  name_counter(domain, descriptor, /*has_digests=*/true);
  own_address = {};
}

void EnvoyMatch::walk(const EnvoyRule& domain, const EnvoyDescriptor& descriptor) {
  rule = nullptr;
  steps_.clear();
  if (descriptor.limit) return;
  const auto step_from = [this](const EnvoyRule& parent, const EnvoyEntry& entry) -> Step {
    selector_.assign(entry.key).append("_").append(entry.value);
    if (const auto found = parent.by_selector.find(selector_); found != parent.by_selector.end())
      return {&parent.children[found->second], By::kValue};
    for (const std::size_t position : parent.wildcards) {
      if (matches_wildcard(parent.children[position].selector, selector_))
        return {&parent.children[position], By::kWildcard};
    }
    const auto found = parent.by_selector.find(entry.key);
    return {found == parent.by_selector.end() ? nullptr : &parent.children[found->second],
            By::kKey};
  };
  const EnvoyRule* reached = &domain;
  for (const EnvoyEntry& entry : descriptor.entries) {
    reached = steps_.emplace_back(step_from(*reached, entry)).rule;
    if (reached == nullptr) break;
  }
  if (selector_.capacity() > kMaxEntriesBytes) std::string().swap(selector_);
  if (reached != nullptr && (reached->rate || reached->unlimited)) {
    rule = reached;
  } else {
    steps_.clear();
  }
}

bool EnvoyMatch::is_shared(std::size_t level) const {
  return !steps_.empty() && steps_[level].by == By::kWildcard &&
         steps_[level].rule->share_threshold;
}

void EnvoyMatch::name_counter(const EnvoyRule& domain, const EnvoyDescriptor& descriptor,
                              bool has_digests) {
  subject = kEnvoySubjectPrefix;
  append_subject_part(subject, domain.selector);
  const std::size_t domain_end = subject.size();
  const auto add = [&](char separator, std::string_view text, bool plain) {
    subject += separator;
    if (plain) return append_subject_part(subject, text);
    const bool is_digest = has_digests && text.size() == kDigestTextBytes && text.starts_with('#');
    subject += is_digest ? std::string(text) : '#' + short_digest(text);
  };
  for (std::size_t level = 0; level < descriptor.entries.size(); ++level) {
    auto [key, value] = descriptor.entries[level];
    if (is_shared(level)) {
      value = value_in_selector(steps_[level].rule->selector, key);
    } else if (key == kRemoteAddressKey) {
      own_address = value;
    }
    add(',', key, key.size() <= kMaxPlainTextBytes);
    add('=', value, stays_plain(value));
  }
  if (subject.size() - domain_end <= kMaxEntriesBytes) return;
  subject.replace(domain_end, std::string::npos,
                  ",#" + short_digest(std::string_view(subject).substr(domain_end)));
  subject.shrink_to_fit();
}

void EnvoyMatch::name_metric(const EnvoyRule& domain, const EnvoyDescriptor& descriptor) {
  const bool detailed = rule != nullptr && rule->detailed_metric;
  bool has_shared = false;
  for (std::size_t level = 0; level < steps_.size(); ++level) has_shared |= is_shared(level);
  metric_name = domain.selector;
  for (std::size_t level = 0; level < descriptor.entries.size(); ++level) {
    auto [key, value] = descriptor.entries[level];
    if (rule != nullptr) {
      const auto [step, by] = steps_[level];
      if (is_shared(level) || (by != By::kValue && !detailed && !step->value_to_metric))
        value = by == By::kKey ? "" : value_in_selector(step->selector, key);
    }
    metric_name.append(".").append(key.substr(0, kMaxMetricNameBytes));
    if (!value.empty() || (detailed && !has_shared))
      metric_name.append("_").append(value.substr(0, kMaxMetricNameBytes));
    if (metric_name.size() > kMaxMetricNameBytes) return;
  }
}

}  // namespace headgate
