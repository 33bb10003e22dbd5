#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headgate {

// The paths that a server, or a chain of servers, may take a request target for: the closure of the
// target under the rewrites that common servers make, in any order. It keeps its memory from one
// target to the next.
class PathReadings {
 public:
  static constexpr std::size_t kMaxReadings = 64;
  static constexpr std::size_t kMaxTotalBytes = 64 << 10;

  struct Reading {
    std::string exact;   // for a router that compares bytes
    std::string normal;  // normalise_path() of it, for the most forgiving router
  };

  // False if the readings pass one of the bounds. The target may then mean anything.
  bool read(std::string_view target);

  [[nodiscard]] std::span<const Reading> all() const { return {readings_.data(), count_}; }

 private:
  bool add(std::string_view path);

  std::vector<Reading> readings_;
  std::size_t count_ = 0;
  std::size_t total_bytes_ = 0;
};

// Divided only at its slashes, with escapes decoded to any depth and in lower case. One slash comes
// before each segment and none at the end, so the root is empty.
void normalise_path(std::string_view path, std::string& out);

// A route's path: a trailing * matches the rest, and :name one segment.
class PathPattern {
 public:
  explicit PathPattern(std::string_view written);

  // Whether some router would take the reading for this path, and whether all would.
  [[nodiscard]] bool may_match(const PathReadings::Reading& reading) const;
  [[nodiscard]] bool must_match(const PathReadings::Reading& reading) const;

 private:
  struct Segment {
    std::string text;
    bool is_variable = false;
    bool is_prefix = false;
  };
  [[nodiscard]] bool matches(const std::vector<Segment>& segments, std::string_view path) const;

  std::vector<Segment> written_;
  std::vector<Segment> decoded_;
  std::vector<Segment> normal_;
  bool takes_the_rest_;
};

}  // namespace headgate
