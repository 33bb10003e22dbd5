# Its pkg-config file would ask for D-Bus's, which only static linking needs.
find_library(PCAP_LIBRARY pcap REQUIRED)

headgate_library(replay headgate_edge headgate_counters)
target_link_libraries(headgate_replay PRIVATE Boost::json ${PCAP_LIBRARY})
