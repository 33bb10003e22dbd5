#include "accounts/record_batch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "accounts/account_terms.hpp"
#include "base/input_error.hpp"
#include "model/account_store.hpp"

namespace headgate {
namespace {

std::int64_t epoch_us(Instant instant) { return instant.time_since_epoch().count(); }

std::int64_t keep_until(Instant instant) {
  return instant == Instant::max() ? 0 : std::max<std::int64_t>(epoch_us(instant), 1);
}

// So that a decision can unpack them without failing.
std::string_view checked_terms(std::string_view packed) {
  if (!packed.empty()) AccountTerms().unpack(packed);
  return packed;
}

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
  value += key.terms;
  add({.kind = RecordKind::kKey, .id = within_limit(key.id), .value = value});
}

void RecordBatch::put(const Tenant& tenant) {
  std::string value;
  FieldWriter(value).text(within_limit(tenant.tier));
  value += tenant.terms;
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
  key.terms = checked_terms(fields.rest());
  return key;
}

Tenant read_tenant(const Record& record) {
  if (record.removed()) return {std::string(record.id)};
  FieldReader fields(record.value);
  return {std::string(record.id), std::string(fields.text()),
          std::string(checked_terms(fields.rest()))};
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
