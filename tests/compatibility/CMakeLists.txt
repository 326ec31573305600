cmake_minimum_required(VERSION 3.20)
project(Compatibility C)

find_package(Ingot 0.1 REQUIRED)
ingot_add_model(sample MODEL version1.ingot)
ingot_add_model(tiny MODEL version1.ingot TARGET cortex-m4 OPTIONS --optimize size
                DEPENDS README.md)

add_executable(program main.c)
target_link_libraries(program PRIVATE sample)
add_dependencies(program tiny)
