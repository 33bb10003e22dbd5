#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"

namespace headgate::cli {

// What a row says of whether its key works. A member is absent if it says nothing of that.
struct KeyStatus {
  bool revoked = false;
  std::optional<bool> suspended;
  std::optional<Instant> expires_at;  // Instant::max(): never

  // Of a row's columns, the strictest counts.
  void add(const KeyStatus& other);
  [[nodiscard]] bool works_at(Instant now) const {
    return !revoked && suspended != true && expires_at.value_or(Instant::max()) > now;
  }
};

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

  // Nothing if the cell is unclear.
  [[nodiscard]] std::optional<KeyStatus> interpret(std::string_view text, Instant now) const;
  // What a kRevokedFlag or kRevokedBy says by being set or not.
  [[nodiscard]] KeyStatus status_if(bool is_set, Instant now) const;

  std::size_t index_;
  std::string heading_;
  Kind kind_ = Kind::kNote;
  std::string_view word_;  // the part of the heading that gave the kind
  bool is_about_key_ = false;
};

}  // namespace headgate::cli
