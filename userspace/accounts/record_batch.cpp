#include "accounts/record_batch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "base/input_error.hpp"
#include "base/varint.hpp"
#include "model/account_store.hpp"

namespace headgate {
namespace {

std::int64_t epoch_us(Instant instant) { return instant.time_since_epoch().count(); }

std::int64_t keep_until(Instant instant) {
  return instant == Instant::max() ? 0 : std::max<std::int64_t>(epoch_us(instant), 1);
}

class FieldWriter {
 public:
  explicit FieldWriter(std::string& out) : out_(out) {}

  FieldWriter& number(std::uint64_t value) {
    append_varint(out_, value);
    return *this;
  }
  FieldWriter& time(Instant instant) { return number(epoch_us(instant)); }
  FieldWriter& text(std::string_view text) {
    number(text.size()).out_ += text;
    return *this;
  }
  template <std::size_t kBytes>
  FieldWriter& raw(const std::array<std::uint8_t, kBytes>& bytes) {
    out_.append(reinterpret_cast<const char*>(bytes.data()), kBytes);
    return *this;
  }

 private:
  std::string& out_;
};

class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes) : rest_(bytes) {}

  std::int64_t number() {
    if (const auto value = take_varint(rest_)) return static_cast<std::int64_t>(*value);
    throw DamagedRecord();
  }
  std::int64_t number_up_to(std::uint64_t most) {
    const std::int64_t value = number();
    if (static_cast<std::uint64_t>(value) > most) throw DamagedRecord();
    return value;
  }
  Instant time() { return Instant(Micros(number())); }
  std::string_view bytes() { return take(number()); }
  std::string_view text() { return take(number_up_to(kMaxRecordTextBytes)); }
  template <std::size_t kBytes>
  std::array<std::uint8_t, kBytes> raw() {
    std::array<std::uint8_t, kBytes> bytes;
    take(kBytes).copy(reinterpret_cast<char*>(bytes.data()), kBytes);
    return bytes;
  }
  Prefix prefix() {
    const Address base = Address::from_bytes(raw<16>());
    const int length = raw<1>().front();
    if (length > 128) throw DamagedRecord();
    return Prefix::containing(base, length);
  }
  [[nodiscard]] std::string_view rest() const { return rest_; }

