#pragma once

#include <cstddef>
#include <vector>

#include "accounts/account_cache.hpp"
#include "identity/caller.hpp"
#include "identity/token_verifier.hpp"
#include "model/decision.hpp"

namespace headgate {

inline constexpr std::size_t kMaxCredentials = 32;

// The stored keys and good tokens among all that a request offers. An application may go by any one
// of them.
struct OfferedCredentials {
  // In the order offered, each once.
  std::vector<ApiKey> keys;
  std::vector<TokenIdentity> tokens;
  // The unknown ones before the first that is known: an answer tells the client that they failed.
  std::size_t guesses = 0;
  // A token was not checked, since too many signatures have failed. It could be anyone's.
  bool has_unchecked_token = false;

  // A value is a secret, "SCHEME secret", or several of those joined by commas. Throws RequestError
  // beyond kMaxCredentials, since a key that is not looked up would go uncharged.
  void look_up(const CheckRequest& request, const AccountCache& account_cache,
               TokenVerifier& verifier, Instant now);

  // Makes `callers` all whom the request charges, and never empty. Throws RequestError.
  void identify(const CheckRequest& request, const Policy& policy,
                const AccountCache& account_cache, std::vector<Caller>& callers) const;
};

}  // namespace headgate
