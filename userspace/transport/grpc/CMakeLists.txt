pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++ protobuf)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
set(outputs rate_limit.pb.h rate_limit.pb.cc rate_limit.grpc.pb.h rate_limit.grpc.pb.cc)
list(TRANSFORM outputs PREPEND ${generated}/)
add_custom_command(OUTPUT ${outputs}
  COMMAND ${PROTOC} --proto_path=${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated}
    --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} --grpc_out=${generated} rate_limit.proto
  DEPENDS rate_limit.proto)

headgate_library(grpc headgate_net PkgConfig::GRPC)
# rate_limit_server.cpp includes the generated sources.
set_source_files_properties(${outputs} PROPERTIES HEADER_FILE_ONLY ON)
target_sources(headgate_grpc PRIVATE ${outputs})