 private:
  std::string_view take(std::size_t count) {
    if (count > rest_.size()) throw DamagedRecord();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

std::string prefix_id(const Prefix& prefix) {
  std::string id;
  FieldWriter(id).raw(prefix.base.bytes());
  return id + static_cast<char>(prefix.length);
}

}  // namespace

std::string_view within_limit(std::string_view text) {
  if (text.size() > kMaxRecordTextBytes)
    throw InputError(
        fmt::format("an id, name or reason is longer than {} bytes", kMaxRecordTextBytes));
  return text;
}

void RecordBatch::add(const Record& record) {
  FieldWriter(bytes_)
      .number(static_cast<std::uint8_t>(record.kind))
      .text(record.id)
      .text(record.value)
      .number(record.version)
      .number(record.keep_until_us);
  ++count_;
}

void RecordBatch::put(const KeyChange& key) {
  std::string value;
  FieldWriter(value)
      .raw(key.secret_hash)
      .time(key.created_at)
      .text(within_limit(key.tier))
      .text(within_limit(key.tenant));
  add({.kind = RecordKind::kKey, .id = within_limit(key.id), .value = value});
}

void RecordBatch::put(const Tenant& tenant) {
  std::string value;
  FieldWriter(value).text(within_limit(tenant.tier));
  add({.kind = RecordKind::kTenant, .id = within_limit(tenant.id), .value = value});
}

void RecordBatch::put(const Ban& ban, Instant now) {
  std::string value;
  FieldWriter(value)
      .number(static_cast<std::uint8_t>(ban.scope))
      .time(ban.created_at)
      .number(keep_until(ends_at(ban)))
      .number(ban.offence)
      .time(ban.forget_at)
      .text(within_limit(ban.reason));
  // A short manual ban may have replaced a longer one, so its end counts as a removal.
  const Instant until =
      ban.automatic ? remembered_until(ban) : std::max(ends_at(ban), now + kRemovalMemory);
  add({.kind = ban.automatic ? RecordKind::kAutomaticBan : RecordKind::kManualBan,
       .id = prefix_id(ban.target),
       .value = value,
       .keep_until_us = keep_until(until)});
}

void RecordBatch::put(const Promotion& promotion) {
  std::string value;
  FieldWriter(value).time(promotion.expires_at).text(within_limit(promotion.tier));
  add({.kind = RecordKind::kPromotion,
       .id = prefix_id(promotion.client).append(within_limit(promotion.caller)),
       .value = value,
       .keep_until_us = keep_until(promotion.expires_at)});
}

void RecordBatch::put(const SigningKey& key) {
  std::string id;
  std::string value;
  FieldWriter(id).raw(key.bytes);
  FieldWriter(value).time(key.created_at);
  add({.kind = RecordKind::kTicketKey, .id = id, .value = value});
}

void RecordBatch::put(const PromotedTier& tier) {
  std::string value;
  FieldWriter(value).time(tier.expires_at);
  add({.kind = RecordKind::kPromotedTier,
       .id = tier.name,
       .value = value,
       .keep_until_us = keep_until(tier.expires_at)});
}

void RecordBatch::remove(RecordKind kind, std::string_view id, Instant now) {
  add({.kind = kind, .id = id, .keep_until_us = keep_until(now + kRemovalMemory)});
}

void RecordBatch::remove_bans(const Prefix& target, Instant now) {
  remove(RecordKind::kManualBan, prefix_id(target), now);
  remove(RecordKind::kAutomaticBan, prefix_id(target), now);
}

void RecordBatch::remove(const Promotion& promotion) {
  add({.kind = RecordKind::kPromotion,
       .id = prefix_id(promotion.client).append(promotion.caller),
       .keep_until_us = keep_until(promotion.expires_at)});
}

void RecordBatch::unpack(std::int64_t version, std::vector<Record>& records) const {
  // Doubling its way up to a large batch would take half as much memory again.
  std::size_t count = 0;
  visit_packed_records(bytes_, [&](const Record& /*record*/) { ++count; });
  if (count > records.size()) records.reserve(records.size() + count);
  visit_packed_records(bytes_, [&](const Record& record) {
    records.push_back(record);
    if (record.version == 0) records.back().version = version;
  });
}

void visit_packed_records(std::string_view bytes, const std::function<void(const Record&)>& visit) {
  for (FieldReader fields(bytes); !fields.rest().empty();) {
    visit({static_cast<RecordKind>(fields.number_up_to(255)), fields.bytes(), fields.bytes(),
           fields.number(), fields.number()});
  }
}

KeyChange read_key(const Record& record) {
  if (record.id.size() > kMaxRecordTextBytes) throw DamagedRecord();
  KeyChange key{.id = record.id, .removed = record.removed()};
  if (key.removed) return key;
  FieldReader fields(record.value);
  key.secret_hash = fields.raw<sizeof(SecretHash)>();
  key.created_at = fields.time();
  key.tier = fields.text();
  key.tenant = fields.text();
  return key;
}

Tenant read_tenant(const Record& record) {
  return {std::string(record.id),
          std::string(record.removed() ? "" : FieldReader(record.value).text())};
}

Ban read_ban(const Record& record) {
  Ban ban{.target = FieldReader(record.id).prefix(),
          .automatic = record.kind == RecordKind::kAutomaticBan};
  if (record.removed()) return ban;
  FieldReader fields(record.value);
  ban.scope = static_cast<BanScope>(fields.number_up_to(static_cast<int>(BanScope::kRequests)));
  ban.created_at = fields.time();
  if (const Instant end = fields.time(); end != Instant{}) ban.expires_at = end;
  ban.offence = static_cast<int>(fields.number());
  ban.forget_at = fields.time();
  ban.reason = fields.text();
  return ban;
}

Promotion read_promotion(const Record& record) {
  FieldReader id(record.id);
  Promotion promotion{.client = id.prefix(), .caller = std::string(id.rest())};
  if (record.removed()) return promotion;
  FieldReader fields(record.value);
  promotion.expires_at = fields.time();
  promotion.tier = fields.text();
  return promotion;
}

SigningKey read_ticket_key(const Record& record) {
  return {record.removed() ? Instant{} : FieldReader(record.value).time(),
          FieldReader(record.id).raw<sizeof(SecretHash)>()};
}

PromotedTier read_promoted_tier(const Record& record) {
  return {std::string(record.id), record.removed() ? Instant{} : FieldReader(record.value).time()};
}

void keep_newest(std::vector<Record>& records) {
  const auto before = [](const Record& a, const Record& b) {
    if (a.kind != b.kind) return a.kind < b.kind;
    const int order = a.id.compare(b.id);
    return order != 0 ? order < 0 : a.version < b.version;
  };
  if (!std::is_sorted(records.begin(), records.end(), before))
    std::stable_sort(records.begin(), records.end(), before);
  const auto kept = std::unique(records.rbegin(), records.rend(), [](const auto& a, const auto& b) {
    return a.identity() == b.identity();
  });
  records.erase(records.begin(), kept.base());
}

}  // namespace headgate
