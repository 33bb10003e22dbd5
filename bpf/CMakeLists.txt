# The XDP program, as a skeleton header that holds the object.

find_program(BPF_CLANG NAMES clang-19 clang REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin REQUIRED)
pkg_check_modules(LIBBPF REQUIRED IMPORTED_TARGET GLOBAL libbpf>=1.1)

file(GLOB headers CONFIGURE_DEPENDS *.h ${PROJECT_SOURCE_DIR}/include/headgate/*.h)

# Version 3 of the instruction set has compare-and-swap. The BPF target does not search the
# host's folder of asm/ headers by itself.
function(bpf_skeleton name)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.bpf.o)
  set(skeleton ${PROJECT_BINARY_DIR}/generated/${name}.skel.h)
  add_custom_command(
    OUTPUT ${skeleton}
    BYPRODUCTS ${object}
    COMMAND ${BPF_CLANG} -target bpf -mcpu=v3 -std=gnu11 -O2 -g ${ARGN}
      -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${HEADGATE_WERROR}>:-Werror>
      -ffile-prefix-map=${PROJECT_SOURCE_DIR}/= -fdebug-compilation-dir=.
      -I${PROJECT_SOURCE_DIR}/include ${LIBBPF_CFLAGS}
      -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}
      -c ${CMAKE_CURRENT_SOURCE_DIR}/headgate.bpf.c -o ${object}.debug
    # Linking leaves out the DWARF and keeps the BTF.
    COMMAND ${BPFTOOL} gen object ${object} ${object}.debug
    COMMAND ${BPFTOOL} gen skeleton ${object} name ${name}_bpf > ${skeleton}
    DEPENDS headgate.bpf.c ${headers}
    COMMENT "Building the XDP program ${name}"
    COMMAND_EXPAND_LISTS VERBATIM)
  set(skeletons ${skeletons} ${skeleton} PARENT_SCOPE)
endfunction()

# The flood defences refer to the kernel's types, and libbpf loads no such object without the
# kernel's BTF and CAP_SYS_ADMIN. So there is a plain one too.
bpf_skeleton(headgate -DHG_FLOOD_DEFENCES)
bpf_skeleton(plain)
add_custom_target(headgate_bpf DEPENDS ${skeletons})
