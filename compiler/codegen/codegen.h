/* Turns a loop module into machine code. */
#ifndef INGOT_CODEGEN_CODEGEN_H
#define INGOT_CODEGEN_CODEGEN_H

#include "loops/loop.h"
#include "support/files.h"
#include "target/target.h"

typedef struct CodegenOptions {
    const char *prefix; /* for the names of functions and data that are not exported */
    bool optimize_size;
    bool wants_assembly; /* text instead of an object */
} CodegenOptions;

typedef struct Object {
    Bytes bytes;
    int64_t stack_bytes; /* the deepest chain of frames, apart from the user's hooks */
} Object;

/* One relocatable object. What the module calls in kernels/ and runtime/ is linked in, and is local
 * to it. */
Object codegen_object(const LoopModule *module, const Target *target, CodegenOptions options);

/* An object that any CPU of the target's architecture can run. It defines int32_t symbol(void),
 * which gives 0 if this CPU lacks a feature that the target's code may use, and else 1. */
Object codegen_cpu_check(Context *context, const Target *target, const char *symbol);

/* The module as one file of C99, with the source of what it calls in kernels/ and runtime/. It
 * needs pointers of the module's width. Vectors become scalars. */
const char *codegen_c(const LoopModule *module, const char *prefix);

#endif
