find_package(LibArchive REQUIRED)
pkg_check_modules(MAXMINDDB REQUIRED IMPORTED_TARGET libmaxminddb)
find_library(CSV_LIBRARY csv REQUIRED)

headgate_library(networks headgate_base)
target_link_libraries(headgate_networks
  PRIVATE Boost::json LibArchive::LibArchive PkgConfig::MAXMINDDB ${CSV_LIBRARY})
