#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "model/records.hpp"

namespace headgate {

// All keys at one moment. It never changes, so the next one can be built while this one is read.
// Recent changes lie in a small layer above a large one that successive tables share.
class KeyTable {
 public:
  using Filter = std::function<bool(const KeyChange&)>;

  KeyTable();

  // The changes are to distinct ids, in order of id.
  [[nodiscard]] KeyTable with(std::size_t count,
                              const std::function<KeyChange(std::size_t)>& change_at) const;

  // Also by an old secret, whether or not that has ended.
  [[nodiscard]] std::optional<ApiKey> by_secret(const SecretHash& hash) const;
  [[nodiscard]] std::optional<ApiKey> by_id(std::string_view id) const;
  [[nodiscard]] std::vector<ApiKey> page(std::string_view after_id, std::size_t at_most,
                                         const Filter& filter) const;
  void visit_all(const std::function<void(const KeyChange&)>& visit) const;
  [[nodiscard]] std::size_t size() const { return size_; }
  // True only of copies of one table.
  bool operator==(const KeyTable&) const = default;

 private:
  class Layer;
  std::shared_ptr<const Layer> settled_;
  std::shared_ptr<const Layer> recent_;
  std::size_t size_ = 0;
};

}  // namespace headgate
