cmake_minimum_required(VERSION 3.25)
project(headgate VERSION 0.2.0 LANGUAGES C CXX)

option(HEADGATE_TESTS "Build the tests and benchmarks" ON)
option(HEADGATE_WERROR "Treat compiler warnings as errors" OFF)
set(HEADGATE_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS json program_options url)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)

include(GNUInstallDirs)
include(cmake/Headgate.cmake)

add_subdirectory(bpf)
# docs/internals/README.md says what each may include.
foreach(module base net model geo config algorithms transport counters accounts identity limiter
        abuse telemetry history webhooks edge api replay daemon cli)
  add_subdirectory(userspace/${module})
endforeach()
add_subdirectory(packaging)

if(HEADGATE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
