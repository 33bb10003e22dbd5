#pragma once

#include <cstddef>
#include <string_view>

#include "limits/directory.hpp"
#include "policy/policy.hpp"
#include "store/registry/key_list.hpp"

namespace headgate {

struct KeyImport {
  KeyList changes;
  std::size_t revoked = 0;  // those of them that remove a key
};

// The body of PATCH /v1/keys, with what its rows leave out filled in from the directory. Only one
// row at a time is held as JSON. Throws HttpError, with the index of a bad row.
KeyImport read_key_import(std::string_view body, const Directory& directory, const Policy& policy);

}  // namespace headgate
