#include <fmt/format.h>
#include <gmock/gmock.h>
#include <openssl/evp.h>

#include <array>
#include <memory>
#include <string>

#include "base/base64.hpp"
#include "config/load_policy.hpp"
#include "identity/remote_key_sets.hpp"
#include "identity/token_verifier.hpp"
#include "support/scratch.hpp"
#include "transport/sqlite/state_database.hpp"

namespace headgate {
namespace {

using namespace std::chrono_literals;

std::string base64url(std::string_view bytes) {
  std::string text = base64_encode(bytes);
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  std::erase(text, '=');
  return text;
}

class Ed25519Key {
 public:
  Ed25519Key(std::string id, unsigned char seed)
      : id_(std::move(id)),
        key_(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr,
                                          std::array<unsigned char, 32>{seed}.data(), 32),
             EVP_PKEY_free) {}

  [[nodiscard]] std::string key_set() const {
    std::string point(32, '\0');
    std::size_t size = point.size();
    EVP_PKEY_get_raw_public_key(key_.get(), reinterpret_cast<unsigned char*>(point.data()), &size);
    return fmt::format(R"({{"keys":[{{"kty":"OKP","crv":"Ed25519","kid":"{}","x":"{}"}}]}})", id_,
                       base64url(point));
  }

  [[nodiscard]] std::string sign(std::string_view user, Instant expires_at) const {
    const std::string text =
        base64url(fmt::format(R"({{"alg":"EdDSA","kid":"{}"}})", id_)) + "." +
        base64url(fmt::format(R"({{"iss":"login","aud":"api","sub":"{}","exp":{}}})", user,
                              ceil_seconds(expires_at.time_since_epoch())));
    std::string signature(64, '\0');
    std::size_t size = signature.size();
    const std::shared_ptr<EVP_MD_CTX> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key_.get());
    EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                   reinterpret_cast<const unsigned char*>(text.data()), text.size());
    return text + "." + base64url(signature);
  }

 private:
  std::string id_;
  std::shared_ptr<EVP_PKEY> key_;
};

class Tokens : public testing::Test {
 protected:
  Tokens() {
    key_sets.follow(policy->api.jwt);
    pass(0s);
  }

  void pass(Micros span) {
    now += span;
    key_sets.refresh([this](const HttpFetch& /*request*/) {
      ++fetches;
      return published;
    });
  }

  // The user, or what kept the token from having one.
  std::string verify(const std::string& token, std::string_view ip = "192.0.2.1") {
    const auto outcome = verifier.verify(token, hash_secret(token), {.ip = ip});
    if (outcome.identity != nullptr) return outcome.identity->user;
    return outcome.over_budget ? "(unchecked)" : "(bad)";
  }

  Instant now{std::chrono::days(20'000)};
  const Instant later = now + 24h;
  const Ed25519Key key{"one", 1};
  HttpReply published{200, key.key_set()};
  int fetches = 0;
  test::Scratch scratch;
  StateDatabase database{scratch.path()};
  PolicyPtr policy =
      parse_policy("api: {jwt: [{issuer: login, audience: api, keys: 'https://login.example/k'}]}")
          .policy;
  RemoteKeySets key_sets{database, [this] { return now; }};
  TokenVerifier verifier{*policy, &key_sets, [this] { return now; }};
};

TEST_F(Tokens, ACachedOneExpiresOnTime) {
  const std::string token = key.sign("ann", now + 10s);
  now += 10s - 1us;
  EXPECT_EQ(verify(token), "ann");
  now += 1us;
  EXPECT_EQ(verify(token), "(bad)");
}

TEST_F(Tokens, ForgedOnesCostABoundedNumberOfChecksAndHarmNobodyElse) {
  const std::string cached = key.sign("ann", later);
  ASSERT_EQ(verify(cached), "ann");
  const std::string forged = Ed25519Key("one", 2).sign("eve", later);
  int checked = 0;
  for (int sent = 0; sent < 2000; ++sent) checked += verify(forged) == "(bad)" ? 1 : 0;
  EXPECT_EQ(checked, FailedSignatureBudget::kSharedPerSecond + 1);

  EXPECT_EQ(verify(cached), "ann");
  EXPECT_EQ(verify(key.sign("eve", later)), "(unchecked)");
  // One address in 1,024 shares the forger's slot.
  int served = 0;
  for (int host = 1; host <= 20; ++host)
    served +=
        verify(key.sign("bob", later + host * 1s), fmt::format("198.51.100.{}", host)) == "bob";
  EXPECT_GE(served, 17);
  now += 1s;
  EXPECT_EQ(verify(key.sign("eve", later)), "eve");
}

TEST_F(Tokens, RespellingsOfAGoodOneDrawOnTheSameBudget) {
  std::string token = key.sign("ann", later);
  int checked = 0;
  for (int sent = 0; sent < 600; ++sent) checked += verify(token += '=') == "ann" ? 1 : 0;
  EXPECT_EQ(checked, FailedSignatureBudget::kSharedPerSecond + 1);
}

TEST_F(Tokens, UnknownKeysAreFetchedAtABoundedRateAndHideNoRealOne) {
  const std::string unknown = Ed25519Key("made-up", 2).sign("eve", later);
  for (int step = 0; step < 600; ++step) {
    EXPECT_EQ(verify(unknown), "(bad)");
    pass(100ms);
  }
  EXPECT_EQ(fetches, 1 + 1 + 60s / RemoteKeySets::kRetryInterval);

  const Ed25519Key next("two", 3);
  published.body = next.key_set();
  EXPECT_EQ(verify(next.sign("ann", later)), "(bad)");
  pass(RemoteKeySets::kRetryInterval);
  EXPECT_EQ(verify(next.sign("ann", later)), "ann");
}

TEST_F(Tokens, AWithdrawnKeyEndsItsTokensButAFailedFetchDoesNot) {
  const std::string token = key.sign("ann", later);
  for (const HttpReply& failure : {HttpReply{503}, {200, "<html>"}, {200, R"({"keys":[]})"}}) {
    published = failure;
    pass(RemoteKeySets::kRefreshInterval);
    EXPECT_EQ(verify(token), "ann");
    EXPECT_THAT(key_sets.warnings(), testing::ElementsAre(testing::HasSubstr("last ones stay")));
  }
  published = {200, Ed25519Key("two", 3).key_set()};
  pass(RemoteKeySets::kRetryInterval);
  EXPECT_EQ(verify(token), "(bad)");
  EXPECT_THAT(key_sets.warnings(), testing::IsEmpty());
}

}  // namespace
}  // namespace headgate
