/* What a triple says. No other file looks inside one. */
#ifndef INGOT_TARGET_TRIPLE_H
#define INGOT_TARGET_TRIPLE_H

#include "support/context.h"

typedef enum { ARCH_X86_64, ARCH_AARCH64, ARCH_ARM, ARCH_RISCV32, ARCH_OTHER } Architecture;

typedef enum { SYSTEM_NONE, SYSTEM_LINUX, SYSTEM_ANDROID, SYSTEM_APPLE, SYSTEM_OTHER } System;

typedef enum { OBJECT_ELF, OBJECT_MACH_O, OBJECT_OTHER } ObjectFormat;

typedef struct Triple {
    Architecture architecture;
    System system;
    ObjectFormat object_format;
    bool is_thumb, is_thumb_1;
    bool is_hard_float; /* on 32-bit ARM: floats are passed in the FPU's registers */
} Triple;

/* These take a normal triple: ARCHITECTURE-VENDOR-SYSTEM[-ENVIRONMENT]. */
Triple triple_read(const char *text);
/* LLVM takes the calling convention of 32-bit ARM from the environment. NULL if this one cannot
 * say that floats are hard. */
const char *triple_with_float_abi(Context *context, const char *text, bool is_hard);
/* Under "eabi" LLVM copies with __aeabi_memcpy, which libgcc lacks, and under "gnueabi" with
 * memcpy. The calling convention is the same. */
const char *triple_for_backend(Context *context, const char *text);

#endif
