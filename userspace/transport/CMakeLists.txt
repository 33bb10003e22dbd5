foreach(protocol grpc http memcached redis sqlite stream)
  add_subdirectory(${protocol})
endforeach()
