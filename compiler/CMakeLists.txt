file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c ${PROJECT_SOURCE_DIR}/targets/cpus.c)
add_library(ingot_compiler STATIC ${sources} ${PROJECT_SOURCE_DIR}/runtime/harness/harness.c)
target_include_directories(ingot_compiler PUBLIC . ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime)
target_compile_definitions(ingot_compiler PUBLIC _GNU_SOURCE _FILE_OFFSET_BITS=64
  INGOT_VERSION="${PROJECT_VERSION}" INGOT_LLVM_VERSION="${LLVM_version}")
target_link_libraries(ingot_compiler
  PUBLIC PkgConfig::JANSSON m ${CMAKE_DL_LIBS} pthread
  PRIVATE PkgConfig::ZIP ingot_llvm)
include(${PROJECT_SOURCE_DIR}/kernels/embed.cmake)

add_custom_command(OUTPUT schema.pb-c.c schema.pb-c.h
  COMMAND ${PROTOC_C} --c_out=. -I ${CMAKE_CURRENT_SOURCE_DIR}/import/onnx schema.proto
  DEPENDS import/onnx/schema.proto VERBATIM)
target_sources(ingot_compiler PRIVATE schema.pb-c.c)
target_include_directories(ingot_compiler SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ingot_compiler PRIVATE PkgConfig::PROTOBUF)

# Its loops see every weight, and are ten times as fast in vectors.
set_source_files_properties(quantize/round_blocks.c PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-trapping-math")
