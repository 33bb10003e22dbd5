find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

headgate_library(api headgate_limiter headgate_abuse headgate_telemetry headgate_history headgate_http headgate_grpc
  Boost::url Boost::json)
target_include_directories(headgate_api SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
