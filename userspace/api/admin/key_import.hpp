#pragma once

#include <cstddef>
#include <string_view>

#include "accounts/account_cache.hpp"
#include "accounts/key_list.hpp"
#include "config/policy.hpp"

namespace headgate {

struct KeyImport {
  KeyList changes;
  std::size_t revoked = 0;  // those of them that remove a key
};

// The body of PATCH /v1/keys, with what its rows leave out filled in from the account cache. Only
// one row at a time is held as JSON. Throws HttpError, with the index of a bad row.
KeyImport read_key_import(std::string_view body, const AccountCache& account_cache,
                          const Policy& policy);

}  // namespace headgate
