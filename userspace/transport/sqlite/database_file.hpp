#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "transport/sqlite/statement.hpp"

namespace headgate::sqlite {

// A database beside state.db, without which the daemon can still decide. All its files are open
// when the constructor returns, so it works on without privileges. For one thread at a time.
class DatabaseFile {
 public:
  struct Layout {
    std::int64_t application_id = 0;
    std::int64_t format = 0;
    std::string_view schema;
    std::string_view probe;  // a query that fails on a damaged file
  };

  // Renames a damaged file to damaged-TIME-NAME and starts anew. Throws if the format is newer.
  DatabaseFile(const std::filesystem::path& path, const Layout& layout);
  // Leaves the file complete without its journal.
  ~DatabaseFile();
  DatabaseFile(const DatabaseFile&) = delete;
  DatabaseFile& operator=(const DatabaseFile&) = delete;

  [[nodiscard]] sqlite3* handle() const { return handle_.get(); }
  [[nodiscard]] Statement prepare(std::string_view sql) const { return {handle(), sql}; }

 private:
  struct Closer {
    void operator()(sqlite3* database) const noexcept;
  };
  void open(const std::filesystem::path& path, const Layout& layout);

  std::unique_ptr<sqlite3, Closer> handle_;
};

}  // namespace headgate::sqlite
