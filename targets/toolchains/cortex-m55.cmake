# Bare-metal cortex-m55 on QEMU's mps3-an547.
set(BOARD mps3-an547)
set(CPU_FLAGS "-mcpu=cortex-m55 -mfloat-abi=hard")
include(${CMAKE_CURRENT_LIST_DIR}/bare_metal.cmake)
