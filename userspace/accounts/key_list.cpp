#include "accounts/key_list.hpp"

#include <string_view>

#include "accounts/record_batch.hpp"

namespace headgate {

void KeyList::add(const KeyChange& key) {
  const auto length = [](std::string_view text) {
    return static_cast<std::uint16_t>(within_limit(text).size());
  };
  entries_.push_back({key.secret_hash, key.created_at, text_.size(), length(key.id),
                      length(key.tier), length(key.tenant),
                      static_cast<std::uint16_t>(key.terms.size() & 0x7fffU), key.removed});
  text_.append(key.id).append(key.tier).append(key.tenant).append(key.terms);
}

KeyChange KeyList::operator[](std::size_t index) const {
  const Entry& entry = entries_[index];
  const char* text = text_.data() + entry.text_offset;
  return {{text, entry.id_bytes},
          {text + entry.id_bytes, entry.tier_bytes},
          {text + entry.id_bytes + entry.tier_bytes, entry.tenant_bytes},
          entry.secret_hash,
          entry.created_at,
          entry.removed,
          {text + entry.id_bytes + entry.tier_bytes + entry.tenant_bytes, entry.terms_bytes}};
}

}  // namespace headgate
