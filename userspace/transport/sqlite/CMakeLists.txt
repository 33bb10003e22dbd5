find_package(SQLite3 3.35 REQUIRED)
headgate_library(sqlite headgate_base SQLite::SQLite3)
