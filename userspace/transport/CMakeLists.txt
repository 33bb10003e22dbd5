foreach(protocol grpc http redis sqlite)
  add_subdirectory(${protocol})
endforeach()
