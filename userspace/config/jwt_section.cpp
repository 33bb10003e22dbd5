#include <fmt/format.h>

#include <boost/url/parse.hpp>

#include "config/jwk_set.hpp"
#include "config/pem.hpp"
#include "config/sections.hpp"
#include "geo/parser_process.hpp"

namespace headgate::config {
namespace {

constexpr std::size_t kMaxJwtIssuers = 32;

// A key set comes from the internet, so no privileged process parses one.
void check_key_set(const std::string& file_name, const std::string& text) {
  if (!parsers_are_isolated()) {
    parse_jwk_set(text);
    return;
  }
  run_isolated(
      file_name,
      [&text](ParserStream& stream) {
        parse_jwk_set(text);
        stream.send(std::string());
      },
      [](ParserStream& stream) { stream.receive<std::string>(); });
}

void read_key_source(const Mapping& keys, const Context& context, JwtIssuer& issuer) {
  const Value source = keys.require("keys", "name a JWKS file, or the issuer's https URL for it");
  if (source.text().find("://") == std::string_view::npos) {
    keys.forbid({"ca_file"}, "applies only to keys at a URL");
    issuer.keys_json = context.file(source);
    source.parse(
        [&](std::string_view name) { check_key_set(std::string(name), issuer.keys_json); });
    return;
  }
  const auto url = boost::urls::parse_uri(source.text());
  if (!url || url->scheme_id() != boost::urls::scheme::https || url->encoded_host().empty()) {
    source.fail("keys is neither a file nor an https URL",
                "over plain HTTP, anyone on the path could replace the keys");
  }
  issuer.keys_url = source.text();
  if (const auto ca_file = keys.find("ca_file"))
    issuer.ca_pem = read_certificates(*ca_file, context);
}

JwtIssuer read_jwt_issuer(const Value& value, const Context& context) {
  const Mapping keys(value, "an entry of api.jwt",
                     {"issuer", "audience", "keys", "ca_file", "user", "tenant", "tier"});
  const auto text_of = [](const Value& item) {
    if (item.text().empty()) item.fail(fmt::format("{} is empty", item.key()));
    return std::string(item.text());
  };
  JwtIssuer issuer{.issuer = text_of(keys.require("issuer", R"(copy a token's "iss" exactly)"))};
  const Value audience =
      keys.require("audience", R"(copy a token's "aud", or write "any" if tokens have none)");
  if (!audience.is_word("any")) {
    for (const Value& item : audience.items(64)) issuer.audiences.push_back(text_of(item));
    if (issuer.audiences.empty()) audience.fail("audience is empty");
  }
  read_key_source(keys, context, issuer);
  if (const auto claim = keys.find("user")) issuer.user_claim = text_of(*claim);
  if (const auto claim = keys.find("tenant")) issuer.tenant_claim = text_of(*claim);
  if (const auto claim = keys.find("tier")) issuer.tier_claim = text_of(*claim);
  return issuer;
}

}  // namespace

std::vector<JwtIssuer> read_jwt_issuers(const Mapping& api, const Context& context) {
  std::vector<JwtIssuer> issuers;
  for (const Value& item : api.items("jwt", kMaxJwtIssuers))
    issuers.push_back(read_jwt_issuer(item, context));
  return issuers;
}

}  // namespace headgate::config
