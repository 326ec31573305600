/* A CPU as data: what LLVM needs to generate code for it, and what the schedule needs to tile.
 * A pass asks for the fact that it needs, and never infers it from another. */
#ifndef INGOT_TARGET_TARGET_H
#define INGOT_TARGET_TARGET_H

#include "ir/dtype.h"
#include "target/triple.h"

/* The instructions of vector code. x86 with AVX but not AVX2 gets SSE's. */
typedef enum { SIMD_NONE, SIMD_SSE, SIMD_AVX2, SIMD_AVX512, SIMD_NEON, SIMD_HELIUM } Simd;

/* How a dot product's instructions want the four weights of each lane to lie in a register. */
typedef enum {
    DOT_IN_ORDER,
    DOT_EVEN_FIRST, /* 0, 2, 1, 3, for sxtb16 */
    DOT_IN_HALVES,  /* 0, 1 of every lane and then 2, 3, for smull and smlal; none may be -128 */
} DotOrder;

/* The operands with which the loop IR's DOT is fastest. */
typedef struct {
    int group;  /* products added to each lane */
    DType x, y; /* activations and weights */
    DotOrder order;
    bool is_scalar;      /* it adds into an integer register, also on a core that has vectors */
    bool has_blocks;     /* BLOCK_DOT is one instruction */
    bool has_byte_pairs; /* u8 by i8 is faster, where pairs of products fit 16 bits */
} DotShape;

typedef struct Target {
    const char *name;
    const char *label;   /* for messages: the name, or what flags have made of it */
    const char *summary; /* one line for a list of targets */
    const char *triple, *cpu, *features;
    const char *float_abi; /* "soft", "softfp" or "hard" on 32-bit ARM, and NULL elsewhere */
    Architecture architecture;
    System system;
    ObjectFormat object_format;
    int pointer_bytes;
    bool is_pic;
    bool is_thumb_1;     /* it has only the 16-bit instructions, as a Cortex-M0 or M23 */
    bool marks_branches; /* its code suits CET, or BTI and PAC, and says so */

    bool has_threads;     /* so large kernels are cut into tasks */
    bool has_scarce_ram;  /* bytes count for more than cycles */
    bool has_slow_floats; /* they take several times the instructions of integers */
    bool is_single_issue; /* a load overlaps no arithmetic, so time is a count of instructions */

    Simd simd;
    int vector_bytes;     /* 0 without SIMD */
    int vector_registers; /* or scalar float registers without SIMD */
    bool has_fpu;
    bool has_f64_vectors;
    bool has_fma;
    bool has_half_arithmetic;   /* vectors of float16 multiply and add, twice as many at a time */
    bool has_masked_memory;     /* a masked load or store is one instruction */
    bool has_lane_multiply;     /* a multiply-add can take one lane of a register, as in NEON */
    bool has_broadcast_operand; /* or a scalar from memory, as in AVX-512 */
    bool has_fixed_point;       /* MUL_HIGH and SHL_ROUND of vectors are one instruction each */
    DotShape dot;
    int sum_unroll;    /* the steps of a long sum in one turn of its loop */
    int panel_columns; /* of all weights, so that other CPUs share them; 0 if a tile decides */
    int fma_units, fma_latency; /* full-width issues a cycle, and cycles */
    int load_units;
    int l1_bytes, l2_bytes; /* for one core; 0 if absent */

    /* How to run its code on another machine. Each is NULL if no way is known. */
    const char *emulator;     /* such as "qemu-aarch64" or "qemu-system-arm" */
    const char *emulator_cpu; /* for -cpu, on Linux */
    const char *board;        /* for -M, on bare metal */
    const char *board_flags;  /* QEMU's further options for it, separated by spaces */
    const char *link_flags;   /* for a program on it, naming files of targets/boards */
    const char *c_compiler;   /* such as "aarch64-linux-gnu-gcc" */
    const char *c_flags;      /* separated by spaces, with the float ABI; may be empty */
} Target;

/* What the user's flags change. NULL keeps the target's own. A new triple of another architecture
 * drops the CPU, and a new CPU drops the features. `features` adds to the rest:
 * "+fma,-avx512f". */
typedef struct TargetOverrides {
    const char *triple, *cpu, *features;
    const char *float_abi;
    int panel_columns;
    enum { PIC_DEFAULT, PIC_ON, PIC_OFF } pic;
} TargetOverrides;

/* One of the named targets, or "native". Fails with the list of names. */
Target target_find(Context *context, const char *name);
/* Fails on a triple, CPU, feature or float ABI that does not exist or does not fit the rest. */
Target target_configure(Context *context, const char *name, TargetOverrides overrides);

/* What portable C for that target is scheduled for. */
Target target_without_simd(Target target);

/* The names in order, "native" first, and NULL past the last. */
const char *target_name(int index);

/* Whether `features` turns on this LLVM feature, such as "avx2". */
bool target_has(const Target *target, const char *feature);
/* Whether this process can execute the target's code. */
bool target_runs_on_host(Context *context, const Target *target);

#endif
