find_package(ZLIB REQUIRED)

headgate_library(base Boost::headers spdlog::spdlog Threads::Threads)
target_link_libraries(headgate_base PRIVATE ZLIB::ZLIB)
