/* The table of named targets. What follows from a triple and features is left to
 * compiler/target/derive.c. */
#ifndef INGOT_TARGETS_CPUS_H
#define INGOT_TARGETS_CPUS_H

/* Each becomes the fact of that name in compiler/target/target.h. */
enum {
    SCARCE_RAM = 1 << 0,
    SLOW_FLOATS = 1 << 1,
    SINGLE_ISSUE = 1 << 2,
    MARKS_BRANCHES = 1 << 3, /* which x86-64 and AArch64 always do */
    MICROCONTROLLER = SCARCE_RAM | SLOW_FLOATS | SINGLE_ISSUE,
};

typedef struct Core {
    int fma_units, fma_latency, load_units;
    int l1_kilobytes, l2_kilobytes; /* of data, for one core; 0 if absent */
    int traits;
} Core;

typedef struct Cpu {
    const char *name; /* also LLVM's name for it, unless `llvm_name` is given */
    const char *summary;
    const char *triple, *features;
    Core core;
    const char *emulated_as; /* QEMU's CPU, or its board for bare metal; NULL if it has none */
    const char *fpu;         /* GCC's -mfpu */
    const char *board_flags; /* QEMU's further options for the board, or NULL */
    const char *llvm_name;
    const char *gcc_name; /* a CPU whose code it runs, if Debian's GCC does not know its own name */
} Cpu;

/* Ends with a row that has no name. */
extern const Cpu cpus[];

/* What a CPU outside the table is taken for. */
extern const Core unlisted_core, unlisted_microcontroller;

#endif
