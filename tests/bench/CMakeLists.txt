# Only scripts/bench builds this target, so the benchmarks cost other builds nothing.
add_custom_target(bench_tools)
add_executable(grpc_load EXCLUDE_FROM_ALL grpc_load.cpp)
target_link_libraries(grpc_load PRIVATE headgate_options ssl crypto)
set_target_properties(grpc_load PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(bench_tools flood grpc_load)

foreach(name driver peers)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/xdp/${name}.bpf.c)
  add_custom_command(
    OUTPUT ${name}.bpf.o
    COMMAND ${BPF_CLANG} -target bpf -mcpu=v3 -O2 -g -Wall ${LIBBPF_CFLAGS}
      -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE} -c ${source} -o ${name}.bpf.o
    DEPENDS ${source}
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(bench_tools PRIVATE ${name}.bpf.o)
endforeach()
