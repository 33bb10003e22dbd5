#include "model/records.hpp"

#include <openssl/evp.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

namespace headgate {

SecretHash hash_secret(std::string_view secret) {
  // OpenSSL's one-call form looks the algorithm up under a global lock every time.
  using Digest = std::unique_ptr<EVP_MD, decltype(&EVP_MD_free)>;
  using Context = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;
  static const Digest sha256(EVP_MD_fetch(nullptr, "SHA256", nullptr), EVP_MD_free);
  thread_local const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);

  SecretHash hash;
  if (EVP_DigestInit_ex2(context.get(), sha256.get(), nullptr) != 1 ||
      EVP_DigestUpdate(context.get(), secret.data(), secret.size()) != 1 ||
      EVP_DigestFinal_ex(context.get(), hash.data(), nullptr) != 1)
    throw std::runtime_error("OpenSSL cannot compute SHA-256");
  return hash;
}

Instant ends_at(const Ban& ban) { return ban.expires_at.value_or(Instant::max()); }

Instant remembered_until(const Ban& ban) {
  return ban.automatic ? std::max(ends_at(ban), ban.forget_at) : ends_at(ban);
}

}  // namespace headgate
