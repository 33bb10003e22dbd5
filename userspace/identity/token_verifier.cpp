#include "identity/token_verifier.hpp"

#include <spdlog/spdlog.h>
#include <xxhash.h>

#include <cstring>
#include <utility>

#include "base/random.hpp"
#include "identity/caller.hpp"
#include "identity/remote_key_sets.hpp"

namespace headgate {

FailedSignatureBudget::FailedSignatureBudget() : seed_(random_u64()) {}

std::size_t FailedSignatureBudget::slot_of(std::string_view client) const {
  return XXH3_64bits_withSeed(client.data(), client.size(), seed_) % kSlots;
}

bool FailedSignatureBudget::has_room(std::string_view client, Instant now) {
  const std::int64_t second = now.time_since_epoch() / std::chrono::seconds(1);
  if (std::exchange(second_, second) != second) {
    shared_spent_ = 0;
    own_spent_ = {};
  }
  return !own_spent_.at(slot_of(client)) || shared_spent_ < kSharedPerSecond;
}

void FailedSignatureBudget::spend(std::string_view client) {
  if (std::exchange(own_spent_.at(slot_of(client)), true)) ++shared_spent_;
}

std::size_t TokenVerifier::DigestHash::operator()(const SecretHash& digest) const {
  std::size_t hash = 0;
  std::memcpy(&hash, digest.data(), sizeof hash);
  return hash;
}

TokenVerifier::TokenVerifier(const Policy& policy, RemoteKeySets* remote, Clock clock)
    : policy_(policy), remote_(remote), clock_(std::move(clock)) {}

// A key that is withdrawn takes its tokens with it.
void TokenVerifier::take_up_changed_keys() {
  const std::uint64_t version = remote_ != nullptr ? remote_->version() : 0;
  if (std::exchange(remote_version_, version) == version) return;
  keys_.clear();
  for (const JwtIssuer& issuer : policy_.api.jwt) {
    if (issuer.keys_url.empty()) {
      keys_.push_back(parse_jwk_set(issuer.keys_json));
    } else {
      keys_.push_back(remote_ != nullptr ? remote_->keys_at(issuer.keys_url) : nullptr);
    }
  }
  newer_.clear();
  older_.clear();
}

TokenVerifier::Outcome TokenVerifier::verify(std::string_view token, const SecretHash& digest,
                                             const CheckRequest& request) {
  const Instant now = clock_();
  take_up_changed_keys();
  const TokenIdentity* cached = nullptr;
  if (const auto found = newer_.find(digest); found != newer_.end()) {
    cached = &found->second;
  } else if (const auto old = older_.find(digest); old != older_.end()) {
    cached = remember(digest, old->second);
  } else {
    return verify_uncached(token, digest, request, now);
  }
  return {.identity = cached->expires_at > now ? cached : nullptr};
}

// The claims come first, since reading them costs a fiftieth of checking a signature.
TokenVerifier::Outcome TokenVerifier::verify_uncached(std::string_view token,
                                                      const SecretHash& digest,
                                                      const CheckRequest& request, Instant now) {
  const std::optional<Jwt> jwt = Jwt::parse(token);
  if (!jwt) return refuse(TokenFault::kMalformed, now);
  TokenFault fault = TokenFault::kIssuer;
  const std::string client = client_subject(client_of(request, policy_), policy_);
  for (std::size_t index = 0; index < keys_.size(); ++index) {
    const JwtIssuer& issuer = policy_.api.jwt[index];
    std::optional<TokenIdentity> identity = jwt->identity(issuer, policy_, now, fault);
    if (!identity) continue;
    fault = TokenFault::kNoKey;
    bool knows_key = false;
    const JwkSet none;
    for (const Jwk& key : keys_[index] ? *keys_[index] : none) {
      if (key.algorithm != jwt->algorithm) continue;
      if (!jwt->key_id.empty() && !key.id.empty() && key.id != jwt->key_id) continue;
      knows_key |= !key.id.empty() && key.id == jwt->key_id;
      if (!budget_.has_room(client, now)) return {.over_budget = true};
      const bool verified = key.verifies(jwt->signed_text, jwt->signature);
      if (!verified || jwt->is_respelled) budget_.spend(client);
      if (verified) return {.identity = remember(digest, *std::move(identity))};
      fault = TokenFault::kSignature;
    }
    if (!knows_key && remote_ != nullptr) remote_->ask_for_refresh(issuer.keys_url);
  }
  return refuse(fault, now);
}

// A mistake in api.jwt makes every customer anonymous, and nothing else would show it.
TokenVerifier::Outcome TokenVerifier::refuse(TokenFault fault, Instant now) {
  constexpr auto kCauses = std::to_array<std::string_view>(
      {"it is malformed or unsigned", "its iss is no issuer of api.jwt",
       "its aud lacks the audience", "it has expired", "its nbf is in the future",
       "it lacks the claim that names the user",
       "the issuer has no key for its kid and alg, of RS256, ES256 and EdDSA",
       "its signature is wrong"});
  Instant& logged_at = logged_at_[fault];
  if (std::chrono::abs(now - logged_at) >= std::chrono::minutes(10)) {
    logged_at = now;
    spdlog::info("a JWT counts as an unknown key: {}", kCauses.at(static_cast<std::size_t>(fault)));
  }
  return {};
}

const TokenIdentity* TokenVerifier::remember(const SecretHash& digest, TokenIdentity identity) {
  if (newer_.size() >= kTokensPerGeneration) {
    newer_.swap(older_);
    newer_.clear();
  }
  return &newer_.emplace(digest, std::move(identity)).first->second;
}

}  // namespace headgate
