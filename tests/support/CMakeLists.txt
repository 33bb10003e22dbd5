headgate_library(test_support headgate_net GTest::gmock)
target_include_directories(headgate_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(headgate_test_support PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")

find_package(ZLIB REQUIRED)
pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)
target_link_libraries(headgate_test_support PRIVATE PkgConfig::hiredis ZLIB::ZLIB)
