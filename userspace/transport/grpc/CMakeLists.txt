pkg_check_modules(NGHTTP2 REQUIRED IMPORTED_TARGET libnghttp2>=1.52)

headgate_library(grpc headgate_http PkgConfig::NGHTTP2)
