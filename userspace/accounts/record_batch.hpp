#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "accounts/record_fields.hpp"
#include "model/records.hpp"
#include "transport/sqlite/record.hpp"

namespace headgate {

// How long a removal is remembered, so that an older copy cannot bring the record back.
inline constexpr Micros kRemovalMemory = std::chrono::days(90);

// What tickets are signed with.
struct SigningKey {
  Instant created_at;
  SecretHash bytes{};
  auto operator<=>(const SigningKey&) const = default;
};

// A tier that some host's edge rules name. That host renews it.
struct PromotedTier {
  std::string name;
  Instant expires_at;
};

// Records packed into bytes, as docs/internals/formats.md describes them. A new record has version
// 0 until it is stored.
class RecordBatch {
 public:
  RecordBatch() = default;
  explicit RecordBatch(std::string bytes) : bytes_(std::move(bytes)) {}

  void reserve(std::size_t bytes) { bytes_.reserve(bytes); }
  void add(const Record& record);
  // These throw InputError if a text is longer than kMaxRecordTextBytes.
  void put(const ApiKey& key) { put(KeyChange::put(key)); }
  void put(const KeyChange& key);
  void put(const Tenant& tenant);
  void put(const Ban& ban, Instant now);
  void put(const Promotion& promotion);
  void put(const SigningKey& key);
  void put(const PromotedTier& tier);
  void remove(RecordKind kind, std::string_view id, Instant now);
  void remove(const Promotion& promotion);
  void remove_bans(const Prefix& target, Instant now);

  // Appends views into this batch. Records without a version get this one.
  void unpack(std::int64_t version, std::vector<Record>& records) const;

  [[nodiscard]] const std::string& bytes() const { return bytes_; }
  // Of those added, not of those that came with the bytes.
  [[nodiscard]] std::size_t count() const { return count_; }

 private:
  std::string bytes_;
  std::size_t count_ = 0;
};

// Returns the text, or throws InputError if it is longer than kMaxRecordTextBytes.
std::string_view within_limit(std::string_view text);

// The records in the bytes of a batch. Throws DamagedRecord.
void visit_packed_records(std::string_view bytes, const std::function<void(const Record&)>& visit);

// These throw DamagedRecord. Of a removal they give the identity alone.
KeyChange read_key(const Record& record);
Tenant read_tenant(const Record& record);
Ban read_ban(const Record& record);
Promotion read_promotion(const Record& record);
SigningKey read_ticket_key(const Record& record);
PromotedTier read_promoted_tier(const Record& record);

// Orders by identity and leaves of each the highest version; of equal ones, the last.
void keep_newest(std::vector<Record>& records);

}  // namespace headgate
