# Bare-metal cortex-m3 on QEMU's mps2-an385.
set(BOARD mps2-an385)
set(CPU_FLAGS "-mcpu=cortex-m3 -mfloat-abi=soft")
include(${CMAKE_CURRENT_LIST_DIR}/bare_metal.cmake)
