#pragma once

#include <sys/random.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/file_descriptor.hpp"

// From the kernel, so fit for secrets, and distinct after a fork. Each call is a system call.
namespace headgate {

template <std::size_t kBytes>
std::array<std::uint8_t, kBytes> random_bytes() {
  static_assert(kBytes <= 256, "getentropy() gives no more");
  std::array<std::uint8_t, kBytes> bytes{};
  if (::getentropy(bytes.data(), kBytes) != 0) throw_errno("get random bytes");
  return bytes;
}

inline std::uint64_t random_u64() {
  std::uint64_t number = 0;
  if (::getentropy(&number, sizeof number) != 0) throw_errno("get random bytes");
  return number;
}

}  // namespace headgate
