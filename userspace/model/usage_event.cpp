#include "model/usage_event.hpp"

#include "base/sized_text.hpp"

namespace headgate {

void UsageOwner::pack(std::string& out) const {
  out.clear();
  for (const std::string_view part : {key, user, tenant, tier}) append_sized(out, part);
  out += ticket;
}

std::optional<UsageOwner> UsageOwner::unpack(std::string_view packed) {
  UsageOwner owner;
  for (std::string_view* part : {&owner.key, &owner.user, &owner.tenant, &owner.tier}) {
    const auto text = take_sized(packed);
    if (!text) return std::nullopt;
    *part = *text;
  }
  owner.ticket = packed;
  return owner;
}

}  // namespace headgate
