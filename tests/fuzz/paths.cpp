#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <optional>
#include <set>

#include "base/text.hpp"
#include "fuzz/targets.hpp"
#include "limiter/path.hpp"

namespace headgate::fuzz {
namespace {

std::string normal_form(std::string_view path) {
  std::string normal;
  normalise_path(path, normal);
  return normal;
}

void check_normal_form(const std::string& path) {
  const std::string normal = normal_form(path);
  require(normal.empty() || (normal.starts_with('/') && !normal.ends_with('/')),
          "a slash comes before each segment, and none at the end");
  require(normal.find("//") == std::string::npos, "no segment is empty");
  require(normal == lowercase(normal), "a normal path is in lower case");
  require(normal.size() <= path.size() + 1, "normalising adds at most a slash");
  require(normal_form(normal) == normal, "normalising is idempotent");
  require(PathPattern("/*").may_match({path, normal}), "/* matches all");

  std::string shouted;
  std::string escaped;
  std::string doubled;
  for (const char c : path) {
    shouted += static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
    escaped += c == '/' ? "/" : fmt::format("%{:02x}", static_cast<unsigned char>(c));
    doubled.append(c == '/' ? 2 : 1, c);
  }
  for (const std::string& respelling : {shouted, escaped, doubled, path + "/", "/" + path})
    require(normal_form(respelling) == normal, "no respelling changes a path");
}

// Nothing if there are too many.
std::optional<std::set<std::string>> readings_of(const std::string& target) {
  PathReadings readings;
  if (!readings.read(target)) return std::nullopt;
  std::set<std::string> normal;
  for (const PathReadings::Reading& reading : readings.all()) normal.insert(reading.normal);
  return normal;
}

bool check_path(std::string_view target) {
  const std::string path = "/" + std::string(target.substr(0, target.find('?')));
  check_normal_form(path);
  require(readings_of(std::string(target) + "?a=/b") == readings_of(std::string(target)),
          "a query changes nothing");
  const auto readings = readings_of(path);
  if (!readings) return false;
  require(readings->contains(normal_form(path)), "a path may be taken as it is");
  const auto behind_a_host = readings_of("https://example.com" + path);
  require(!behind_a_host || std::ranges::includes(*behind_a_host, *readings),
          "a scheme and a host hide no reading");
  PathReadings own;
  own.read(path);
  const PathPattern pattern(path);
  require(pattern.must_match(own.all().front()), "a route matches its own path");
  for (const PathReadings::Reading& reading : own.all()) {
    require(!pattern.must_match(reading) || pattern.may_match(reading) ||
                path.find('%') != std::string::npos,
            "what every router matches, a forgiving one does");
  }
  return readings->size() > 1;
}

}  // namespace

Target paths() {
  return {
      "paths",
      check_path,
      {"/login", "/Search/a/b/?q=1#top", "http://example.com/a/../b;v=1", "/%252e%252e/x\\y",
       "/users/:id/*", "*"},
      {"/", "/..", "/.", "%2f", "%2e", "%25", "%00", "%3f", "%5c", ";", "\\", "://", "/:", "*"}};
}

}  // namespace headgate::fuzz
