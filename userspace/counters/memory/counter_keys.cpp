#include "counters/memory/counter_keys.hpp"

#include <xxhash.h>

#include "base/random.hpp"

namespace headgate {

HashSecret random_hash_secret() { return random_bytes<sizeof(HashSecret)>(); }

CounterKey hash_text(const HashSecret& secret, std::string_view text) {
  const XXH128_hash_t digest =
      XXH3_128bits_withSecret(text.data(), text.size(), secret.data(), secret.size());
  return {digest.low64, digest.high64};
}

}  // namespace headgate
