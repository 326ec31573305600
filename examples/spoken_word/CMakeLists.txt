# The example as a Linux program, for this machine or, with a toolchain file, for a Raspberry Pi.
cmake_minimum_required(VERSION 3.20)
project(SpokenWord C)

find_package(Ingot REQUIRED)
ingot_add_model(wake MODEL wake.pt2 OPTIONS --stream wave:1=320 --int16-input wave)

add_executable(listen main.c listener.c wav.c)
target_link_libraries(listen PRIVATE wake)
