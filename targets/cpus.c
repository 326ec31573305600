/* The named targets. Code generation and tiling see only the features that a row lists, so it
 * repeats those that its CPU implies. Caches are the smallest in common use. */
#include "targets/cpus.h"

#include <stddef.h>

#define X86 "x86_64-unknown-linux-gnu"
#define AARCH64 "aarch64-unknown-linux-gnu"
#define ARMV7 "armv7a-unknown-linux-gnueabihf"

#define X86_V3 \
    "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt,+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe"
#define X86_V4 X86_V3 ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"

#define ARMV8_2 "+neon,+dotprod,+fullfp16,-crypto,-aes,-sha2"

// clang-format off
const Cpu cpus[] = {
    /* name, summary, triple, features,
     * {FMA units, FMA latency, load units, L1 kB, L2 kB, traits}, and the rest by name */
    {"x86-64", "any 64-bit x86, with SSE2", X86, "+sse2",
     {2, 4, 2, 32, 256, 0}, .emulated_as = "qemu64"},
    {"x86-64-v3", "x86 with AVX2 and FMA", X86, X86_V3,
     {2, 4, 2, 32, 256, 0}, .emulated_as = "max"},
    {"x86-64-v4", "x86 with AVX-512", X86, X86_V4,
     {2, 4, 2, 32, 1024, 0}, .emulated_as = NULL},
    {"cortex-a53", "AArch64 Linux with NEON (Raspberry Pi 3)", AARCH64, "+neon,-crypto,-aes,-sha2",
     {1, 8, 1, 32, 128, 0}, .emulated_as = "cortex-a53"},
    {"cortex-a55", "AArch64 Linux with NEON and dot product", AARCH64,
     ARMV8_2, {1, 4, 1, 32, 128, 0}, .emulated_as = "cortex-a76"},
    {"cortex-a72", "AArch64 Linux with NEON (Raspberry Pi 4)", AARCH64, "+neon,-crypto,-aes,-sha2",
     {1, 7, 1, 32, 256, 0}, .emulated_as = "cortex-a72"},
    {"cortex-a76", "AArch64 Linux with NEON and dot product (Raspberry Pi 5)", AARCH64,
     ARMV8_2, {2, 4, 2, 64, 256, 0}, .emulated_as = "cortex-a76"},
    {"cortex-a7", "ARMv7 Linux with NEON and FMA (Raspberry Pi 2)", ARMV7,
     "+neon,+vfp4,+dsp,+hwdiv,+hwdiv-arm",
     {1, 8, 1, 32, 128, 0}, .emulated_as = "cortex-a7", .fpu = "neon-vfpv4"},
    {"cortex-a9", "ARMv7 Linux with NEON", ARMV7, "+neon,+vfp3,+dsp",
     {1, 8, 1, 32, 128, 0}, .emulated_as = "cortex-a9", .fpu = "neon-fp16"},
    {"cortex-m0plus", "bare metal with ARMv6-M (RP2040)", "thumbv6m-unknown-none-eabi", "",
     {1, 1, 1, 0, 0, MICROCONTROLLER}, .emulated_as = "microbit", .board_flags =
     "-global nrf51-soc.flash-size=0x400000 -global nrf51-soc.sram-size=0x1000000"},
    {"cortex-m3", "bare metal without an FPU", "thumbv7m-unknown-none-eabi", "",
     {1, 1, 1, 0, 0, MICROCONTROLLER}, .emulated_as = "mps2-an385"},
    {"cortex-m4", "bare metal with a single-precision FPU", "thumbv7em-unknown-none-eabihf",
     "+vfp4d16sp,+dsp", {1, 3, 1, 0, 0, MICROCONTROLLER},
     .emulated_as = "mps2-an386", .fpu = "fpv4-sp-d16"},
    {"cortex-m7", "bare metal with a double-precision FPU", "thumbv7em-unknown-none-eabihf",
     "+fp-armv8d16,+dsp", {1, 3, 1, 16, 0, MICROCONTROLLER},
     .emulated_as = "mps2-an500", .fpu = "fpv5-d16"},
    {"cortex-m33", "bare metal with a single-precision FPU", "thumbv8m.main-unknown-none-eabihf",
     "+fp-armv8d16sp,+dsp", {1, 3, 1, 0, 0, MICROCONTROLLER},
     .emulated_as = "mps2-an505", .fpu = "fpv5-sp-d16"},
    {"cortex-m55", "bare metal with Helium", "thumbv8.1m.main-unknown-none-eabihf",
     "+mve,+mve.fp,+fp-armv8d16,+dsp", {1, 2, 1, 16, 0, MICROCONTROLLER},
     .emulated_as = "mps3-an547", .fpu = "auto"},
    {"cortex-m85", "bare metal with Helium and branch protection",
     "thumbv8.1m.main-unknown-none-eabihf", "+mve,+mve.fp,+fp-armv8d16,+dsp,-pacbti",
     {1, 2, 1, 16, 0, MICROCONTROLLER | MARKS_BRANCHES},
     .emulated_as = "mps3-an547", .fpu = "auto", .gcc_name = "cortex-m55"},
    {"rv32imc", "bare-metal RISC-V without an FPU (ESP32-C3)", "riscv32-unknown-none-elf", "+m,+c",
     {1, 1, 1, 0, 0, MICROCONTROLLER}, .emulated_as = "virt", .board_flags = "-bios none -cpu "
     "rv32,a=off,f=off,d=off,h=off,zba=off,zbb=off,zbc=off,zbs=off", .llvm_name = "generic-rv32"},
    {0},
};
// clang-format on

const Core unlisted_core = {2, 4, 2, 32, 256, 0};
const Core unlisted_microcontroller = {1, 3, 1, 0, 0, MICROCONTROLLER};
