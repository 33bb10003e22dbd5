#include "api/envoy/envoy_messages.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "model/decision.hpp"

namespace headgate {
namespace {

// Envoy drops a response whose strings are not UTF-8, and lets the request pass.
json::object describe_descriptor(const EnvoyDescriptor& descriptor) {
  json::array entries;
  for (const auto& [key, value] : descriptor.entries)
    entries.emplace_back(printable(fmt::format("{}={}", key, value)));
  json::object described{{"entries", std::move(entries)}};
  if (const auto& limit = descriptor.limit) {
    described["limit"] =
        fmt::format("requests_per_unit:{} unit:{}", limit->requests_per_unit, name_of(limit->unit));
  }
  if (descriptor.hits_addend) described["hitsAddend"] = *descriptor.hits_addend;
  return described;
}

}  // namespace

EnvoyDescriptor& add_descriptor(EnvoyRequest& request) {
  if (request.descriptors.size() == kMaxEnvoyDescriptors) {
    throw RequestError("descriptors",
                       fmt::format("a call has at most {} descriptors", kMaxEnvoyDescriptors));
  }
  return request.descriptors.emplace_back();
}

EnvoyEntry& add_entry(EnvoyDescriptor& descriptor) {
  if (descriptor.entries.size() == kMaxEnvoyEntries) {
    throw RequestError("entries",
                       fmt::format("a descriptor has at most {} entries", kMaxEnvoyEntries));
  }
  return descriptor.entries.emplace_back();
}

std::vector<std::pair<std::string, std::string_view>> headers_of(const EnvoyResponse& response) {
  std::vector<std::pair<std::string, std::string_view>> headers;
  for (std::string_view lines = response.header_lines; !lines.empty();) {
    const std::string_view line = lines.substr(0, lines.find('\n') + 1);
    const std::size_t colon = line.find(':');
    headers.emplace_back(lowercase(line.substr(0, colon)), trim(line.substr(colon + 1)));
    lines.remove_prefix(line.size());
  }
  return headers;
}

json::object dynamic_metadata(const EnvoyRequest& request, const json::object& of_rules) {
  json::array descriptors;
  for (const EnvoyDescriptor& descriptor : request.descriptors)
    descriptors.emplace_back(describe_descriptor(descriptor));
  json::object metadata{{"domain", printable(request.domain)},
                        {"descriptors", std::move(descriptors)}};
  if (request.hits_addend != 0) metadata["hitsAddend"] = request.hits_addend;
  if (!of_rules.empty()) metadata["metadata"] = of_rules;
  return metadata;
}

}  // namespace headgate
