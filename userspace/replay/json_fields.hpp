#pragma once

// Which member of a JSON log line holds what.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <boost/json/value.hpp>

#include "config/policy.hpp"

namespace headgate::replay {

enum LogField : std::uint8_t {
  kPeerField,
  kForwardedForField,
  kRequestLineField,
  kMethodField,
  kHostField,
  kPathField,
  kStatusField,
  kStartTimeField,
  kEndTimeField,
  kDurationField,
  kApiKeyField,
  kAuthorizationField,
  kKeyIdField,
  kUserField,
  kLoginField,
  kTenantField,
  kTierField,
  kLogFields,
};

class JsonFields {
 public:
  // The policy names the headers that identify a caller.
  explicit JsonFields(const ApiPolicy& policy);

  // The line must outlive the use of its fields.
  void collect(const boost::json::value& line);

  // Null if the line has no value for it.
  const boost::json::value* operator[](LogField field) const { return found_[field]; }

 private:
  struct Header {
    std::string name;
    LogField field;
  };
  struct Meaning {
    LogField field;
    std::size_t rank;  // the lowest wins
  };

  bool collect_fixed_layout(const boost::json::value& line);
  void collect_by_name(const boost::json::object& holder, int depth);
  void collect_headers(const boost::json::value* holder, std::string_view prefix);

  std::vector<Header> headers_;
  std::unordered_map<std::string, std::vector<Meaning>> meanings_;
  std::string name_;  // of the member at hand, after those of the objects around it
  std::array<std::size_t, kLogFields> ranks_{};
  std::array<const boost::json::value*, kLogFields> found_{};
};

}  // namespace headgate::replay
