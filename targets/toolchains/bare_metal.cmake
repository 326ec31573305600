# What the Cortex-M toolchain files share. Each first sets BOARD and CPU_FLAGS. A program adds
# ${BOARD_STARTUP} to its sources, and runs under QEMU through CMAKE_CROSSCOMPILING_EMULATOR.

set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_CXX_COMPILER arm-none-eabi-g++)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)

get_filename_component(BOARD_DIR ${CMAKE_CURRENT_LIST_DIR}/../boards ABSOLUTE)
set(BOARD_STARTUP ${BOARD_DIR}/startup.c)
set(CMAKE_C_FLAGS_INIT "${CPU_FLAGS} -mthumb -ffunction-sections -fdata-sections")
set(CMAKE_CXX_FLAGS_INIT ${CMAKE_C_FLAGS_INIT})
set(CMAKE_EXE_LINKER_FLAGS_INIT "-nostartfiles --specs=rdimon.specs -Wl,--gc-sections \
-T \"${BOARD_DIR}/${BOARD}.ld\" -T \"${BOARD_DIR}/cortex_m.ld\"")
set(CMAKE_CROSSCOMPILING_EMULATOR
    qemu-system-arm -M ${BOARD} ${BOARD_FLAGS} -nographic -semihosting -icount shift=0 -kernel)
