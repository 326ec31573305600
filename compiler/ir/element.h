/* The elementwise operations, shared by graphs and loops.
 *
 * Operands have one type, except for SELECT's first, which is bool. Floats follow IEEE, and MIN and
 * MAX propagate NaN. Integers wrap. Integer DIV and REM truncate, give 0 for a divisor of 0 and
 * never trap. Float REM is fmod. ROUND goes to even. A shift by a negative amount, or by the width
 * or more, shifts every bit out. On bool, ADD and MAX are "or", and MUL and MIN are "and".
 *
 * Three serve fixed point, and round ties up. MUL_HIGH is a * b / 2^31, saturated, MULADD_HIGH is
 * a * b / 2^32 + c, and SHL_ROUND is a * 2^b, where b is the low byte of its operand, with a sign.
 * CLZ counts leading zeros.
 *
 * QUICK_EXP is EXP for operands up to 89. It may give 0 in place of a denormal, and infinity in
 * place of a number in the highest octave. */
#ifndef INGOT_IR_ELEMENT_H
#define INGOT_IR_ELEMENT_H

#include "ir/dtype.h"

enum { ON_BOOL = 1, ON_INTEGER = 2, ON_FLOAT = 4, ON_NUMBER = 6, ON_BITS = 3, ON_ANY = 7 };
enum { ON_I32 = 8 };

/* id, name, operands, types, whether it gives bool, rough cost in vector instructions */
#define ELEMENT_OPS(X)                                 \
    X(CAST, "cast", 1, ON_ANY, false, 1)               \
    X(BITCAST, "bitcast", 1, ON_NUMBER, false, 0)      \
    X(NEG, "neg", 1, ON_NUMBER, false, 1)              \
    X(ABS, "abs", 1, ON_NUMBER, false, 1)              \
    X(NOT, "not", 1, ON_BITS, false, 1)                \
    X(CLZ, "clz", 1, ON_I32, false, 4)                 \
    X(FLOOR, "floor", 1, ON_FLOAT, false, 1)           \
    X(CEIL, "ceil", 1, ON_FLOAT, false, 1)             \
    X(ROUND, "round", 1, ON_FLOAT, false, 1)           \
    X(TRUNC, "trunc", 1, ON_FLOAT, false, 1)           \
    X(SQRT, "sqrt", 1, ON_FLOAT, false, 8)             \
    X(EXP, "exp", 1, ON_FLOAT, false, 12)              \
    X(QUICK_EXP, "quick_exp", 1, ON_FLOAT, false, 9)   \
    X(EXPM1, "expm1", 1, ON_FLOAT, false, 16)          \
    X(LOG, "log", 1, ON_FLOAT, false, 20)              \
    X(LOG1P, "log1p", 1, ON_FLOAT, false, 28)          \
    X(TANH, "tanh", 1, ON_FLOAT, false, 18)            \
    X(ERF, "erf", 1, ON_FLOAT, false, 18)              \
    X(SIN, "sin", 1, ON_FLOAT, false, 24)              \
    X(COS, "cos", 1, ON_FLOAT, false, 24)              \
    X(ATAN, "atan", 1, ON_FLOAT, false, 24)            \
    X(ADD, "add", 2, ON_ANY, false, 1)                 \
    X(SUB, "sub", 2, ON_NUMBER, false, 1)              \
    X(MUL, "mul", 2, ON_ANY, false, 1)                 \
    X(DIV, "div", 2, ON_NUMBER, false, 6)              \
    X(REM, "rem", 2, ON_NUMBER, false, 30)             \
    X(POW, "pow", 2, ON_FLOAT, false, 60)              \
    X(MIN, "min", 2, ON_ANY, false, 1)                 \
    X(MAX, "max", 2, ON_ANY, false, 1)                 \
    X(AND, "and", 2, ON_BITS, false, 1)                \
    X(OR, "or", 2, ON_BITS, false, 1)                  \
    X(XOR, "xor", 2, ON_BITS, false, 1)                \
    X(SHL, "shl", 2, ON_INTEGER, false, 1)             \
    X(SHR, "shr", 2, ON_INTEGER, false, 1)             \
    X(MUL_HIGH, "mul_high", 2, ON_I32, false, 2)       \
    X(MULADD_HIGH, "muladd_high", 3, ON_I32, false, 1) \
    X(SHL_ROUND, "shl_round", 2, ON_I32, false, 1)     \
    X(EQ, "eq", 2, ON_ANY, true, 1)                    \
    X(NE, "ne", 2, ON_ANY, true, 1)                    \
    X(LT, "lt", 2, ON_ANY, true, 1)                    \
    X(LE, "le", 2, ON_ANY, true, 1)                    \
    X(SELECT, "select", 3, ON_ANY, false, 1)           \
    X(MULADD, "muladd", 3, ON_NUMBER, false, 1) /* a * b + c, fused where that is faster */

typedef enum {
#define X(id, ...) ELEMENT_##id,
    ELEMENT_OPS(X)
#undef X
        ELEMENT_COUNT
} ElementOp;

typedef struct {
    const char *name;
    int arity;
    int types;
    bool gives_bool;
    int cost;
} ElementInfo;

const ElementInfo *element_info(ElementOp op);
bool element_accepts(ElementOp op, DType dtype);

/* `dtype` is that of the last operand. `result` matters only to CAST and BITCAST. */
Scalar element_apply(ElementOp op, DType result, DType dtype, const Scalar *operands);

/* The value that ADD, MUL, MIN or MAX leaves unchanged. */
Scalar element_identity(ElementOp op, DType dtype);

#endif
