pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)
headgate_library(redis headgate_stream)
target_link_libraries(headgate_redis PRIVATE PkgConfig::hiredis)
