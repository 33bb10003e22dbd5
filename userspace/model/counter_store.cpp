#include "model/counter_store.hpp"

#include <fmt/format.h>

#include "base/random.hpp"

namespace headgate {

TicketNumber TicketNumber::of_new_issuer() { return {random_u64()}; }

std::string TicketNumber::id() const { return fmt::format("{:x}-{:x}", issuer, serial); }

}  // namespace headgate
