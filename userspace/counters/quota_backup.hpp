#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "counters/log_entries.hpp"
#include "counters/memory/memory_counters.hpp"
#include "counters/stored_subject.hpp"

// The quotas' part of a backup. Those from Redis have their subjects' names; those from the memory
// store have only hashes, and come with the secrets of these.
namespace headgate {

class QuotaBackupWriter {
 public:
  QuotaBackupWriter();

  // With `in_use` false, only for the sake of what waits there under retired secrets.
  void add_table(const MemoryCounters& counters, bool in_use);
  void add_named(std::string_view subject, const StoredCounter& quota);
  void add_quotas_in(std::string_view subject, const StoredSubject& records, Instant now);
  void add_hashed(const HashedCounter& hashed);
  void add_names(std::string_view counter_names);
  void add_secret(const RetiredSecret& secret);
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  [[nodiscard]] std::string finish() &&;

 private:
  std::string bytes_;
};

struct QuotaBackupVisitor {
  std::function<void(const RetiredSecret&)> secret;
  std::function<void(const HashedCounter&)> hashed;
  std::function<void(std::string_view subject, StoredCounter)> named;
  std::function<void(std::string_view counter_names)> names;
};
// Skips the kinds that have no visitor. Throws std::runtime_error on bytes that no writer made.
void read_quota_backup(std::string_view bytes, const QuotaBackupVisitor& visit);
// Counters, so a caller with two quotas has two.
std::size_t count_quotas(std::string_view bytes);

// Leaves the hashed quotas as they are, and those whose old names still stand in for the new.
std::string with_new_names(std::string_view bytes, std::span<const QuotaRename> renames,
                           Instant now);

// Each of these quotas is carried over when its subject is next seen. With no `restored_at`, their
// secrets keep the one that they have.
void restore_hashed_quotas(std::string_view bytes, MemoryCounters& counters,
                           std::optional<Instant> restored_at);
void restore_named_quotas(std::string_view bytes, MemoryCounters& counters);

}  // namespace headgate
