#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "config/listen_address.hpp"
#include "config/pem.hpp"
#include "config/sections.hpp"

namespace headgate::config {
namespace {

constexpr std::size_t kMaxAdminTokens = 256;
constexpr std::size_t kShortestAdminTokenBytes = 16;

AdminToken read_admin_token(const Value& value, const Context& context, const ApiPolicy& api) {
  const Mapping keys(value, "a token", {"name", "file", "may"});
  AdminToken token{.name = keys.require("name", "the log tells who made a change by it").name()};
  const Value file = keys.require("file", "make one with: openssl rand -hex 32 > FILE");
  const std::string secret = context.secret(file);
  if (secret.size() < kShortestAdminTokenBytes) {
    file.fail(
        fmt::format("a token of under {} characters can be guessed", kShortestAdminTokenBytes),
        "make one with: openssl rand -hex 32 > FILE");
  }
  if (secret == api.token)
    file.fail("this is api.token_file's token, which every gateway holds", "make another");
  token.secret_hash = hash_secret(secret);
  const Value rights = keys.require("may", "list some of read, keys, bans and operate");
  for (const Value& item : rights.items(16)) token.may.set(item.choice(kAdminRightWords));
  if (token.may.none()) rights.fail("may is empty", "list some of read, keys, bans and operate");
  return token;
}

}  // namespace

AdminPolicy read_admin(const Value& section, const Context& context, const ApiPolicy& api) {
  const Mapping keys(section, "admin", {"listen", "tls", "tokens"});
  AdminPolicy admin;
  if (const auto tls = keys.find("tls")) admin.tls = read_tls_identity(*tls, context);
  for (const Value& item : keys.items("tokens", kMaxAdminTokens)) {
    AdminToken token = read_admin_token(item, context, api);
    for (const AdminToken& other : admin.tokens) {
      if (other.name == token.name || other.secret_hash == token.secret_hash)
        item.fail("two tokens have one name or one secret", "the log must tell them apart");
    }
    admin.tokens.push_back(std::move(token));
  }
  const auto listen = keys.find("listen");
  if (!listen && !admin.tokens.empty())
    context.warn(section.where(), "admin has tokens but no listen, so nothing takes them");
  if (!listen || listen->is_word("off")) return admin;

  std::vector<ListenAddress> taken = api.listen;
  for (const auto& other : {api.grpc_listen, api.metrics_listen}) {
    if (other) taken.push_back(*other);
  }
  for (const Value& item : listen->items(64)) {
    admin.listen.push_back(read_listen_address(item, context, taken));
    if (!admin.tls && !stays_on_this_host(admin.listen.back())) {
      item.fail(fmt::format("other hosts can reach {}, so it needs TLS", item.quoted()),
                "set admin.tls: {certificate: FILE, key: FILE}, or listen on 127.0.0.1");
    }
  }
  // An empty list is how the last token is withdrawn without a restart.
  if (!keys.find("tokens")) {
    listen->fail("admin.listen needs tokens",
                 "add tokens: [{name: billing, file: billing.token, may: [read, keys]}]");
  }
  return admin;
}

}  // namespace headgate::config
