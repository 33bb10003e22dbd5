#include "api/admin/key_import.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <memory>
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
#include "api/admin/term_fields.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "transport/http/http.hpp"

namespace headgate {
namespace {

constexpr std::ptrdiff_t kLeastSecretCharacters = 16;

// Steps through the punctuation of a JSON text, and leaves each value to the parser.
class JsonCursor {
 public:
  explicit JsonCursor(std::string text) : text_(std::move(text)), rest_(text_) {}
  JsonCursor(const JsonCursor&) = delete;
  JsonCursor& operator=(const JsonCursor&) = delete;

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
    free_pages_read();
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

  // The text and the keys that are made of it would otherwise both be whole in memory at the end.
  void free_pages_read() {
    constexpr std::size_t kStepBytes = 1 << 20;  // a multiple of any size of page
    void* start = text_.data() + freed_bytes_;
    std::size_t read_bytes = text_.size() - rest_.size() - freed_bytes_;
    if (std::align(kStepBytes, kStepBytes, start, read_bytes) == nullptr) return;
    ::madvise(start, kStepBytes, MADV_DONTNEED);
    freed_bytes_ = static_cast<char*>(start) + kStepBytes - text_.data();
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

  std::string text_;
  std::string_view rest_;
  std::size_t freed_bytes_ = 0;  // from the start of the text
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
  KeyRows(const KeyTable& stored, const Policy& policy) : stored_(stored), policy_(policy) {}
  KeyRows(const KeyRows&) = delete;
  KeyRows& operator=(const KeyRows&) = delete;

  void add(const json::value& row) {
    try {
      const JsonFields fields(row, {"key", "sha256", "id", "tier", "tenant", "expires", "suspended",
                                    "limits", "revoked"});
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
    std::size_t unmatched = 0;
    for (const Revocation& revocation : revocations_) {
      if (const auto id = id_to_remove(revocation))
        removed.insert(*id);
      else
        ++unmatched;
    }
    for (const std::string& id : removed) keys_.add({.id = id, .removed = true});
    return {std::move(keys_), std::move(removed), unmatched};
  }

 private:
  using BySecret = ByKeyField<SecretHash, &KeyChange::secret_hash>;
  using ById = ByKeyField<std::string_view, &KeyChange::id>;
  struct Revocation {
    std::size_t row = 0;
    std::optional<SecretHash> secret_hash;
    std::string id;  // used only if there is no secret, since the id may have a new one by now
  };

  // Nothing if the row has neither.
  static std::optional<SecretHash> hash_in(const JsonFields& fields, const std::string& secret) {
    const std::string digits = fields.text("sha256").value_or("");
    if (digits.empty()) return secret.empty() ? std::nullopt : std::optional(hash_secret(secret));
    try {
      const SecretHash hash = parse_secret_hash(digits);
      if (secret.empty() || hash == hash_secret(secret)) return hash;
    } catch (const InputError& error) {
      throw HttpError::invalid(fmt::format("{}; {}", error.message(), error.hint()));
    }
    throw HttpError::invalid("the sha256 is not that of the key");
  }

  void apply_members(const JsonFields& fields, ApiKey& key) const {
    if (const auto tier = fields.text("tier")) key.tier = known_tier(policy_, *tier);
    key.tenant = fields.text("tenant").value_or(key.tenant);
    apply_key_terms(fields, policy_, now_, key);
  }

  void add_live(const JsonFields& fields) {
    const std::string secret = fields.text("key").value_or("");
    const std::optional<SecretHash> hash = hash_in(fields, secret);
    if (!hash) throw HttpError::invalid("key is missing, and so is sha256");
    const auto starts_character = [](unsigned char byte) { return (byte & 0xc0U) != 0x80; };
    if (!first_short_secret_ && !secret.empty() &&
        std::ranges::count_if(secret, starts_character) < kLeastSecretCharacters)
      first_short_secret_ = rows_;
    const std::string id = fields.text("id").value_or("");
    for (const std::string& name : {id, fields.text("tenant").value_or("")}) {
      if (secret.empty() ? hash_secret(name) == *hash : name == secret)
        throw HttpError::invalid("the id or tenant is the key's secret, and would show in logs");
    }

    ApiKey key = stored_or_new(*hash, id);
    if (const auto earlier = by_secret_.find(key.secret_hash); earlier != by_secret_.end()) {
      const ApiKey twin = keys_[*earlier].to_key();
      key = twin;
      apply_members(fields, key);
      if ((id.empty() || id == twin.id) && key == twin) return;
      throw HttpError::invalid(
          "this key is listed earlier with another id, tier, tenant, status or expiry");
    }

    apply_members(fields, key);
    if (by_id_.contains(std::string_view(key.id)))
      throw HttpError::invalid(
          fmt::format("the id {} is listed earlier for another key", quote_unless_secret(key.id)));
    const auto position = static_cast<std::uint32_t>(keys_.size());
    keys_.add(KeyChange::put(key));
    by_secret_.insert(position);
    by_id_.insert(position);
  }

  // Importing a file again updates its keys and keeps their counters. A secret that a rotation has
  // replaced still names its key, and stays replaced.
  [[nodiscard]] ApiKey stored_or_new(const SecretHash& hash, const std::string& id) const {
    if (auto known = stored_.by_secret(hash)) {
      if (!id.empty() && id != known->id)
        throw HttpError::invalid("this key already exists, with the id " + quote(known->id));
      return std::move(*known);
    }
    if (id.empty()) return {.id = new_key_id(), .secret_hash = hash, .created_at = now_};
    if (auto known = stored_.by_id(id)) {
      known->secret_hash = hash;
      return std::move(*known);
    }
    if (stored_.by_secret(hash_secret(id)))
      throw HttpError::invalid("the id is the secret of a key");
    return {.id = id, .secret_hash = hash, .created_at = now_};
  }

  void add_revoked(const JsonFields& fields) {
    if (const auto hash = hash_in(fields, fields.text("key").value_or("")))
      revocations_.push_back({.row = rows_, .secret_hash = hash});
    else
      revocations_.push_back({.row = rows_, .id = fields.required_text("id")});
  }

  [[nodiscard]] std::optional<std::string> id_to_remove(const Revocation& revocation) const {
    const auto& hash = revocation.secret_hash;
    if (hash ? by_secret_.contains(*hash) : by_id_.contains(std::string_view(revocation.id)))
      refuse_row(revocation.row,
                 HttpError::invalid("this key is revoked here, and live in another row"));
    const auto known = hash ? stored_.by_secret(*hash) : stored_.by_id(revocation.id);
    if (known && hash && *hash != known->secret_hash) {
      if (end_of_secret(*known, *hash) <= now_) return std::nullopt;
      refuse_row(revocation.row,
                 HttpError::invalid(fmt::format(
                     "this is an earlier secret of the key {}, which works until its overlap ends; "
                     "remove the key, or rotate it with an overlap of 0",
                     quote(known->id))));
    }
    // Another row may give its id a new secret, which ends the old one too.
    if (!known || by_id_.contains(std::string_view(known->id))) return std::nullopt;
    return known->id;
  }

  const KeyTable& stored_;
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

KeyImport read_key_import(std::string body, const KeyTable& stored, const Policy& policy) {
  KeyRows rows(stored, policy);
  JsonCursor cursor(std::move(body));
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
