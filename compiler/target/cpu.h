/* What the files that make a Target share. */
#ifndef INGOT_TARGET_CPU_H
#define INGOT_TARGET_CPU_H

#include "target/target.h"
#include "targets/cpus.h"

/* This machine. Its name is LLVM's for the CPU. */
Cpu cpu_of_host(Context *context);

/* The features that matter to us among those that LLVM gives this CPU. */
const char *cpu_features(Context *context, const char *triple, const char *cpu);

/* Fills in what follows from the triple, the features, the float ABI and the core. */
void target_derive(Context *context, Target *target, const Cpu *cpu);

#endif
