pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
headgate_library(counters headgate_limits headgate_redis headgate_sqlite PkgConfig::xxhash)
headgate_embed(headgate_counters counters_script
               algorithms.lua records.lua write_back.lua operations.lua)
