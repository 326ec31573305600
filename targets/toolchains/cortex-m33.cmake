# Bare-metal cortex-m33 on QEMU's mps2-an505.
set(BOARD mps2-an505)
set(CPU_FLAGS "-mcpu=cortex-m33 -mfloat-abi=hard -mfpu=fpv5-sp-d16")
include(${CMAKE_CURRENT_LIST_DIR}/bare_metal.cmake)
