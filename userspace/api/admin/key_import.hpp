#pragma once

#include <set>
#include <string>

#include "accounts/key_list.hpp"
#include "accounts/key_table.hpp"
#include "config/policy.hpp"

namespace headgate {

struct KeyImport {
  KeyList changes;
  std::set<std::string> revoked;  // the ids that they remove
  std::size_t unmatched = 0;      // revoked rows that remove nothing
};

// The body of PATCH /v1/keys, with what its rows leave out filled in from the stored keys. Only
// one row at a time is held as JSON. Throws HttpError, with the index of a bad row.
KeyImport read_key_import(std::string body, const KeyTable& stored, const Policy& policy);

}  // namespace headgate
