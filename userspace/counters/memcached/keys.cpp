#include "counters/memcached/keys.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/sha.h>
#include <xxhash.h>

#include <algorithm>
#include <array>

namespace headgate::memcached {
namespace {

// With the longest prefix and a marker's id, a key stays within Memcached's 250 bytes.
constexpr std::size_t kLongestPlainSubject = 120;

std::uint64_t marker_id_of(std::string_view text, char kind) {
  return std::max<std::uint64_t>(XXH3_64bits_withSeed(text.data(), text.size(), kind), 1);
}

}  // namespace

std::string Keys::subject(std::string_view subject) const {
  const auto is_plain = [](unsigned char byte) { return byte > ' ' && byte < 0x7f; };
  if (subject.size() <= kLongestPlainSubject && std::ranges::all_of(subject, is_plain))
    return fmt::format("{}s:{}", prefix_, subject);
  // A client chooses the text, so it takes a hash whose collisions nobody can find.
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(subject.data()), subject.size(), digest.data());
  return fmt::format("{}h:{:02x}", prefix_, fmt::join(digest, ""));
}

std::string Keys::marker(std::string_view subject_key, std::uint64_t id) const {
  return fmt::format("{}m:{:016x}:{}", prefix_, id, subject_key.substr(prefix_.size()));
}

std::size_t Keys::index_page_of(std::string_view subject) {
  return XXH3_64bits(subject.data(), subject.size()) % kIndexPages;
}

std::uint64_t marker_of_idempotency_key(std::string_view key) {
  return key.empty() ? 0 : marker_id_of(key, 'r');
}

std::uint64_t marker_of_write(std::string_view id) { return marker_id_of(id, 'd'); }

}  // namespace headgate::memcached
