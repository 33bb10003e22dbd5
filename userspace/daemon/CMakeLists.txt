pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(LIBCAP REQUIRED IMPORTED_TARGET libcap)
pkg_check_modules(LIBSYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

headgate_library(daemon headgate_api headgate_edge headgate_counters headgate_webhooks
  Boost::url PkgConfig::PROMETHEUS PkgConfig::LIBCAP PkgConfig::LIBSYSTEMD)
target_compile_definitions(headgate_daemon PUBLIC HEADGATE_VERSION="${PROJECT_VERSION}")
