cmake_minimum_required(VERSION 3.20)
project(Blocks C)

find_package(Ingot 0.1 REQUIRED)
ingot_add_model(words MODEL ${SAVED}/words.ingot
                OPTIONS --quantize int4-dynamic --calibrate ${SAVED}/samples)

add_executable(score score.c)
target_link_libraries(score PRIVATE words)
