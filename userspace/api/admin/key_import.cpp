#include "api/admin/key_import.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <boost/json/parser.hpp>
#include <boost/unordered/unordered_flat_set.hpp>

#include "api/admin/account_fields.hpp"
#include "api/admin/json_fields.hpp"
#include "base/text.hpp"
#include "transport/http/http.hpp"

namespace headgate {
namespace {

constexpr std::ptrdiff_t kLeastSecretCharacters = 16;

// Steps through the punctuation of a JSON text, and leaves each value to the parser.
class JsonCursor {
 public:
  explicit JsonCursor(std::string_view text) : rest_(text) {}

  // If the next thing is an array or object that opens so, calls `read_item` for each item.
  bool read_items(char opening, char closing, const auto& read_item) {
    if (!skip(opening)) return false;
    if (skip(closing)) return true;
    do read_item();
    while (skip(','));
    expect(closing);
    return true;
  }

  json::value read_value() {
    json::error_code error;
    parser_.reset();
    rest_.remove_prefix(parser_.write_some(rest_.data(), rest_.size(), error));
    if (error) refuse(error.message());
    return parser_.release();
  }

  std::string read_member_name() {
    const json::value name = read_value();
    if (!name.is_string()) refuse("a member's name is missing");
    expect(':');
    return text_of(name);
  }

  void expect_end() const {
    if (!trim(rest_).empty()) refuse("extra data");
  }

 private:
  [[noreturn]] static void refuse(const std::string& why) {
    throw HttpError::invalid("the body is not JSON in UTF-8: " + why);
  }

  bool skip(char mark) {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
    const bool found = rest_.starts_with(mark);
    if (found) rest_.remove_prefix(1);
    return found;
  }

  void expect(char mark) {
    if (!skip(mark)) refuse(fmt::format("'{}' is missing", mark));
  }

  std::string_view rest_;
  json::parser parser_;
};

// The hash and the equality of an index that holds only positions in a KeyList.
template <class Field, Field KeyChange::* kField>
struct ByKeyField {
  using is_transparent = void;
  const KeyList* keys = nullptr;

  [[nodiscard]] Field of(std::uint32_t position) const { return (*keys)[position].*kField; }
  [[nodiscard]] Field of(const Field& field) const { return field; }
  std::size_t operator()(const auto& key) const {
    const Field field = of(key);
    return std::hash<std::string_view>{}(
        {reinterpret_cast<const char*>(field.data()), field.size()});
  }
  bool operator()(const auto& left, const auto& right) const { return of(left) == of(right); }
};

template <class By>
using KeyListIndex = boost::unordered_flat_set<std::uint32_t, By, By>;

[[noreturn]] void refuse_row(std::size_t index, HttpError error) {
  error.index = index;
  throw std::move(error);
}

// A key that is listed twice alike counts once.
class KeyRows {
 public:
  KeyRows(const AccountCache& account_cache, const Policy& policy)
      : account_cache_(account_cache), policy_(policy) {}
  KeyRows(const KeyRows&) = delete;
  KeyRows& operator=(const KeyRows&) = delete;

  void add(const json::value& row) {
    try {
      const JsonFields fields(row, {"key", "id", "tier", "tenant", "revoked"});
      fields.flag("revoked") ? add_revoked(fields) : add_live(fields);
    } catch (const HttpError& error) {
      refuse_row(rows_, error);
    }
    ++rows_;
  }

  KeyImport finish(bool allow_short_secrets) && {
    if (first_short_secret_ && !allow_short_secrets)
      refuse_row(*first_short_secret_,
                 HttpError::invalid(fmt::format(
                     "this key has under {} characters, so it may be guessed, or be no key at all; "
                     "--force (over the socket, \"force\": true) imports it all the same",
                     kLeastSecretCharacters)));
    std::set<std::string> removed;
    for (const Revocation& revocation : revocations_) {
      if (const auto id = id_to_remove(revocation)) removed.insert(*id);
    }
    for (const std::string& id : removed) keys_.add({.id = id, .removed = true});
    return {std::move(keys_), removed.size()};
  }

 private:
  using BySecret = ByKeyField<SecretHash, &KeyChange::secret_hash>;
  using ById = ByKeyField<std::string_view, &KeyChange::id>;
  struct Revocation {
    std::size_t row = 0;
    std::optional<SecretHash> secret_hash;
    std::string id;  // used only if there is no secret, since the id may have a new one by now
  };

