# Builds kernels/ and the runtime to bitcode, and puts that inside the compiler together with the
# sources, the board files and a table of them all (see compiler/support/embedded.h).

set(embed_dir ${CMAKE_CURRENT_BINARY_DIR}/embedded)
file(MAKE_DIRECTORY ${embed_dir})
file(GLOB routine_sources CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/kernels/*.c ${PROJECT_SOURCE_DIR}/runtime/run.c)
file(GLOB routine_headers CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/kernels/*.h ${PROJECT_SOURCE_DIR}/runtime/*.h)
file(GLOB board_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/targets/boards/*)
find_program(LLVM_AS llvm-as HINTS ${LLVM_bindir} NO_DEFAULT_PATH REQUIRED)

set(bitcode_files)
function(add_bitcode name source)
  set(output ${embed_dir}/${name}.bc)
  add_custom_command(OUTPUT ${output}
    COMMAND ${LLVM_CLANG} ${ARGN} -std=c11 -ffreestanding -fno-pic -fno-stack-protector -fno-vectorize
            -fno-slp-vectorize -fno-jump-tables -Wall -Wextra -Werror -I${PROJECT_SOURCE_DIR}
            -S -emit-llvm ${source} -o ${output}.ll
    COMMAND ${CMAKE_COMMAND} -DFILE=${output}.ll -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/untarget.cmake
    COMMAND ${LLVM_AS} ${output}.ll -o ${output}
    DEPENDS ${source} ${routine_headers} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/untarget.cmake
    COMMENT "Building bitcode ${name}.bc" VERBATIM)
  set(bitcode_files ${bitcode_files} ${output} PARENT_SCOPE)
endfunction()

# The triples only fix the sizes of C's types.
set(flags_32 --target=armv7a-none-eabi)
set(flags_64 --target=aarch64-none-elf)
set(flags_scalar -Os)
set(flags_vector -O2 -mllvm -unroll-runtime=false -mllvm -unroll-allow-partial=false -DINGOT_VECTORS)
foreach(source ${routine_sources})
  get_filename_component(name ${source} NAME_WE)
  foreach(bits 32 64)
    foreach(kind scalar vector)
      add_bitcode(${name}.${bits}.${kind} ${source} ${flags_${bits}} ${flags_${kind}})
    endforeach()
  endforeach()
endforeach()
# What is widened has no pointers, so one build serves all targets.
add_bitcode(math ${PROJECT_SOURCE_DIR}/kernels/math.c ${flags_64} -O2 -ffp-contract=off
            -DINGOT_WIDENED)

# What runs a model on other machines, the page of `ingot inspect`, and the thread pool for Python.
file(GLOB harness_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/harness/*
     ${PROJECT_SOURCE_DIR}/tools/ingot/page.html)
set(built_files ${bitcode_files})
foreach(name pool counter)
  add_custom_command(OUTPUT ${embed_dir}/${name}.so
    COMMAND ${CMAKE_C_COMPILER} -O2 -shared -fPIC -pthread -I${PROJECT_SOURCE_DIR}/runtime
            ${PROJECT_SOURCE_DIR}/runtime/harness/${name}.c -o ${embed_dir}/${name}.so
    DEPENDS ${PROJECT_SOURCE_DIR}/runtime/harness/${name}.c ${routine_headers}
    COMMENT "Building ${name}.so" VERBATIM)
  list(APPEND built_files ${embed_dir}/${name}.so)
endforeach()

# Any build can compile for XNNPACK. To run such a library here, it needs the glue built against it.
set(xnnpack_glue ${PROJECT_SOURCE_DIR}/runtime/xnnpack.c)
if(XNNPACK_IS_USABLE)
  add_custom_command(OUTPUT ${embed_dir}/xnnpack.so
    COMMAND ${CMAKE_C_COMPILER} -O2 -shared -fPIC -Wall -Wextra -Werror -I${XNNPACK_INCLUDE_DIR}
            ${xnnpack_glue} ${XNNPACK_LIBRARY} -o ${embed_dir}/xnnpack.so
    DEPENDS ${xnnpack_glue} ${routine_headers}
    COMMENT "Building xnnpack.so" VERBATIM)
  list(APPEND built_files ${embed_dir}/xnnpack.so)
endif()

set(embedded_paths ${built_files} ${harness_files} ${routine_sources} ${routine_headers}
    ${xnnpack_glue} ${board_files})
set(blobs "")
set(rows "")
foreach(path ${embedded_paths})
  if(path IN_LIST built_files)
    get_filename_component(name ${path} NAME)
  else()
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${path})
  endif()
  string(MAKE_C_IDENTIFIER "embedded_${name}" label)
  string(APPEND blobs "extern const char ${label}[] HIDDEN, ${label}_end[] HIDDEN;\n"
         "__asm__(\".pushsection .rodata; .balign 8; ${label}: .incbin \\\"${path}\\\";\"\n"
         "        \"${label}_end: .byte 0; .popsection\");\n")
  string(APPEND rows "    {\"${name}\", ${label}, ${label}_end},\n")
endforeach()
file(CONFIGURE OUTPUT ${embed_dir}/files.c CONTENT [[
#include "support/embedded.h"
#define HIDDEN __attribute__((visibility("hidden")))
@blobs@
const EmbeddedFile embedded_files[] = {
@rows@    {0},
};
]] @ONLY)
set_source_files_properties(${embed_dir}/files.c PROPERTIES OBJECT_DEPENDS "${embedded_paths}")
target_sources(ingot_compiler PRIVATE ${embed_dir}/files.c
               ${PROJECT_SOURCE_DIR}/kernels/fft.c ${PROJECT_SOURCE_DIR}/kernels/sort.c
               ${PROJECT_SOURCE_DIR}/kernels/factor.c ${PROJECT_SOURCE_DIR}/kernels/fft_fixed.c)
# Folding a large constant's factors takes a while.
set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/factor.c PROPERTIES
                            COMPILE_DEFINITIONS INGOT_VECTORS)
