#include <gmock/gmock.h>

#include <sstream>

#include "fixtures.hpp"
#include "support/scratch.hpp"

namespace headgate::test {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> manual_pages() {
  std::vector<fs::path> pages;
  for (const char* folder : {".", "docs", "docs/internals", "integrations"}) {
    if (!fs::exists(source_dir() / folder)) continue;
    for (const auto& entry : fs::directory_iterator(source_dir() / folder)) {
      const fs::path page =
          folder == std::string_view("integrations") ? entry.path() / "README.md" : entry.path();
      if (page.extension() == ".md" && fs::exists(page)) pages.push_back(page);
    }
  }
  return pages;
}

// A block in another program's YAML is marked "yml". Each block keeps its line numbers.
std::vector<std::string> yaml_blocks(const fs::path& page) {
  std::vector<std::string> blocks;
  std::istringstream text(file_text(page));
  bool inside = false;
  std::size_t number = 0;
  for (std::string line; std::getline(text, line);) {
    ++number;
    if (line.ends_with("```")) inside = false;
    if (inside) blocks.back() += line + "\n";
    if (line.ends_with("```yaml")) {
      inside = true;
      blocks.emplace_back(number, '\n');
    }
  }
  return blocks;
}

// A stand-in for each small file that the block names.
PolicyFiles stand_ins(const std::string& yaml, const fs::path& folder) {
  static const TlsIdentity identity = make_tls_identity();
  const std::pair<std::string_view, std::string> kinds[] = {
      {"token_file: ", "token"},
      {"password_file: ", "password"},
      {"secret_file: ", "whsec_" + std::string(32, 'A')},
      {"ca_file: ", identity.certificate_pem},
      {"certificate: ", identity.certificate_pem},
      {"key: ", identity.key_pem},
      {", file: ", "the-token-of-an-operator"},
      {"envoy_rules: [", R"({"rules.yaml": "domain: edge"})"},
      {"{file: ", R"({"prefixes": [{"ip_prefix": "198.51.100.0/24",
                                    "service": "CLOUDFRONT_ORIGIN_FACING"}]})"},
      {"file:", "198.51.100.0/24"}};
  PolicyFiles files{{"/usr/share/libloc-location/location.db", ""}};
  for (const auto& [marker, bytes] : kinds) {
    for (auto at = yaml.find(marker); at != std::string::npos; at = yaml.find(marker, at)) {
      at += marker.size();
      files.emplace(folder / yaml.substr(at, yaml.find_first_of("\"', ]}\n", at) - at), bytes);
    }
  }
  return files;
}

TEST(Manual, EveryConfigurationLoadsWithoutAWarning) {
  std::size_t loaded = 0;
  for (const fs::path& page : manual_pages()) {
    for (const std::string& yaml : yaml_blocks(page)) {
      const fs::path path = page.lexically_normal();
      PolicyFiles files = stand_ins(yaml, path.parent_path());
      files[path] = yaml;
      try {
        EXPECT_THAT(load_policy({.path = path}, files).warnings, testing::IsEmpty());
        ++loaded;
      } catch (const InputError& error) {
        ADD_FAILURE() << error.what();
      }
    }
  }
  EXPECT_GE(loaded, 4U);
}

}  // namespace
}  // namespace headgate::test
