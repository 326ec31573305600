/* LLVM's view of a target. */
#ifndef INGOT_CODEGEN_MACHINE_H
#define INGOT_CODEGEN_MACHINE_H

#include "targets/target.h"

#include <llvm-c/TargetMachine.h>

/* The context owns the result. */
LLVMTargetMachineRef machine_new(Context *context, const Target *target);

/* Copies a string from LLVM into the context, and frees it. */
const char *take_message(Context *context, char *message);

#endif
