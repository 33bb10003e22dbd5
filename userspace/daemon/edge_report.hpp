#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "edge/edge.hpp"

namespace headgate {

struct DataFileReport {
  std::string path;
  std::string format;
  std::uint64_t ranges = 0;
  Instant built_at;
};

struct CertificateReport {
  std::string path;
  Instant expires_at;
};

struct EnvoyRuleLoads {
  std::uint64_t applied = 0;
  std::uint64_t refused = 0;
};

// What the loader knows at one moment.
struct EdgeReport {
  std::vector<Attachment> attachments;
  EdgeStats stats;
  FloodReport floods;
  std::vector<DataFileReport> networks;
  std::string data_error;  // why the files on disk are not the ones in force
  std::vector<CertificateReport> certificates;
  EnvoyRuleLoads envoy_rule_loads;
  std::uint64_t revision = 0;  // of the configuration in force; a changed file makes another
  std::string stall;           // why the loader has not renewed this report
};

}  // namespace headgate
