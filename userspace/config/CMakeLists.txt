find_package(yaml-cpp REQUIRED CONFIG)

headgate_library(config headgate_model headgate_geo Boost::json)
# The target gained its namespace in yaml-cpp 0.8.
target_link_libraries(headgate_config PRIVATE Boost::url
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
