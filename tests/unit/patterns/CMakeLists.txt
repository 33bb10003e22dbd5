find_library(PCAP_LIBRARY pcap REQUIRED)

headgate_test(patterns headgate_edge ${PCAP_LIBRARY})
