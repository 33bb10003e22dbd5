headgate_library(api headgate_limiter headgate_abuse headgate_telemetry headgate_http headgate_grpc
  Boost::url)
