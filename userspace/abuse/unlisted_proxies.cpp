#include "abuse/unlisted_proxies.hpp"

#include <spdlog/spdlog.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>

namespace headgate {
namespace {

constexpr int kManyClientBits = 8;
constexpr std::uint64_t kManyForwardedRequests = 16;
constexpr std::size_t kMaxProxiesShown = 5;
constexpr Micros kProxyForgottenAfter = std::chrono::minutes(15);
constexpr Micros kProxyLogInterval = std::chrono::seconds(10);

std::string unlisted_proxy_warning(Address peer) {
  return fmt::format(
      "{} forwards for many clients, which are all limited and banned as that one address; if it "
      "is your load balancer or CDN, add it to clients.proxies",
      to_string(peer));
}

}  // namespace

void UnlistedProxies::observe(const ClientAddress& client, Instant now) {
  const Address peer = client.address;
  // A sample is enough, so no decision waits.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  Slot& slot = slots_[XXH3_64bits(&peer.bits, sizeof peer.bits) % slots_.size()];
  if (slot.votes == 0 || now - slot.seen_at > kProxyForgottenAfter) slot = {.peer = peer};
  if (slot.peer != peer) {
    --slot.votes;
    return;
  }
  ++slot.votes;
  slot.client_bits |= std::uint64_t{1} << client.claimed_client_hash % 64;
  slot.seen_at = now;
}

std::vector<std::size_t> UnlistedProxies::busiest(const AddressSet& proxies, Instant now) const {
  std::vector<std::size_t> found;
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    const Slot& slot = slots_[index];
    if (slot.votes >= kManyForwardedRequests &&
        std::popcount(slot.client_bits) >= kManyClientBits &&
        now - slot.seen_at <= kProxyForgottenAfter && !proxies.contains(slot.peer))
      found.push_back(index);
  }
  std::ranges::sort(found, std::greater(), [this](std::size_t at) { return slots_[at].votes; });
  found.resize(std::min(found.size(), kMaxProxiesShown));
  return found;
}

std::vector<std::string> UnlistedProxies::warnings(const AddressSet& proxies, Instant now) const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> lines;
  for (const std::size_t index : busiest(proxies, now))
    lines.push_back(unlisted_proxy_warning(slots_[index].peer));
  return lines;
}

void UnlistedProxies::log_new(const AddressSet& proxies, Instant now) {
  const std::scoped_lock lock(mutex_);
  if (std::chrono::abs(now - logged_at_) < kProxyLogInterval) return;
  for (const std::size_t index : busiest(proxies, now)) {
    if (slots_[index].logged) continue;
    slots_[index].logged = true;
    logged_at_ = now;
    spdlog::warn("{}", unlisted_proxy_warning(slots_[index].peer));
  }
}

}  // namespace headgate
