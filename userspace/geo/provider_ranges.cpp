#include "geo/provider_ranges.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>
#include <unordered_set>

#include <boost/json/parse.hpp>
#include <boost/json/value.hpp>

#include "base/input_error.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

namespace json = boost::json;

// Azure's, the largest, has about 5 MB.
constexpr std::size_t kMaxRangeFileBytes = 64 << 20;

// Either of two names picks it: Azure's "Storage.EastUS" is also "Storage", and an AWS range has a
// network border group beside its region.
using RangeNames = std::array<std::string_view, 2>;

struct PublishedRange {
  std::string_view network;
  RangeNames service;
  RangeNames region;
  bool is_rented_out = false;  // anybody can run a program there
};

struct RangeFile {
  std::vector<PublishedRange> ranges;
  const char* proxies_hint = "";
};

std::string_view text_member(const json::value& value, std::string_view name) {
  const json::value* member = value.is_object() ? value.get_object().if_contains(name) : nullptr;
  return member != nullptr && member->is_string() ? std::string_view(member->get_string()) : "";
}

// Empty if it is missing or null.
std::span<const json::value> list_member(const json::value& value, std::string_view name) {
  const json::value* member = value.is_object() ? value.get_object().if_contains(name) : nullptr;
  if (member == nullptr || member->is_null()) return {};
  if (!member->is_array()) throw InputError(quote(name) + " is not a list");
  return {member->get_array().data(), member->get_array().size()};
}

void add_networks(std::span<const json::value> networks, PublishedRange range, RangeFile& file) {
  for (const json::value& network : networks) {
    range.network = network.is_string() ? std::string_view(network.get_string()) : "";
    file.ranges.push_back(range);
  }
}

RangeFile read_aws(const json::value& document) {
  RangeFile file{.proxies_hint =
                     "for CloudFront, write "
                     "{file: PATH, service: CLOUDFRONT_ORIGIN_FACING}"};
  for (const auto& [list, name] :
       {std::pair{"prefixes", "ip_prefix"}, {"ipv6_prefixes", "ipv6_prefix"}}) {
    for (const json::value& entry : list_member(document, list)) {
      const std::string_view service = text_member(entry, "service");
      file.ranges.push_back(
          {text_member(entry, name),
           {service},
           {text_member(entry, "region"), text_member(entry, "network_border_group")},
           service == "AMAZON" || service == "EC2" || service == "CODEBUILD"});
    }
  }
  return file;
}

// cloud.json and goog.json, which both hold the customers' machines, have a syncToken. The
// crawlers' files have none.
RangeFile read_google(const json::value& document) {
  RangeFile file{.proxies_hint = "list the load balancer's own addresses instead"};
  const bool has_customers = document.get_object().contains("syncToken");
  for (const json::value& entry : list_member(document, "prefixes")) {
    const std::string_view ipv4 = text_member(entry, "ipv4Prefix");
    const std::string_view service = text_member(entry, "service");
    file.ranges.push_back({ipv4.empty() ? text_member(entry, "ipv6Prefix") : ipv4,
                           {service},
                           {text_member(entry, "scope")},
                           has_customers || !service.empty()});
  }
  return file;
}

RangeFile read_azure(const json::value& document) {
  RangeFile file{.proxies_hint =
                     "for Front Door, write "
                     "{file: PATH, service: AzureFrontDoor.Backend}"};
  for (const json::value& tag : list_member(document, "values")) {
    const json::value* properties =
        tag.is_object() ? tag.get_object().if_contains("properties") : nullptr;
    if (properties == nullptr) throw InputError("a service tag has no properties");
    const std::string_view name = text_member(tag, "name");
    const std::string_view region = text_member(*properties, "region");
    const std::string_view service = region.empty() ? name : name.substr(0, name.rfind('.'));
    add_networks(
        list_member(*properties, "addressPrefixes"),
        {{}, {service, name}, {region}, service == "AzureCloud" || service == "AppService"}, file);
  }
  return file;
}

// Each list of networks is a service. The other lists hold keys.
RangeFile read_github(const json::value& document) {
  RangeFile file{.proxies_hint = "pick a service, as in {file: PATH, service: hooks}"};
  for (const auto& member : document.get_object()) {
    const std::string_view name = member.key();
    if (!member.value().is_array() || name.ends_with("keys")) continue;
    add_networks(list_member(document, name),
                 {{}, {name}, {}, name.starts_with("actions") || name == "codespaces"}, file);
  }
  return file;
}

RangeFile read_plain_lists(const json::value& holder, std::initializer_list<const char*> names) {
  RangeFile file;
  for (const char* name : names) add_networks(list_member(holder, name), {}, file);
  return file;
}

