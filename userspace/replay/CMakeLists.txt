# Its pkg-config file would ask for D-Bus's, which only static linking needs.
find_library(PCAP_LIBRARY pcap REQUIRED)

headgate_library(replay headgate_limiter headgate_abuse headgate_telemetry
  headgate_counters headgate_edge)
target_link_libraries(headgate_replay PRIVATE Boost::json ${PCAP_LIBRARY})
