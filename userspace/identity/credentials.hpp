#pragma once

#include <cstddef>
#include <vector>

#include "accounts/account_cache.hpp"
#include "model/decision.hpp"

namespace headgate {

inline constexpr std::size_t kMaxCredentials = 32;

// The stored keys among all that a request offers. An application may go by any one of them.
struct OfferedKeys {
  std::vector<ApiKey> known;  // in the order offered, each once
  // The unknown ones before the first that is known: an answer tells the client that they failed.
  std::size_t guesses = 0;

  // A value is a secret, "SCHEME secret", or several of those joined by commas. Throws RequestError
  // beyond kMaxCredentials, since a key that is not looked up would go uncharged.
  void look_up(const CheckRequest& request, const AccountCache& account_cache);
};

}  // namespace headgate
