#include "edge/compile/table_image.hpp"

#include <string>

#include "base/input_error.hpp"

namespace headgate {

std::uint32_t TableImage::append_bytes(std::span<const std::byte> bytes) {
  // The verifier accepts no offset into a map value from 2^29 on.
  constexpr std::size_t kMostBytes = 500'000'000;
  const std::uint32_t offset = end();
  const std::size_t size = (offset + bytes.size() + kAlignment - 1) / kAlignment * kAlignment;
  if (size > kMostBytes) {
    throw InputError("the edge's lists and network data need at least " + std::to_string(size) +
                         " bytes of tables, and the kernel allows " + std::to_string(kMostBytes),
                     "merge neighbouring addresses into prefixes, or use fewer lists");
  }
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  bytes_.resize(size);
  return offset;
}

}  // namespace headgate
