#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "model/records.hpp"

namespace headgate {

// Keys to put or remove, with their text, in about a third of the memory of as many ApiKeys.
class KeyList {
 public:
  // Throws InputError if a text is longer than kMaxRecordTextBytes.
  void add(const KeyChange& key);

  // The views last until the next add().
  [[nodiscard]] KeyChange operator[](std::size_t index) const;
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] std::size_t text_bytes() const { return text_.size(); }

 private:
  struct Entry {
    SecretHash secret_hash;
    Instant created_at;
    std::size_t text_offset;  // of id, tier, tenant and terms
    std::uint16_t id_bytes;
    std::uint16_t tier_bytes;
    std::uint16_t tenant_bytes;
    std::uint16_t terms_bytes : 15;
    bool removed : 1;
  };
  std::vector<Entry> entries_;
  std::string text_;
};

}  // namespace headgate
