#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

struct sqlite3;
struct sqlite3_stmt;

namespace headgate::sqlite {

class Error : public std::runtime_error {
 public:
  // The connection's last error. what() has the file's name as well.
  explicit Error(sqlite3* database);

  // As opposed to a lock, a lack of memory or a failing disk. Our own statements are refused only
  // if the schema has changed.
  [[nodiscard]] bool means_damage() const;

  int code;
  std::string cause;
};

// Throws the connection's last error.
[[noreturn]] void throw_last_error(sqlite3* database);

// Any number of statements, with no parameters.
void execute(sqlite3* database, const std::string& sql);

// The first column of the first row, or 0.
std::int64_t query_integer(sqlite3* database, std::string_view sql);

// Text is bound as a blob, by reference: it must outlive the steps.
class Statement {
 public:
  Statement(sqlite3* database, std::string_view sql);

  // Starts again with these parameters.
  template <class... Values>
  Statement& with(const Values&... values) {
    reset();
    int index = 0;
    (bind(++index, values), ...);
    return *this;
  }

  // Whether there is a row.
  bool step();

  [[nodiscard]] std::int64_t integer(int column) const;
  // Valid until the next step.
  [[nodiscard]] std::string_view bytes(int column) const;

 private:
  struct Finalizer {
    void operator()(sqlite3_stmt* statement) const noexcept;
  };
  void reset();
  void bind(int index, std::int64_t value);
  void bind(int index, std::string_view value);

  std::unique_ptr<sqlite3_stmt, Finalizer> statement_;
};

// Rolls back unless committed.
class Transaction {
 public:
  explicit Transaction(sqlite3* database);
  ~Transaction();
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;

  void commit();

 private:
  sqlite3* database_;
};

}  // namespace headgate::sqlite
