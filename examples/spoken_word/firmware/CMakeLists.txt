# The example as firmware. Configure it with one of Ingot's Cortex-M toolchain files, which name
# the board's start-up code and its emulator. The target `run` boots it.
cmake_minimum_required(VERSION 3.20)
project(SpokenWordFirmware C ASM)

set(CLIP ${PROJECT_SOURCE_DIR}/../clips/stop.wav CACHE FILEPATH "The WAV file to keep in flash")

find_package(Ingot REQUIRED)
ingot_add_model(wake MODEL ../wake.pt2 OPTIONS --stream wave:1=320 --int16-input wave)

add_executable(firmware main.c clip.S ../listener.c ../wav.c ${BOARD_STARTUP})
set_source_files_properties(clip.S PROPERTIES COMPILE_DEFINITIONS "CLIP=\"${CLIP}\""
                                              OBJECT_DEPENDS "${CLIP}"
                                              COMPILE_FLAGS "${CMAKE_C_FLAGS}")
target_link_libraries(firmware PRIVATE wake)

add_custom_target(run COMMAND firmware USES_TERMINAL)
