pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
headgate_library(counters headgate_limits headgate_redis headgate_sqlite PkgConfig::xxhash)
file(GLOB stores CONFIGURE_DEPENDS */*.cpp */*.hpp)
target_sources(headgate_counters PRIVATE ${stores})
headgate_embed(headgate_counters counters_script
               redis/algorithms.lua redis/records.lua redis/write_back.lua redis/operations.lua)
