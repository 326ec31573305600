/* LLVM's view of a target. */
#ifndef INGOT_TARGET_MACHINE_H
#define INGOT_TARGET_MACHINE_H

#include "target/target.h"

#include <llvm-c/TargetMachine.h>

/* The context owns the result. */
LLVMTargetMachineRef machine_new(Context *context, const Target *target);

/* Copies a string from LLVM into the context, and frees it. */
const char *take_message(Context *context, char *message);

#endif
