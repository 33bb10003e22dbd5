#pragma once

#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_descriptor.hpp"
#include "base/input_error.hpp"

namespace headgate::fuzz {

// A parser, and what must hold of it for any bytes.
struct Target {
  std::string_view name;
  // Returns whether the parser accepted the input. Throws if a property does not hold.
  bool (*check)(std::string_view input);
  std::vector<std::string> seeds;
  std::vector<std::string> words;  // worth inserting
};

Target rates();
Target jwts();
Target key_sets();
Target hosts();
Target addresses();
Target forwarding();
Target paths();
Target range_files();
Target published_lists();
Target log_lines();
Target captures();
Target tickets();
Target http_requests();
Target configurations();
Target key_files();
Target key_imports();
Target decision_requests();
Target stored_bytes();
Target redis_replies();
Target memcached_replies();
Target grpc_connections();
Target envoy_protobuf();
Target history_blocks();
Target envoy_json();
Target envoy_rules();
Target maxmind_databases();

inline std::vector<Target> all_targets() {
  return {rates(),
          jwts(),
          key_sets(),
          hosts(),
          addresses(),
          forwarding(),
          paths(),
          range_files(),
          log_lines(),
          captures(),
          tickets(),
          http_requests(),
          configurations(),
          key_files(),
          key_imports(),
          maxmind_databases(),
          decision_requests(),
          redis_replies(),
          memcached_replies(),
          published_lists(),
          stored_bytes(),
          history_blocks(),
          grpc_connections(),
          envoy_protobuf(),
          envoy_json(),
          envoy_rules()};
}

// For readers that take a path.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes);
  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(file_.get()); }

 private:
  FileDescriptor file_;
};

void require(bool holds, std::string_view property,
             std::source_location where = std::source_location::current());

// What `parse` returns, or nothing if it refuses its input in words that are safe for a terminal.
void require_safe_message(const InputError& error);
template <typename Parse>
auto unless_refused(const Parse& parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const InputError& error) {
    require_safe_message(error);
    return std::nullopt;
  }
}

}  // namespace headgate::fuzz
