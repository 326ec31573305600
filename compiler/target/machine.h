/* LLVM's view of a target. */
#ifndef INGOT_TARGET_MACHINE_H
#define INGOT_TARGET_MACHINE_H

#include "target/target.h"

#include <llvm-c/TargetMachine.h>

/* The context owns the result. */
LLVMTargetMachineRef machine_new(Context *context, const Target *target);

/* Fails unless LLVM can generate code for the triple, CPU and features. Returns the bytes in a
 * pointer. */
int machine_check(Context *context, const Target *target);

void machine_describe_host(Context *context, const char **triple, const char **cpu,
                           const char **features);
const char *machine_normal_triple(Context *context, const char *triple);

/* Runs `body`, which calls LLVM. LLVM cannot be unwound, so if it gives up or crashes there, the
 * process ends with a message and status 1. Calls may nest. */
void machine_guard(Context *context, const char *triple, void (*body)(void *), void *argument);

/* Copies a string from LLVM into the context, and frees it. */
const char *take_message(Context *context, char *message);

#endif
