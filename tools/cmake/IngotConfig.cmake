# find_package(Ingot) defines one function:
#
#   ingot_add_model(<name> MODEL <file>
#                   [TARGET <target>]       instead of the CPU that the C compiler builds for
#                   [C_FLAGS <flag>...]     flags of the C compiler that are set only on targets
#                   [ARENAS <name>=<bytes>...]  several RAMs, fastest first, as for --arena
#                   [TUNE <file>]           measured choices, as for --tune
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
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;TARGET;TUNE" "C_FLAGS;ARENAS;OPTIONS;DEPENDS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_MODEL)
    message(FATAL_ERROR "usage: ingot_add_model(<name> MODEL <file> [TARGET <target>] "
                        "[C_FLAGS <flag>...] [ARENAS <name>=<bytes>...] [TUNE <file>] "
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
    _ingot_target_flags(target_flags ${arg_C_FLAGS})
    list(JOIN target_flags " " shown)
    if(target_flags)
      message(STATUS "Ingot compiles ${name} with ${shown}")
    elseif(NOT ";${arg_OPTIONS};" MATCHES ";--(triple|target)[;=]")
      message(FATAL_ERROR "ingot_add_model: no named target fits `${compiler_line}`. Add -mcpu to "
                          "the toolchain's flags, name a TARGET from `ingot targets`, or give "
                          "OPTIONS --triple TRIPLE --cpu CPU.")
    endif()
  endif()

  set(tuning "")
  if(arg_TUNE)
    list(APPEND arg_OPTIONS "--tune=${arg_TUNE}")
  endif()
  if(";${arg_OPTIONS}" MATCHES ".*;--tune[;=]([^;]+)")
    set(tuning "${CMAKE_MATCH_1}")
    cmake_path(ABSOLUTE_PATH tuning NORMALIZE)
    if(NOT EXISTS "${tuning}") # The first build fills it, but a dependency must exist before that.
      file(WRITE "${tuning}" "")
    endif()
    list(APPEND arg_DEPENDS "${tuning}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${tuning}")
  endif()

  list(TRANSFORM arg_ARENAS PREPEND --arena=)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/ingot/${name}")
  set(code "${folder}/lib${name}.a")
  if("${arg_OPTIONS}" MATCHES "--emit[;=]shared")
    set(code "${folder}/lib${name}.so")
  elseif("${arg_OPTIONS}" MATCHES "--emit[;=]c(;|$)")
    set(code "${folder}/${name}.c")
  endif()
  set(command "${INGOT_EXECUTABLE}" compile "${arg_MODEL}" -o "${folder}" --name ${name}
              ${target_flags} ${arg_ARENAS} ${arg_OPTIONS})
  set(glue "")
  if("${arg_OPTIONS}" MATCHES "--kernels[;=]xnnpack")
    set(glue "${folder}/ingot_xnnpack.c")
  endif()
  set(after_tuning "")
  if(tuning) # That file is replaced last, and must not look newer than what was built with it.
    set(after_tuning COMMAND "${CMAKE_COMMAND}" -E touch_nocreate "${code}" "${folder}/${name}.h"
                             "${folder}/${name}.json" ${glue})
  endif()
  add_custom_command(
    OUTPUT "${code}" "${folder}/${name}.h" "${folder}/${name}.json" ${glue}
    COMMAND ${command}
    ${after_tuning}
    DEPENDS "${arg_MODEL}" "${INGOT_EXECUTABLE}" ${arg_DEPENDS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling model ${name}"
    VERBATIM)
  add_custom_target(${name}_compile DEPENDS "${code}")

  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_compile)
  target_include_directories(${name} INTERFACE "$<BUILD_INTERFACE:${folder}>")
  if(code MATCHES "\\.c$")
    add_library(${name}_source STATIC "${code}")
    add_dependencies(${name}_source ${name}_compile)
    target_compile_options(${name}_source PRIVATE ${arg_C_FLAGS})
    target_link_libraries(${name} INTERFACE ${name}_source)
  else()
    target_link_libraries(${name} INTERFACE "$<BUILD_INTERFACE:${code}>")
  endif()
  if(glue)
    add_library(${name}_xnnpack STATIC "${glue}")
    add_dependencies(${name}_xnnpack ${name}_compile)
    target_link_libraries(${name}_xnnpack PRIVATE XNNPACK)
    target_link_libraries(${name} INTERFACE ${name}_xnnpack)
  endif()
endfunction()
