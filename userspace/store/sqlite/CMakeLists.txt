find_package(SQLite3 3.35 REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
headgate_library(sqlite headgate_base SQLite::SQLite3 PkgConfig::xxhash)
