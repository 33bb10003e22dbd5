pkg_check_modules(EDGE REQUIRED IMPORTED_TARGET libxdp>=1.3 libcap)
headgate_library(edge headgate_config PkgConfig::EDGE PkgConfig::LIBBPF)
add_dependencies(headgate_edge headgate_bpf)
