add_executable(flood flood.cpp)
target_link_libraries(flood PRIVATE headgate_net Boost::program_options)
set_target_properties(flood PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
