# Bare-metal cortex-m0plus on QEMU's microbit, with more memory than the real one.
set(BOARD microbit)
set(BOARD_FLAGS -global nrf51-soc.flash-size=0x400000 -global nrf51-soc.sram-size=0x1000000)
set(CPU_FLAGS "-mcpu=cortex-m0plus -mfloat-abi=soft")
include(${CMAKE_CURRENT_LIST_DIR}/bare_metal.cmake)
