#include "fixtures.hpp"

#include <random>

#include "support/scratch.hpp"

namespace headgate::test {
namespace {

std::string origin_text(Origin origin) {
  return (origin.asn == 0 ? "-" : "AS" + std::to_string(origin.asn)) + " " +
         (origin.country == Country{} ? "-" : std::string(origin.country.data(), 2));
}

bool is_well_formed(const NetworkTable& table) {
  const auto& segments = table.segments;
  for (std::size_t i = 1; i < segments.size(); ++i) {
    if (segments[i].first <= segments[i - 1].first) return false;
    if (segments[i].origin == segments[i - 1].origin) return false;
  }
  return segments.at(0).first == Address{};
}

}  // namespace

NetworkTable load_files(const std::vector<std::pair<std::string, std::string>>& files) {
  const Scratch scratch;
  std::vector<std::filesystem::path> paths;
  paths.reserve(files.size());
  for (const auto& [name, bytes] : files) paths.push_back(scratch.write(name, bytes));
  NetworkTable table = load_networks(paths);
  EXPECT_TRUE(is_well_formed(table)) << describe(table);
  return table;
}

NetworkTable load_bytes(const std::string& bytes) { return load_files({{"data", bytes}}); }

std::string origin_at(const NetworkTable& table, std::string_view address_text) {
  return origin_text(table.lookup(address(address_text)));
}

std::string describe(const NetworkTable& table) {
  std::string text;
  for (const auto& [first, origin] : table.segments) {
    text += to_string(first) + " " + origin_text(origin) + "\n";
  }
  return text;
}

void expect_damage_is_survived(const std::string& bytes) {
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 400; ++round) {
    std::string damaged = bytes;
    if (round % 4 == 0) {
      damaged.resize(random() % bytes.size());
    } else {
      for (int i = 0; i < round % 7 + 1; ++i) {
        damaged[random() % bytes.size()] = static_cast<char>(random() % (round % 2 == 0 ? 4 : 256));
      }
    }
    if (input_error_of([&] { load_bytes(damaged); }) != "accepted") ++refused;
  }
  EXPECT_GT(refused, 100);
}

}  // namespace headgate::test
