#include "api/admin/admin_access.hpp"

#include <fmt/format.h>
#include <pwd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "api/check/gateway_request.hpp"
#include "base/text.hpp"

namespace headgate {
namespace {

// Any one of them will do. A route that is not named here needs `operate` to change anything.
AdminRights rights_for(std::string_view method, std::string_view path) {
  const std::string_view resource = path.substr(0, path.find('/', std::string_view("/v1/").size()));
  const bool reads = method == "GET";
  // The routes go by the decoded path, so this could be any of them.
  if (resource.find('%') != std::string_view::npos) return {};
  AdminRights rights;
  const auto allow = [&rights](AdminRight right) { rights.set(static_cast<std::size_t>(right)); };
  // A backup holds the keys' hashes, and what signs tickets.
  if (reads && resource != "/v1/backup") allow(AdminRight::kRead);
  if (resource == "/v1/keys" || resource == "/v1/tenants" || resource == "/v1/usage")
    allow(AdminRight::kKeys);
  if (resource == "/v1/bans") allow(AdminRight::kBans);
  if (rights.none() || (!reads && resource == "/v1/usage")) allow(AdminRight::kOperate);
  return rights;
}

std::string user_name(uid_t uid) {
  std::array<char, 4096> buffer{};
  passwd entry{};
  passwd* found = nullptr;
  getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? printable(found->pw_name) : std::to_string(uid);
}

}  // namespace

const AdminToken& authorize_admin(const HttpRequest& head, const AdminPolicy& policy) {
  std::string_view credential = last_field(head, "Authorization");
  const bool is_bearer = equal_ignoring_case(take_item(credential, " "), "Bearer");
  // Hashes are compared, so the time that it takes tells nothing of a secret.
  const auto token =
      std::ranges::find(policy.tokens, hash_secret(trim(credential)), &AdminToken::secret_hash);
  if (!is_bearer || token == policy.tokens.end()) {
    HttpError error(401, "invalid_token", "send one of admin.tokens as Authorization: Bearer");
    error.fields = "WWW-Authenticate: Bearer\r\n";
    throw HttpError(error);
  }
  const AdminRights needed = rights_for(head.method, head.path);
  if ((token->may & needed).any()) return *token;
  if (needed.none()) throw HttpError(403, "forbidden", "a route's name may have no escapes");
  std::vector<std::string_view> words;
  for (std::size_t right = 0; right < needed.size(); ++right) {
    if (needed[right]) words.push_back(kAdminRightWords.at(right));
  }
  throw HttpError(403, "forbidden",
                  fmt::format("this needs {} in the may of the token {}", fmt::join(words, " or "),
                              token->name));
}

std::string local_user_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return "socket";
  std::string who = fmt::format("user:{} uid={}", user_name(peer.uid), peer.uid);
  // Under sudo, the audit subsystem still knows who logged in.
  auto login = static_cast<uid_t>(-1);
  std::ifstream(fmt::format("/proc/{}/loginuid", peer.pid)) >> login;
  if (login != static_cast<uid_t>(-1) && login != peer.uid) who += " login=" + user_name(login);
  return who;
}

}  // namespace headgate
