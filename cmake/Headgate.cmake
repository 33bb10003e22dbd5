# Compiler settings and the helpers that the folders' CMakeLists.txt share.

add_library(headgate_options INTERFACE)
target_include_directories(headgate_options INTERFACE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/userspace)
target_include_directories(headgate_options SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/generated)
# Designated initialisers that leave members at their defaults are the house style.
target_compile_options(headgate_options INTERFACE
  -Wall -Wextra -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers
  -fstack-protector-strong $<$<BOOL:${HEADGATE_WERROR}>:-Werror>)
target_link_options(headgate_options INTERFACE -pie LINKER:-z,relro,-z,now,--as-needed)
if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC takes every source of a unity build for a header, where private types would be a mistake.
  target_compile_options(headgate_options INTERFACE -Wno-subobject-linkage)
endif()
if(HEADGATE_SANITIZE)
  target_compile_options(headgate_options INTERFACE
    -fsanitize=${HEADGATE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  target_link_options(headgate_options INTERFACE -fsanitize=${HEADGATE_SANITIZE})
endif()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)

# headgate_library(NAME [DEPENDENCY...]): the sources in and below this folder, as headgate_NAME.
function(headgate_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.hpp)
  add_library(headgate_${name} STATIC ${sources})
  set_target_properties(headgate_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(headgate_${name} PUBLIC headgate_options ${ARGN})
endfunction()

# headgate_embed(TARGET NAME FILE...): makes the files' text, joined, available to TARGET as a
# string literal, by #include "NAME.inc".
function(headgate_embed target name)
  set(text "")
  foreach(file ${ARGN})
    file(READ ${file} part)
    string(APPEND text "${part}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  set(output ${PROJECT_BINARY_DIR}/generated/${name}.inc)
  file(CONFIGURE OUTPUT ${output} CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  target_sources(${target} PRIVATE ${output})
endfunction()

# headgate_test(NAME [DEPENDENCY...]): the sources in this folder, as the executable NAME_test.
function(headgate_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARGN} headgate_test_support GTest::gmock_main)
  # Optimising test bodies takes longer than running them.
  target_compile_options(${name}_test PRIVATE -O0)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()
