#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <random>
#include <string>

#include "limits/counter_store.hpp"

namespace headgate {

// As stored formats write it.
inline std::string ticket_id_of(const TicketNumber& number) {
  return fmt::format("{:x}-{:x}", number.issuer, number.serial);
}

// Consecutive numbers under a random issuer, so that a settled ticket takes one bit. One thread.
class TicketNumbers {
 public:
  TicketNumbers() {
    std::random_device entropy;
    last_.issuer = std::uniform_int_distribution<std::uint64_t>()(entropy);
  }

  TicketNumber next() {
    ++last_.serial;
    return last_;
  }

 private:
  TicketNumber last_;
};

}  // namespace headgate
