#include "store/counters/memory/counter_keys.hpp"

#include <sys/random.h>
#include <xxhash.h>

#include "base/file_descriptor.hpp"

namespace headgate {

HashSecret random_hash_secret() {
  HashSecret secret;
  if (getentropy(secret.data(), secret.size()) != 0) throw_errno("get random bytes");
  return secret;
}

CounterKey hash_text(const HashSecret& secret, std::string_view text) {
  const XXH128_hash_t digest =
      XXH3_128bits_withSecret(text.data(), text.size(), secret.data(), secret.size());
  return {digest.low64, digest.high64};
}

}  // namespace headgate
