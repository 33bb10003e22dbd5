#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace headgate {

// What a list is for. It decides which of nginx's rules count, and what is too dangerous to take.
enum class ListUse : std::uint8_t { kMatch, kAllow, kProxies, kDeny, kBan };

struct ListOptions {
  ListUse use = ListUse::kMatch;
  // Of a provider's range file; empty: all. Case is ignored, and a name may end in "*".
  std::vector<std::string> services;
  std::vector<std::string> regions;
};

struct ListFile {
  std::filesystem::path path;
  ListOptions options;
};

}  // namespace headgate
