find_package(ZLIB REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
find_library(CCTZ_LIBRARY cctz REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

headgate_library(base Boost::json spdlog::spdlog Threads::Threads OpenSSL::Crypto PkgConfig::xxhash)
target_link_libraries(headgate_base PRIVATE ZLIB::ZLIB ${CSV_LIBRARY} ${CCTZ_LIBRARY})
