#include "limits/counter_store.hpp"

#include <fmt/format.h>

#include <random>

namespace headgate {

TicketNumber TicketNumber::of_new_issuer() {
  std::random_device entropy;
  return {std::uniform_int_distribution<std::uint64_t>()(entropy)};
}

std::string TicketNumber::id() const { return fmt::format("{:x}-{:x}", issuer, serial); }

}  // namespace headgate
