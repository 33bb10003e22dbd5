find_package(yaml-cpp REQUIRED CONFIG)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

headgate_library(policy headgate_networks)
# The target gained its namespace in yaml-cpp 0.8.
target_link_libraries(headgate_policy PRIVATE Boost::url OpenSSL::Crypto PkgConfig::xxhash
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