  void add_live(const JsonFields& fields) {
    const std::string secret = fields.required_text("key");
    const auto starts_character = [](unsigned char byte) { return (byte & 0xc0U) != 0x80; };
    if (!first_short_secret_ &&
        std::ranges::count_if(secret, starts_character) < kLeastSecretCharacters)
      first_short_secret_ = rows_;
    const SecretHash hash = hash_secret(secret);
    const std::string id = fields.text("id").value_or("");
    const std::optional<std::string> tenant = fields.text("tenant");
    std::optional<std::string> tier = fields.text("tier");
    if (tier) tier = known_tier(policy_, *tier);
    if (id == secret || tenant == secret)
      throw HttpError::invalid("the id or tenant is the key's secret, and would show in logs");

    if (const auto earlier = by_secret_.find(hash); earlier != by_secret_.end()) {
      const KeyChange twin = keys_[*earlier];
      if ((id.empty() || id == twin.id) && (!tier || *tier == twin.tier) &&
          (!tenant || *tenant == twin.tenant))
        return;
      throw HttpError::invalid("this key is listed earlier with another id, tier or tenant");
    }

    ApiKey key = stored_or_new(hash, id);
    key.secret_hash = hash;
    key.tier = tier.value_or(key.tier);
    key.tenant = tenant.value_or(key.tenant);
    if (by_id_.contains(std::string_view(key.id)))
      throw HttpError::invalid(
          fmt::format("the id {} is listed earlier for another key", quote_unless_secret(key.id)));
    const auto position = static_cast<std::uint32_t>(keys_.size());
    keys_.add(KeyChange::put(key));
    by_secret_.insert(position);
    by_id_.insert(position);
  }

  // Importing a file again updates its keys and keeps their counters.
  [[nodiscard]] ApiKey stored_or_new(const SecretHash& hash, const std::string& id) const {
    if (auto known = account_cache_.key_by_secret(hash)) {
      if (!id.empty() && id != known->id)
        throw HttpError::invalid("this key already exists, with the id " + quote(known->id));
      return std::move(*known);
    }
    if (id.empty()) return {.id = new_key_id(), .created_at = now_};
    if (auto known = account_cache_.key_by_id(id)) return std::move(*known);
    refuse_secret_as_name(account_cache_, "id", id);
    return {.id = id, .created_at = now_};
  }

  void add_revoked(const JsonFields& fields) {
    const std::string secret = fields.text("key").value_or("");
    if (secret.empty())
      revocations_.push_back({.row = rows_, .id = fields.required_text("id")});
    else
      revocations_.push_back({.row = rows_, .secret_hash = hash_secret(secret)});
  }

  [[nodiscard]] std::optional<std::string> id_to_remove(const Revocation& revocation) const {
    const auto& hash = revocation.secret_hash;
    if (hash ? by_secret_.contains(*hash) : by_id_.contains(std::string_view(revocation.id)))
      refuse_row(revocation.row,
                 HttpError::invalid("this key is revoked here, and live in another row"));
    const auto known =
        hash ? account_cache_.key_by_secret(*hash) : account_cache_.key_by_id(revocation.id);
    // Another row may give its id a new secret, which ends the old one too.
    if (!known || by_id_.contains(std::string_view(known->id))) return std::nullopt;
    return known->id;
  }

  const AccountCache& account_cache_;
  const Policy& policy_;
  const Instant now_ = system_now();
  std::size_t rows_ = 0;
  std::optional<std::size_t> first_short_secret_;
  KeyList keys_;
  KeyListIndex<BySecret> by_secret_{0, BySecret{&keys_}, BySecret{&keys_}};
  KeyListIndex<ById> by_id_{0, ById{&keys_}, ById{&keys_}};
  std::vector<Revocation> revocations_;
};

}  // namespace

KeyImport read_key_import(std::string_view body, const AccountCache& account_cache,
                          const Policy& policy) {
  KeyRows rows(account_cache, policy);
  JsonCursor cursor(body);
  json::object outline;  // the body without its rows
  const bool is_object = cursor.read_items('{', '}', [&] {
    const std::string name = cursor.read_member_name();
    const bool has_rows =
        name == "keys" && cursor.read_items('[', ']', [&] { rows.add(cursor.read_value()); });
    outline[name] = has_rows ? json::value(json::array_kind) : cursor.read_value();
  });
  const json::value request = is_object ? json::value(std::move(outline)) : cursor.read_value();
  cursor.expect_end();
  const JsonFields fields(request, {"keys", "force"});
  std::ignore = fields.list("keys");
  return std::move(rows).finish(fields.flag("force"));
}

}  // namespace headgate
