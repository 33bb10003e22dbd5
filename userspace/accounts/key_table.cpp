#include "accounts/key_table.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include <boost/unordered/unordered_flat_set.hpp>

#include "accounts/account_terms.hpp"

namespace headgate {
namespace {

// A change rebuilds the recent layer; beyond this size it is folded into the settled one.
constexpr std::size_t kMostRecentKeys = 2048;

struct PackedKey {
  SecretHash secret_hash;
  Instant created_at;
  const char* text;  // id, tier, tenant and terms
  std::uint16_t id_bytes;
  std::uint16_t tier_bytes;
  std::uint16_t tenant_bytes;
  std::uint16_t terms_bytes : 15;
  bool removed : 1;

  [[nodiscard]] std::string_view id() const { return {text, id_bytes}; }
  [[nodiscard]] std::string_view terms() const {
    return {text + id_bytes + tier_bytes + tenant_bytes, terms_bytes};
  }
};
static_assert(sizeof(PackedKey) == 56 && kMaxTermsBytes < 1 << 15);

KeyChange as_change(const PackedKey& key) {
  return {key.id(),
          {key.text + key.id_bytes, key.tier_bytes},
          {key.text + key.id_bytes + key.tier_bytes, key.tenant_bytes},
          key.secret_hash,
          key.created_at,
          key.removed,
          key.terms()};
}

std::optional<ApiKey> key_unless_removed(const PackedKey* key) {
  if (key == nullptr || key->removed) return std::nullopt;
  return as_change(*key).to_key();
}

// Serves as the hash and the equality of an index.
struct ByKeyId {
  using is_transparent = void;
  static std::string_view of(std::string_view id) { return id; }
  static std::string_view of(const PackedKey* key) { return key->id(); }
  std::size_t operator()(const auto& key) const { return std::hash<std::string_view>{}(of(key)); }
  bool operator()(const auto& left, const auto& right) const { return of(left) == of(right); }
};

// Among a million keys each step of a lookup waits for memory, so this takes only two: the slot,
// then the key and its text together. The hashes are SHA-256, and so are spread evenly as they are.
class SecretIndex {
 public:
  SecretIndex() = default;
  SecretIndex(std::span<const PackedKey> keys, const char* text)
      : keys_(keys), text_(text), slots_(keys.size() + keys.size() / 2 + 1) {
    for (std::uint32_t index = 0; index < keys.size(); ++index) {
      const PackedKey& key = keys[index];
      if (key.removed) continue;
      std::size_t at = home_of(key.secret_hash);
      while (slots_[at].tag != 0) at = next(at);
      slots_[at] = {tag_of(key.secret_hash), index, static_cast<std::uint32_t>(key.text - text)};
    }
  }

  [[nodiscard]] const PackedKey* find(const SecretHash& hash) const {
    if (keys_.empty()) return nullptr;
    const std::uint32_t tag = tag_of(hash);
    for (std::size_t at = home_of(hash); slots_[at].tag != 0; at = next(at)) {
      if (slots_[at].tag != tag) continue;
      const PackedKey& key = keys_[slots_[at].index];
      __builtin_prefetch(text_ + slots_[at].text_offset);
      __builtin_prefetch(&key.tenant_bytes);
      if (key.secret_hash == hash) return &key;
    }
    return nullptr;
  }

 private:
  struct Slot {
    std::uint32_t tag = 0;  // 0: free
    std::uint32_t index = 0;
    std::uint32_t text_offset = 0;
  };

  static std::uint32_t word_of(const SecretHash& hash, std::size_t number) {
    std::uint32_t word = 0;
    std::memcpy(&word, hash.data() + number * sizeof word, sizeof word);
    return word;
  }
  static std::uint32_t tag_of(const SecretHash& hash) { return word_of(hash, 1) | 1U; }
  [[nodiscard]] std::size_t home_of(const SecretHash& hash) const {
    return word_of(hash, 0) * slots_.size() >> 32;
  }
  [[nodiscard]] std::size_t next(std::size_t at) const {
    return at + 1 == slots_.size() ? 0 : at + 1;
  }

  std::span<const PackedKey> keys_;
  const char* text_ = nullptr;
  std::vector<Slot> slots_;
};

// A run of keys is a function that passes them to its argument in order of id, until that returns
// false. It returns whether it reached the end.
auto run_of_keys(std::span<const PackedKey> keys) {
  return [keys](const auto& visit) {
    return std::ranges::all_of(keys, [&](const PackedKey& key) { return visit(as_change(key)); });
  };
}

// One run of two. Where both have an id, only the upper one is visited.
template <class Run>
auto overlay_keys(std::span<const PackedKey> lower, Run upper) {
  return [lower, upper](const auto& visit) {
    auto below = lower.begin();
    const bool goes_on = upper([&](const KeyChange& above) {
      for (; below != lower.end() && below->id() <= above.id; ++below)
        if (below->id() != above.id && !visit(as_change(*below))) return false;
      return visit(above);
    });
    return goes_on && run_of_keys({below, lower.end()})(visit);
  };
}

}  // namespace

class KeyTable::Layer {
 public:
  Layer() = default;
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;

