#include "edge/compile/source_sets.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/text.hpp"
#include "edge/compile/compiled_plan.hpp"
#include "net/next_hops.hpp"

namespace headgate {
namespace {

// Gathers the entries of one list.
class ListResolver {
 public:
  explicit ListResolver(const NetworkTable& networks) : networks_(networks) {}

  void add(const SourceEntry& entry) {
    if (const auto* range = std::get_if<Range>(&entry)) ranges_.push_back(*range);
    if (const auto* asn = std::get_if<Asn>(&entry)) asns_.insert(asn->number);
    if (const auto* country = std::get_if<Country>(&entry)) countries_.insert(*country);
  }

  [[nodiscard]] bool names_asns() const { return !asns_.empty(); }
  [[nodiscard]] bool names_countries() const { return !countries_.empty(); }

  AddressSet finish() {
    const auto& segments = networks_.segments;
    for (std::size_t i = 0; (names_asns() || names_countries()) && i < segments.size(); ++i) {
      const Origin& origin = segments[i].origin;
      if ((origin.asn == 0 || !asns_.contains(origin.asn)) && !countries_.contains(origin.country))
        continue;
      const Uint128 next = i + 1 < segments.size() ? segments[i + 1].first.bits : 0;
      ranges_.push_back({segments[i].first, {next - 1}});
    }
    return AddressSet(std::move(ranges_));
  }

 private:
  const NetworkTable& networks_;
  std::vector<Range> ranges_;
  std::unordered_set<std::uint32_t> asns_;
  std::set<Country> countries_;
};

bool entry_covers(const SourceEntry& entry, Address address, const NetworkTable& networks) {
  if (const auto* range = std::get_if<Range>(&entry)) {
    bool covers = false;
    for_each_part(*range, [&](const Range& part) {
      covers = covers || (part.first <= address && address <= part.last);
    });
    return covers;
  }
  const Origin origin = networks.lookup(address);
  if (const auto* asn = std::get_if<Asn>(&entry))
    return origin.asn != 0 && origin.asn == asn->number;
  return origin.country == std::get<Country>(entry);
}

class SourceResolver {
 public:
  SourceResolver(const NetworkTable& networks, const DataFileReader& read, Warnings& warnings)
      : networks_(networks), read_(read), warnings_(warnings) {}

  // Warns of the first entry that covers each of `gateways`.
  AddressSet resolve(const SourceList& list, std::vector<Address> gateways = {}) {
    ListResolver resolver(networks_);
    const auto add = [&](const SourceEntry& entry, std::string_view text, const auto& place) {
      resolver.add(entry);
      std::erase_if(gateways, [&](Address gateway) {
        if (!entry_covers(entry, gateway, networks_)) return false;
        warnings_.push_back(to_string(place()) + ": the deny entry " + quote(text) +
                            " covers this host's gateway " + to_string(gateway) +
                            ", whose own packets will be dropped; add it to edge.allow");
        return true;
      });
    };
    for (const auto& written : list.entries)
      add(written.entry, written.text, [&] { return written.where; });
    for (const ListFile& file : list.files) {
      const auto add_row = [&](const SourceEntry& entry, std::string_view text, std::size_t line) {
        add(entry, text, [&] { return Location{.file = file.path.string(), .line = line}; });
      };
      files_[file.path] =
          parse_source_list(read_(file.path).bytes, file.path, add_row, file.options);
    }
    names_asns_ |= resolver.names_asns();
    names_countries_ |= resolver.names_countries();
    return resolver.finish();
  }

  [[nodiscard]] const auto& files() const { return files_; }

  void warn_of_missing_data(const EdgePolicy& policy) {
    if (policy.networks.empty()) return;  // the policy's loader has said so
    const auto lacks = [&](auto has) {
      return std::ranges::none_of(networks_.segments, has, &NetworkSegment::origin);
    };
    if ((names_asns_ || has_limit_per(policy, EdgePer::kAsn)) &&
        lacks([](const Origin& origin) { return origin.asn != 0; })) {
      warnings_.emplace_back(
          "edge.networks has no ASN data, so limits per asn are off and entries such as AS64500 "
          "match nothing; add a file that has it");
    }
    if ((names_countries_ || has_limit_per(policy, EdgePer::kCountry)) &&
        lacks([](const Origin& origin) { return origin.country != Country{}; })) {
      warnings_.emplace_back(
          "edge.networks has no country data, so limits per country are off and entries such as "
          "country:AQ match nothing; add a file that has it");
    }
  }

 private:
  const NetworkTable& networks_;
  const DataFileReader& read_;
  Warnings& warnings_;
  std::map<std::filesystem::path, ListSummary> files_;
  bool names_asns_ = false;
  bool names_countries_ = false;
};

}  // namespace

SourceSets resolve_sources(const EdgePolicy& policy, const NetworkTable& networks,
                           const DataFileReader& read, Warnings& warnings) {
  SourceResolver resolver(networks, read, warnings);
  SourceSets sets;
  sets.allow = resolver.resolve(policy.allow);
  std::vector<Address> gateways = next_hops();
  std::erase_if(gateways, [&](Address gateway) { return sets.allow.contains(gateway); });
  sets.deny = resolver.resolve(policy.deny, std::move(gateways));
  for (const EdgeRule& rule : policy.rules) sets.from.push_back(resolver.resolve(rule.from));
  sets.files = resolver.files();
  resolver.warn_of_missing_data(policy);
  return sets;
}

}  // namespace headgate
