#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace headgate {

// The bytes of the program's table map. No table is at offset 0.
class TableImage {
 public:
  // Both return the offset of what they added, and throw InputError when the map would be larger
  // than the kernel lets a program address.
  template <typename Element>
  std::uint32_t append(const std::vector<Element>& elements) {
    return append_bytes(std::as_bytes(std::span(elements)));
  }
  std::uint32_t append_bytes(std::span<const std::byte> bytes);

  // The offset that the next table will have.
  [[nodiscard]] std::uint32_t end() const { return static_cast<std::uint32_t>(bytes_.size()); }
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

 private:
  static constexpr std::size_t kAlignment = 8;
  std::vector<std::byte> bytes_ = std::vector<std::byte>(kAlignment);
};

}  // namespace headgate
