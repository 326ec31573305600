file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c ${PROJECT_SOURCE_DIR}/targets/cpus*.c)
add_library(ingot_compiler STATIC ${sources})
target_include_directories(ingot_compiler PUBLIC . ${PROJECT_SOURCE_DIR})
target_compile_definitions(ingot_compiler PUBLIC _GNU_SOURCE _FILE_OFFSET_BITS=64)
target_link_libraries(ingot_compiler
  PUBLIC PkgConfig::JANSSON m
  PRIVATE PkgConfig::ZIP ingot_llvm ${CPUINFO_LIBRARY})
include(${PROJECT_SOURCE_DIR}/kernels/embed.cmake)
