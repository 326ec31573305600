/* The table of named targets. What follows from a triple and features is left to compiler/target/derive.c. */
#ifndef INGOT_TARGETS_CPUS_H
#define INGOT_TARGETS_CPUS_H

#include "target/target.h"

typedef struct Cpu {
    const char *name; /* also LLVM's name for it */
    const char *summary;
    const char *triple, *features;
    struct {
        int fma_units, fma_latency, load_units;
        int l1_kilobytes, l2_kilobytes;
    } core;
    const char *emulated_as; /* QEMU's CPU, or its board for bare metal; NULL if it has none */
    const char *fpu;         /* GCC's -mfpu */
} Cpu;

/* Ends with a row that has no name. */
extern const Cpu cpus[];

/* This machine. Its name is LLVM's for the CPU. */
Cpu cpu_of_host(Context *context);

/* Fills in what follows from the triple, the features and the float ABI. */
void target_derive(Context *context, Target *target, const Cpu *cpu);

#endif
