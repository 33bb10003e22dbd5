find_package(ZLIB REQUIRED)
pkg_check_modules(LIBLOC REQUIRED IMPORTED_TARGET libloc)

headgate_test(geo headgate_geo Boost::json ZLIB::ZLIB PkgConfig::LIBLOC)
