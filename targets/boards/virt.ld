/* QEMU's virt for RISC-V, with its RAM divided in two. picolibc has the start-up code. */
__flash = 0x80000000;
__flash_size = 64M;
__ram = 0x84000000;
__ram_size = 48M;
__stack_size = 1M;
INCLUDE picolibc.ld
