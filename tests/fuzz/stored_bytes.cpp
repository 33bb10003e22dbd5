// What comes back from Redis or the disk.
#include "accounts/account_terms.hpp"
#include "accounts/record_batch.hpp"
#include "counters/packing.hpp"
#include "fuzz/targets.hpp"
#include "transport/redis/topology.hpp"

namespace headgate::fuzz {
namespace {

bool check_records(std::string_view bytes) try {
  const RecordBatch batch{std::string(bytes)};
  std::vector<Record> records;
  batch.unpack(1, records);
  for (const Record& record : records) {
    if (record.kind == RecordKind::kKey)
      require(read_key(record).id == record.id, "a key has its id");
    if (record.kind == RecordKind::kTenant) read_tenant(record);
    if (record.kind == RecordKind::kManualBan || record.kind == RecordKind::kAutomaticBan)
      read_ban(record);
    if (record.kind == RecordKind::kPromotion) read_promotion(record);
    if (record.kind == RecordKind::kTicketKey) read_ticket_key(record);
    if (record.kind == RecordKind::kPromotedTier) read_promoted_tier(record);
  }
  return !records.empty();
} catch (const DamagedRecord&) {
  return false;
}

bool check_counter(std::string_view bytes) try {
  std::string_view rest = bytes;
  std::string again;
  pack_counter(again, unpack_counter(rest));
  require(again.size() + rest.size() == bytes.size(), "a counter takes the bytes that it came in");
  return true;
} catch (const MalformedBytes&) {
  return false;
}

bool check_stored_bytes(std::string_view bytes) {
  const auto server = redis::parse_redirection(bytes, {"asked", 1});
  require(!server || !server->host.empty(), "a redirection names a host");
  const bool is_counter = check_counter(bytes);
  return check_records(bytes) || is_counter || server;
}

}  // namespace

Target stored_bytes() {
  const Prefix client = *parse_prefix("192.0.2.1");
  RecordBatch batch;
  batch.put(ApiKey{.id = "acme-ci", .tier = "pro", .tenant = "acme"});
  AccountTerms terms;
  terms.limits.push_back({"quota", "8/s", 8, {std::chrono::seconds(1)}});
  terms.old_secrets.emplace_back();
  terms.cycle_start = std::chrono::year(2026) / 1 / 15;
  batch.put(Tenant{"acme", "pro", terms.packed()});
  batch.put(Ban{.target = client, .reason = "scraping"}, Instant());
  batch.put(Promotion{client, "pro", "key:acme-ci"});
  std::string counter;
  pack_counter(counter, {.leases = {{}}});
  return {"stored_bytes",
          check_stored_bytes,
          {batch.bytes(), counter, "MOVED 3999 127.0.0.1:6381", "ASK 1 :6379"},
          {"\xff\xff\xff\xff\xff\xff\xff\xff\xff\1", "\x80", "\xf8\x7f", ":", "[::1]"}};
}

}  // namespace headgate::fuzz
