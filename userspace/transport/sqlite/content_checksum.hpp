#pragma once

#include <cstdint>

struct sqlite3;

namespace headgate::sqlite {

// SQLite checks its own structure, but not what the rows hold. This keeps the sum of all rows'
// hashes, and a count of commits, in the table `integrity`. Any other program that changes a row
// sets off a trigger that voids the sum, so a deliberate edit is not taken for damage.
class ContentChecksum {
 public:
  explicit ContentChecksum(sqlite3* database);
  ContentChecksum(const ContentChecksum&) = delete;
  ContentChecksum& operator=(const ContentChecksum&) = delete;

  // 0 for a database that has never had a sum.
  [[nodiscard]] std::int64_t commits() const;
  // Reads every row, and writes nothing. A database without a sum passes.
  [[nodiscard]] bool matches();
  // In a transaction: stores a sum where there is none, and follows all changes from now on.
  void follow_changes();

  // At the start of each later transaction.
  void begin() { sum_ = 0; }
  // Just before its commit. Returns whether any row has changed.
  bool store();

 private:
  [[nodiscard]] bool is_stored() const;
  std::int64_t sum_of_all_rows();

  sqlite3* database_;
  std::uint64_t sum_ = 0;
};

}  // namespace headgate::sqlite
