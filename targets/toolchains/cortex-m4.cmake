# Bare-metal cortex-m4 on QEMU's mps2-an386.
set(BOARD mps2-an386)
set(CPU_FLAGS "-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16")
include(${CMAKE_CURRENT_LIST_DIR}/bare_metal.cmake)
