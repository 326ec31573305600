cmake_minimum_required(VERSION 3.20)
project(Ingot VERSION 0.1.0 LANGUAGES C)

option(INGOT_BUILD_TESTS "Build the googletest suite" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Werror)

include(third_party/dependencies.cmake)
add_subdirectory(compiler)
add_subdirectory(tools/ingot)

if(INGOT_BUILD_TESTS)
  enable_language(CXX)
  enable_testing()
  add_subdirectory(tests/unit)
endif()
