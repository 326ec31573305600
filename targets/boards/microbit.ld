/* QEMU's microbit, a Cortex-M0, with its memories enlarged as in targets/cpus.c. */
MEMORY
{
    BOOT (rx) : ORIGIN = 0x00000000, LENGTH = 1K
    FLASH (rx) : ORIGIN = 0x00000400, LENGTH = 4095K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 16M
}
