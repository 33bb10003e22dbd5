#include <boost/json/parse.hpp>

#include "api/admin/key_import.hpp"
#include "config/load_policy.hpp"
#include "fuzz/targets.hpp"
#include "transport/http/http.hpp"

namespace headgate::fuzz {
namespace {

// The import walks its body with a cursor of its own, so a whole JSON parser is the oracle.
bool check_key_import(std::string_view body) {
  static const std::string kPath = "/headgate.yaml";
  static const PolicyPtr kPolicy = load_policy({kPath}, {{kPath, "edge: {networks: []}"}}).policy;
  try {
    const KeyImport rows = read_key_import(std::string(body), {}, *kPolicy);
    json::error_code error;
    const json::value whole = json::parse(body, error);
    require(!error, "only JSON is imported");
    require(rows.revoked.empty(), "a key that is not stored is not removed");
    return true;
  } catch (const HttpError& error) {
    require_safe_message(InputError(error.what()));
    return false;
  }
}

}  // namespace

Target key_imports() {
  return {"key_imports",
          check_key_import,
          {R"({"keys":[{"key":"3f1c9a7be2d04c55","id":"a","tier":"pro","expires":"90d"}]})",
           R"({"force":true,"keys":[{"key":"short","limits":{"free-day":"8/day"}},)"
           R"({"id":"b","revoked":true}]})",
           R"( {"keys": [{"tenant": "\u00e9", "suspended": true, "sha256": )"
           R"("9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"}]} )"},
          {"\"", ",", "[", "]", "{", "}", "null", " ", "\\u0000", R"("keys":[],)", "2027-01-31"}};
}

}  // namespace headgate::fuzz
