/* The state of one translation from loops to C. Lane k of instruction n is the variable vn_k, or vn
 * if it is a scalar. */
#ifndef INGOT_CODEGEN_C_PRINTER_H
#define INGOT_CODEGEN_C_PRINTER_H

#include "codegen/codegen.h"
#include "support/table.h"
#include "support/text.h"

typedef struct CPrinter {
    Context *context;
    const char *prefix;
    Text code;
    Text declarations; /* of outside symbols */
    Table *declared;
    bool uses_math, uses_fft, uses_fixed_fft, uses_sort, uses_factor, uses_runtime;

    /* The function in hand. */
    int depth;
    bool *is_read;  /* by instruction id */
    Table *symbols; /* to their names */
} CPrinter;

/* expression.c */
const char *c_type(LoopType type); /* of one lane */
const char *c_lane(CPrinter *p, const Instruction *x, int lane);
const char *c_constant(CPrinter *p, LoopType type, Scalar value);
const char *c_size(CPrinter *p, Size size);
/* Any operation but CAST and BITCAST. */
const char *c_element(CPrinter *p, ElementOp op, DType dtype, const char *const *operands);
const char *c_cast(CPrinter *p, DType to, DType from, const char *x);

/* statement.c */
const char *c_global_name(CPrinter *p, const char *name, bool is_exported);
void c_print_body(CPrinter *p, const LoopFunction *function);

#endif