std::optional<RangeFile> recognise(const json::value& document) {
  if (document.is_array()) {
    RangeFile file;
    add_networks({document.get_array().data(), document.get_array().size()}, {}, file);
    return file;
  }
  const json::object& members = document.get_object();
  if (members.contains("prefixes") || members.contains("ipv6_prefixes")) {
    const auto prefixes = list_member(document, "prefixes");
    const bool is_aws = prefixes.empty() || !text_member(prefixes.front(), "ip_prefix").empty();
    return is_aws ? read_aws(document) : read_google(document);
  }
  if (members.contains("values")) return read_azure(document);
  if (members.contains("hooks") || members.contains("verifiable_password_authentication"))
    return read_github(document);
  if (members.contains("addresses") || members.contains("ipv6_addresses"))
    return read_plain_lists(document, {"addresses", "ipv6_addresses"});
  if (members.contains("result") || members.contains("ipv4_cidrs")) {
    return read_plain_lists(members.contains("result") ? members.at("result") : document,
                            {"ipv4_cidrs", "ipv6_cidrs", "jdcloud_cidrs"});
  }
  return std::nullopt;
}

bool is_picked_by(std::string_view pattern, const RangeNames& names) {
  return std::ranges::any_of(names, [pattern](std::string_view name) {
    if (!pattern.ends_with('*')) return !name.empty() && equal_ignoring_case(name, pattern);
    const std::string_view start = pattern.substr(0, pattern.size() - 1);
    return equal_ignoring_case(name.substr(0, start.size()), start);
  });
}

// Those that start as the mistaken one does, if any do.
std::string hint_for_name(std::string_view pattern, const std::set<std::string_view>& known,
                          std::string_view what) {
  constexpr std::size_t kMostNames = 40;
  constexpr std::size_t kTellingLetters = 6;
  if (known.empty()) return fmt::format("this file names no {}; leave that out", what);
  const std::string alike = std::string(pattern.substr(0, kTellingLetters)) + '*';
  const auto is_alike = [&](std::string_view name) { return is_picked_by(alike, {name, name}); };
  const bool has_alike = std::ranges::any_of(known, is_alike);
  std::vector<std::string> shown;
  for (const std::string_view name : known)
    if (!has_alike || is_alike(name)) shown.push_back(quote(name));
  if (shown.size() > kMostNames) {
    shown.resize(kMostNames);
    shown.emplace_back("and more");
  }
  return fmt::format("it has {}", fmt::join(shown, ", "));
}

// A name that matches nothing is a mistake, and would silently leave addresses out.
void keep_picked(std::vector<PublishedRange>& ranges, const std::vector<std::string>& patterns,
                 RangeNames PublishedRange::* names, std::string_view what,
                 std::string_view among) {
  if (patterns.empty()) return;
  for (const std::string& pattern : patterns) {
    const auto matches = [&](const RangeNames& each) { return is_picked_by(pattern, each); };
    if (std::ranges::any_of(ranges, matches, names)) continue;
    std::set<std::string_view> known;
    for (const PublishedRange& range : ranges) known.insert((range.*names).front());
    known.erase("");
    throw InputError(fmt::format("the file has no {} {}{}", what, quote(pattern), among),
                     hint_for_name(pattern, known, what));
  }
  std::erase_if(ranges, [&](const PublishedRange& range) {
    return std::ranges::none_of(
        patterns, [&](const std::string& pattern) { return is_picked_by(pattern, range.*names); });
  });
}

void refuse_whole_cloud(const RangeFile& file, const ListOptions& options) {
  const bool has_services = !file.ranges.front().service.front().empty();
  if (!(has_services && options.services.empty()) &&
      std::ranges::none_of(file.ranges, &PublishedRange::is_rented_out))
    return;
  throw InputError(
      "as proxies, these ranges would let anybody who rents a machine there pass for "
      "any client",
      file.proxies_hint);
}

}  // namespace

std::optional<std::vector<std::string>> read_provider_ranges(std::string_view text,
                                                             const ListOptions& options) {
  if (!text.starts_with('{') && !text.starts_with('[')) return std::nullopt;
  const std::string_view first_line = trim(text.substr(0, text.find_first_of("\r\n")));
  const bool may_have_record_lines = text.starts_with('{') && first_line.ends_with('}');
  if (text.size() > kMaxRangeFileBytes) {
    if (may_have_record_lines && first_line.size() < text.size()) return std::nullopt;
    throw InputError("the JSON is larger than 64 MiB");
  }
  boost::system::error_code error;
  const json::value document = json::parse(text, error);
  std::optional<RangeFile> file = error ? std::nullopt : recognise(document);
  if (!file && may_have_record_lines) return std::nullopt;
  if (error)
    throw InputError("the JSON is cut short or damaged: " + error.message(), "download it again");
  if (!file || file->ranges.empty()) {
    throw InputError("the JSON holds no list of networks that is known",
                     "those of AWS, Google, Azure, Cloudflare, Fastly and GitHub are; a download "
                     "may have saved an error in its place");
  }

  keep_picked(file->ranges, options.services, &PublishedRange::service, "service", "");
  keep_picked(file->ranges, options.regions, &PublishedRange::region, "region",
              options.services.empty() ? "" : " for that service");
  if (options.use == ListUse::kProxies) refuse_whole_cloud(*file, options);
  std::vector<std::string> networks;
  std::unordered_set<std::string_view> seen;
  for (const PublishedRange& range : file->ranges) {
    if (range.network.empty()) throw InputError("an entry of the JSON names no network");
    if (seen.insert(range.network).second) networks.emplace_back(range.network);
  }
  return networks;
}

}  // namespace headgate
