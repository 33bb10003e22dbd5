#include "config/context.hpp"

#include <fmt/format.h>

#include <algorithm>

#include <boost/algorithm/string/replace.hpp>

#include "base/data_file.hpp"
#include "base/number.hpp"
#include "base/text.hpp"

namespace headgate::config {
namespace {

constexpr std::size_t kMaxSmallFileBytes = 1 << 20;
constexpr std::size_t kMaxAddressFileBytes = 16 << 20;
constexpr std::size_t kMaxSecretBytes = 4096;

}  // namespace

void Context::warn(const Location& where, std::string_view message) const {
  warnings.push_back(fmt::format("{}: {}", to_string(where), message));
}

std::filesystem::path Context::path(const Value& value, std::string_view written) const {
  const bool has_control = std::ranges::any_of(written, [](unsigned char c) { return c < ' '; });
  if (written.empty() || has_control || written.starts_with("-----"))
    value.fail(fmt::format("{} needs the path of a file here", value.key()));
  std::filesystem::path path = folder;
  for (const auto& part : std::filesystem::path(written)) {
    if (part != ".") path /= part;
  }
  return path;
}

const std::string& Context::file(const Value& value) const {
  const std::filesystem::path named = path(value, value.text());
  files.named().credentials.emplace(named, value.key());
  return *value.parse([&](std::string_view) { return &files.read(named, kMaxSmallFileBytes); });
}

std::string Context::secret(const Value& value) const {
  const std::string_view text = trim(without_byte_order_mark(file(value)));
  if (text.empty()) value.fail(fmt::format("{} is empty", value.quoted()));
  if (text.size() > kMaxSecretBytes ||
      std::ranges::any_of(text, [](unsigned char c) { return c < ' '; })) {
    value.fail(fmt::format("{} is not one line of text of at most {} bytes", value.quoted(),
                           kMaxSecretBytes),
               "keep the secret alone in the file, as UTF-8");
  }
  return std::string(text);
}

std::string Context::tier(const Value& value, std::string_view name) const {
  if (std::ranges::find(tier_names, name) == tier_names.end())
    value.fail(fmt::format("there is no tier {}", quote(name)), suggest(name, tier_names));
  return std::string(name);
}

std::optional<ListFile> Context::list_file(const Value& item) const {
  const std::string_view list = item.key();
  ListOptions options{.use = list == "proxies" ? ListUse::kProxies
                             : list == "allow" ? ListUse::kAllow
                             : list == "deny"  ? ListUse::kDeny
                                               : ListUse::kMatch};
  const auto is_file_key = [](const auto& entry) { return entry.first.is_word("file"); };
  if (!item.is_mapping() || std::ranges::none_of(item.entries(), is_file_key)) {
    const auto written = after_prefix(item.text(), "file:");
    if (!written) return std::nullopt;
    return ListFile{path(item, *written), options};
  }
  const Mapping keys(item, "a list's file", {"file", "service", "region"});
  for (const auto& [key, names] :
       {std::pair{"service", &options.services}, {"region", &options.regions}}) {
    if (const auto given = keys.condition(key))
      for (const Value& name : given->items(64)) names->emplace_back(name.text());
  }
  const Value file = keys.require("file", "write {file: ip-ranges.json, service: NAME}");
  return ListFile{path(file, file.text()), std::move(options)};
}

AddressSet Context::addresses(const std::vector<Value>& items) const {
  std::vector<Range> ranges;
  for (const Value& item : items) {
    const auto add = [&](const SourceEntry& entry, std::string_view text, const auto& place) {
      if (const auto* range = std::get_if<Range>(&entry)) return ranges.push_back(*range);
      throw InputError(place(), fmt::format("{} takes addresses, not {}", item.key(), quote(text)),
                       "ASNs and countries work only in the lists under edge");
    };
    const auto listed = list_file(item);
    if (!listed) {
      add(item.parse(parse_source_entry), item.text(), [&] { return item.where(); });
      continue;
    }
    const std::string named = listed->path.string();
    std::string_view bytes;
    try {
      bytes = files.read(named, kMaxAddressFileBytes);
    } catch (const InputError& error) {
      item.fail(boost::replace_all_copy(error.message(), named, mask_secret_name(named)),
                error.hint());
    }
    const auto add_row = [&](const SourceEntry& entry, std::string_view text, std::size_t line) {
      add(entry, text, [&] { return Location{.file = named, .line = line}; });
    };
    files.named().lists[named] = parse_source_list(bytes, named, add_row, listed->options);
  }
  return AddressSet(std::move(ranges));
}

std::optional<std::string_view> after_prefix(std::string_view text, std::string_view prefix) {
  if (!equal_ignoring_case(text.substr(0, prefix.size()), prefix)) return std::nullopt;
  return trim(text.substr(prefix.size()));
}

std::vector<PortRange> read_ports(const Value& list) {
  std::vector<PortRange> ports;
  for (const Value& item : list.items(1024)) {
    const std::string_view text = item.text();
    const std::size_t dash = text.find('-');
    const auto first = parse_port(trim(text.substr(0, dash)));
    const auto last =
        dash == std::string_view::npos ? first : parse_port(trim(text.substr(dash + 1)));
    if (!first || !last || *first > *last) {
      item.fail(fmt::format("{} is not a port or a range of ports", item.quoted()),
                "write a list of numbers up to 65535, such as [80, 443, 8000-8099]");
    }
    ports.push_back({*first, *last});
  }
  return ports;
}

}  // namespace headgate::config
