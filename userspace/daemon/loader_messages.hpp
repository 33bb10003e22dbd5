#pragma once

// How the values that pass between the server and its loader become JSON. Both ends are one
// executable, so this is no stable format.

#include <array>
#include <cstdint>
#include <vector>

#include <boost/describe.hpp>
#include <boost/json/value_from.hpp>
#include <boost/json/value_to.hpp>

#include "base/json.hpp"
#include "config/load_policy.hpp"
#include "daemon/edge_report.hpp"

namespace boost::json {

inline void tag_invoke(value_from_tag /*unused*/, value& out, const headgate::Instant& instant) {
  out = instant.time_since_epoch().count();
}

inline headgate::Instant tag_invoke(value_to_tag<headgate::Instant> /*unused*/, const value& in) {
  return headgate::Instant(headgate::Micros(in.to_number<std::int64_t>()));
}

}  // namespace boost::json

namespace headgate {

inline void tag_invoke(json::value_from_tag /*unused*/, json::value& out, const Prefix& prefix) {
  out = to_string(prefix);
}

inline Prefix tag_invoke(json::value_to_tag<Prefix> /*unused*/, const json::value& in) {
  return parse_prefix(in.as_string()).value();
}

inline void tag_invoke(json::value_from_tag /*unused*/, json::value& out, const Address& address) {
  out = to_string(address);
}

inline Address tag_invoke(json::value_to_tag<Address> /*unused*/, const json::value& in) {
  return parse_address(in.as_string()).value();
}

// What the server needs of the configuration that is in force.
struct Revision {
  std::uint64_t number = 0;
  PolicyFiles files;
  std::vector<Range> edge_allow;
  Warnings warnings;  // of putting it in force
};

BOOST_DESCRIBE_STRUCT(Range, (), (first, last))
BOOST_DESCRIBE_STRUCT(Revision, (), (number, files, edge_allow, warnings))

BOOST_DESCRIBE_ENUM(BanScope, kEverything, kBanPorts, kRequests)
// Only the members that the edge acts on.
BOOST_DESCRIBE_STRUCT(Ban, (), (target, automatic, scope, expires_at))
BOOST_DESCRIBE_STRUCT(Promotion, (), (client, tier, expires_at))
BOOST_DESCRIBE_STRUCT(PrefixState, (), (prefix, bans, promotions))

BOOST_DESCRIBE_STRUCT(Attachment, (), (interface, attached, mode, dispatcher, note))
BOOST_DESCRIBE_STRUCT(EdgeCount, (), (rule, verdict, reason, packets, bytes))
BOOST_DESCRIBE_STRUCT(EdgeShadowCount, (), (rule, per, packets))
BOOST_DESCRIBE_STRUCT(EdgeStats, (), (counts, shadow, source_slots, source_slots_in_use, evictions))
BOOST_DESCRIBE_STRUCT(Flood, (),
                      (id, kind, port, source_port, started_at, ended_at, peak_per_s, packets,
                       action, note))
BOOST_DESCRIBE_STRUCT(FloodReport, (), (floods, stood_down))
BOOST_DESCRIBE_STRUCT(HeavyHitter, (), (id, name, passed_per_s, dropped_per_s, bytes_per_s))
BOOST_DESCRIBE_STRUCT(HeavyHitters, (), (sources, asns, countries))
BOOST_DESCRIBE_STRUCT(DataFileReport, (), (path, format, ranges, built_at))
BOOST_DESCRIBE_STRUCT(CertificateReport, (), (path, expires_at))
BOOST_DESCRIBE_STRUCT(EnvoyRuleLoads, (), (applied, refused))
BOOST_DESCRIBE_STRUCT(EdgeReport, (),
                      (attachments, stats, floods, networks, data_error, certificates,
                       envoy_rule_loads, revision))

}  // namespace headgate