  // `each` passes keys to its argument in order of id. It is called twice, first to measure, so
  // that nothing is over-allocated or moved.
  template <class Each>
  explicit Layer(const Each& each) {
    std::size_t count = 0;
    std::size_t text_bytes = 0;
    each([&](const KeyChange& key) {
      ++count;
      text_bytes += key.id.size() + key.tier.size() + key.tenant.size() + key.terms.size();
      return true;
    });
    keys_.reserve(count);
    text_.reserve(text_bytes);
    by_id_.reserve(count);
    each([this](const KeyChange& key) {
      add(key);
      return true;
    });
    by_secret_ = SecretIndex(keys_, text_.data());
    std::ranges::sort(by_old_secret_);
  }

  [[nodiscard]] const PackedKey* find(std::string_view id) const {
    if (by_id_.empty()) return nullptr;
    const auto found = by_id_.find(id);
    return found == by_id_.end() ? nullptr : *found;
  }
  [[nodiscard]] const PackedKey* find(const SecretHash& hash) const {
    if (const PackedKey* key = by_secret_.find(hash)) return key;
    const auto old = std::ranges::lower_bound(by_old_secret_, hash, {}, &ByOldSecret::first);
    return old != by_old_secret_.end() && old->first == hash ? old->second : nullptr;
  }
  [[nodiscard]] std::span<const PackedKey> all() const { return keys_; }
  [[nodiscard]] std::span<const PackedKey> after(std::string_view id) const {
    return {std::ranges::upper_bound(keys_, id, {}, &PackedKey::id), keys_.end()};
  }

 private:
  using ByOldSecret = std::pair<SecretHash, const PackedKey*>;

  void add(const KeyChange& key) {
    keys_.push_back({key.secret_hash, key.created_at, text_.data() + text_.size(),
                     static_cast<std::uint16_t>(key.id.size()),
                     static_cast<std::uint16_t>(key.tier.size()),
                     static_cast<std::uint16_t>(key.tenant.size()),
                     static_cast<std::uint16_t>(key.terms.size() & 0x7fffU), key.removed});
    text_.append(key.id).append(key.tier).append(key.tenant).append(key.terms);
    by_id_.insert(&keys_.back());
    if (key.terms.empty()) return;
    for (const OldSecret& old : AccountTerms(key.terms).old_secrets)
      by_old_secret_.emplace_back(old.hash, &keys_.back());
  }

  std::vector<PackedKey> keys_;
  std::string text_;
  boost::unordered_flat_set<const PackedKey*, ByKeyId, ByKeyId> by_id_;
  SecretIndex by_secret_;
  std::vector<ByOldSecret> by_old_secret_;  // sorted
};

KeyTable::KeyTable() : settled_(std::make_shared<Layer>()), recent_(settled_) {}

KeyTable KeyTable::with(std::size_t count,
                        const std::function<KeyChange(std::size_t)>& change_at) const {
  const auto each_recent = overlay_keys(recent_->all(), [&](const auto& visit) {
    for (std::size_t index = 0; index < count; ++index)
      if (!visit(change_at(index))) return false;
    return true;
  });

  KeyTable next;
  if (recent_->all().size() + count <= kMostRecentKeys) {
    next.settled_ = settled_;
    next.recent_ = std::make_shared<Layer>(each_recent);
    next.size_ = settled_->all().size();
    for (const PackedKey& key : next.recent_->all()) {
      if (!key.removed) ++next.size_;
      if (settled_->find(key.id()) != nullptr) --next.size_;
    }
    return next;
  }

  next.settled_ = std::make_shared<Layer>([&](const auto& visit) {
    const auto each_key = overlay_keys(settled_->all(), each_recent);
    each_key([&](const KeyChange& key) { return key.removed || visit(key); });
  });
  next.size_ = next.settled_->all().size();
  return next;
}

std::optional<ApiKey> KeyTable::by_secret(const SecretHash& hash) const {
  if (const PackedKey* key = recent_->find(hash)) return key_unless_removed(key);
  const PackedKey* key = settled_->find(hash);
  if (key == nullptr || recent_->find(key->id()) != nullptr) return std::nullopt;
  return key_unless_removed(key);
}

std::optional<ApiKey> KeyTable::by_id(std::string_view id) const {
  const PackedKey* key = recent_->find(id);
  return key_unless_removed(key != nullptr ? key : settled_->find(id));
}

std::vector<ApiKey> KeyTable::page(std::string_view after_id, std::size_t at_most,
                                   const Filter& filter) const {
  std::vector<ApiKey> keys;
  const auto each_key =
      overlay_keys(settled_->after(after_id), run_of_keys(recent_->after(after_id)));
  each_key([&](const KeyChange& key) {
    if (keys.size() == at_most) return false;
    if (!key.removed && (!filter || filter(key))) keys.push_back(key.to_key());
    return true;
  });
  return keys;
}

void KeyTable::visit_all(const std::function<void(const KeyChange&)>& visit) const {
  const auto each_key = overlay_keys(settled_->all(), run_of_keys(recent_->all()));
  each_key([&](const KeyChange& key) {
    if (!key.removed) visit(key);
    return true;
  });
}

}  // namespace headgate
