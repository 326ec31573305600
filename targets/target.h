/* A CPU as data: what LLVM needs to generate code for it, and what the schedule needs to tile. */
#ifndef INGOT_TARGETS_TARGET_H
#define INGOT_TARGETS_TARGET_H

#include "support/context.h"

typedef enum { ARCH_X86_64, ARCH_AARCH64, ARCH_ARM, ARCH_OTHER } Architecture;

typedef struct Target {
    const char *name;
    const char *triple, *cpu, *features;
    Architecture architecture;
    int pointer_bytes;
    bool is_bare_metal;

    int vector_bytes;     /* 0 without SIMD */
    int vector_registers; /* or scalar float registers without SIMD */
    bool has_fpu;
    bool has_f64_vectors;
    bool has_fma;
    bool has_masked_memory;     /* a masked load or store is one instruction */
    bool has_lane_multiply;     /* a multiply-add can take one lane of a register, as in NEON */
    bool has_broadcast_operand; /* or a scalar from memory, as in AVX-512 */
    int fma_units, fma_latency; /* full-width issues a cycle, and cycles */
    int load_units;
    int l1_bytes, l2_bytes; /* for one core; 0 if absent */
} Target;

/* One of the named targets, or "native". Fails with the list of names. */
Target target_find(Context *context, const char *name);

#endif
