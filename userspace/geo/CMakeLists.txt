find_package(LibArchive REQUIRED)
pkg_check_modules(MAXMINDDB REQUIRED IMPORTED_TARGET libmaxminddb)

headgate_library(geo headgate_net)
target_link_libraries(headgate_geo PRIVATE LibArchive::LibArchive PkgConfig::MAXMINDDB)
