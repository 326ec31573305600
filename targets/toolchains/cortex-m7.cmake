# Bare-metal cortex-m7 on QEMU's mps2-an500.
set(BOARD mps2-an500)
set(CPU_FLAGS "-mcpu=cortex-m7 -mfloat-abi=hard -mfpu=fpv5-d16")
include(${CMAKE_CURRENT_LIST_DIR}/bare_metal.cmake)
