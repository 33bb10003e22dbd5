#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/time.hpp"

namespace headgate::cli {

// In rising order of weight: of a row's columns, the highest counts.
enum class KeyStatus : std::uint8_t { kActive, kExpiresLater, kRevoked };

// A column of a key file other than the key, id, tier and tenant. It may say that a key is dead.
class StatusColumn {
 public:
  StatusColumn(std::size_t index, std::string_view heading);

  [[nodiscard]] std::size_t index() const { return index_; }
  // Whether the heading is plainly about the key's status, as `revoked_at` is and `card_expiry`
  // not.
  [[nodiscard]] bool is_about_key() const { return is_about_key_; }

  // Throws InputError with no place where the cell may or may not mean that the key is dead.
  [[nodiscard]] KeyStatus read(std::string_view text, Instant now) const;

 private:
  enum class Kind : std::uint8_t {
    kNote,
    kStatus,       // a word
    kActiveFlag,   // true while the key works
    kRevokedFlag,  // true, or the time, once it does not
    kRevokedBy,    // any text once it does not
    kExpiry,
  };

  std::size_t index_;
  std::string heading_;
  Kind kind_ = Kind::kNote;
  bool is_about_key_ = false;
};

}  // namespace headgate::cli
