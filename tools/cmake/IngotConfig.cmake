# find_package(Ingot) defines one function:
#
#   ingot_add_model(<name> MODEL <file>
#                   [TARGET <target>]       instead of the CPU that the C compiler builds for
#                   [OPTIONS <flag>...]     more flags for `ingot compile`
#                   [DEPENDS <file>...])    other files that those flags read
#
# It makes <name> a library to link, which provides <name>.h. Relative paths start from the current
# source folder. The compiler is the one installed with this file, so a cross build runs the
# host's; set INGOT_EXECUTABLE to use another.

if(CMAKE_VERSION VERSION_LESS 3.20)
  set(Ingot_FOUND FALSE)
  set(Ingot_NOT_FOUND_MESSAGE "Ingot needs CMake 3.20 or later.")
  return()
endif()
cmake_policy(VERSION 3.20)

find_program(INGOT_EXECUTABLE ingot HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../bin"
  NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH NO_CMAKE_FIND_ROOT_PATH DOC "The Ingot compiler")
if(NOT INGOT_EXECUTABLE)
  set(Ingot_FOUND FALSE)
  set(Ingot_NOT_FOUND_MESSAGE "The ingot command is not beside this package or on PATH.")
  return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/IngotTarget.cmake")

function(ingot_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;TARGET" "OPTIONS;DEPENDS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_MODEL)
    message(FATAL_ERROR "usage: ingot_add_model(<name> MODEL <file> [TARGET <target>] "
                        "[OPTIONS <flag>...] [DEPENDS <file>...])")
  endif()
  if(NOT name MATCHES "^[A-Za-z][A-Za-z0-9_]*$")
    message(FATAL_ERROR "ingot_add_model: '${name}' prefixes C symbols, so it must be a letter "
                        "followed by letters, digits or underscores.")
  endif()
  cmake_path(ABSOLUTE_PATH arg_MODEL NORMALIZE)

  if(arg_TARGET)
    set(target_flags --target ${arg_TARGET})
  else()
    _ingot_target_flags(target_flags)
    list(JOIN target_flags " " shown)
    message(STATUS "Ingot compiles ${name} with ${shown}")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/ingot/${name}")
  set(command "${INGOT_EXECUTABLE}" compile "${arg_MODEL}" -o "${folder}" --name ${name}
              ${target_flags} ${arg_OPTIONS})
  set(glue "")
  if("${arg_OPTIONS}" MATCHES "--kernels[;=]xnnpack")
    set(glue "${folder}/ingot_xnnpack.c")
  endif()
  add_custom_command(
    OUTPUT "${folder}/lib${name}.a" "${folder}/${name}.h" "${folder}/${name}.json" ${glue}
    COMMAND ${command}
    DEPENDS "${arg_MODEL}" "${INGOT_EXECUTABLE}" ${arg_DEPENDS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling model ${name}"
    VERBATIM)
  add_custom_target(${name}_compile DEPENDS "${folder}/lib${name}.a")

  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_compile)
  target_include_directories(${name} INTERFACE "$<BUILD_INTERFACE:${folder}>")
  target_link_libraries(${name} INTERFACE "$<BUILD_INTERFACE:${folder}/lib${name}.a>")
  if(glue)
    add_library(${name}_xnnpack STATIC "${glue}")
    add_dependencies(${name}_xnnpack ${name}_compile)
    target_link_libraries(${name}_xnnpack PRIVATE XNNPACK)
    target_link_libraries(${name} INTERFACE ${name}_xnnpack)
  endif()
endfunction()
