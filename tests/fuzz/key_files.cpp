#include <fmt/core.h>

#include <algorithm>

#include "cli/key_file.hpp"
#include "fuzz/targets.hpp"

namespace headgate::fuzz {
namespace {

std::optional<std::vector<std::string>> live_secrets_in(std::string_view bytes) {
  const MemoryFile file(bytes);
  return unless_refused([&] {
    std::vector<std::string> secrets;
    cli::read_key_file(file.path(), [&](const cli::KeyRow& row) {
      if (!row.status.revoked && !row.secret.empty()) secrets.emplace_back(row.secret);
    });
    return secrets;
  });
}

bool check_key_file(std::string_view bytes) {
  const auto secrets = live_secrets_in(bytes);
  if (!secrets) return false;
  for (const std::string& secret : *secrets) {
    require(!secret.empty() && secret.front() != ' ' && secret.back() != ' ' &&
                std::ranges::none_of(secret, [](unsigned char c) { return c < ' '; }),
            "a client can send a key in a header");
    if (secret.find_first_of("\",") != std::string::npos) continue;
    const std::string row = fmt::format("key,tier,active\n=\"{}\",pro,", secret);
    require(live_secrets_in(row + "no").value_or(std::vector<std::string>()).empty(),
            "no key outlives its status");
  }
  return !secrets->empty();
}

}  // namespace

Target key_files() {
  return {"key_files",
          check_key_file,
          {"key,tier,id,tenant\n3f1c9a7be2d04c55,pro,acme-ci,\"Acme, Inc.\"\n",
           "Our keys\r\nAPI "
           "Key;Tier;Status\r\n=\"00123456789012345678\";free;active\r\nabc;;revoked\r\n",
           "sha256,tier,status\n"
           "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08,pro,suspended\n"
           "key,tier\n3f1c9a7be2d04c55,pro\n",
           "id\tsecret\texpires_at\na\tsk_0123456789abcdef\t2199-01-02 03:04:05+00\n"},
          {"\n", ",", "\"", "=\"", "\xc2\xa0", "\xe2\x80\x8b", "NULL", "E+15", "deleted_at",
           "key,tier\n", "01/02/2020"}};
}

}  // namespace headgate::fuzz
