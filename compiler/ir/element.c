/* The meaning of each elementwise operation, on one element. */
#include "ir/element.h"

#include <math.h>

const ElementInfo *element_info(ElementOp op)
{
    static const ElementInfo table[] = {
#define X(id, ...) {__VA_ARGS__},
        ELEMENT_OPS(X)
#undef X
    };
    return &table[op];
}

bool element_accepts(ElementOp op, DType dtype)
{
    if (dtype == DTYPE_F16 || dtype == DTYPE_BF16)
        return op == ELEMENT_CAST || op == ELEMENT_BITCAST || op == ELEMENT_SELECT;
    int class = dtype_is_float(dtype) ? ON_FLOAT : ON_INTEGER;
    class |= dtype == DTYPE_I32 ? ON_I32 : 0;
    return element_info(op)->types & (dtype == DTYPE_BOOL ? ON_BOOL : class);
}

static double apply_to_reals(ElementOp op, const Scalar *x)
{
    static double (*const unary[ELEMENT_COUNT])(double) = {
        [ELEMENT_ABS] = fabs,        [ELEMENT_FLOOR] = floor, [ELEMENT_CEIL] = ceil,
        [ELEMENT_ROUND] = nearbyint, [ELEMENT_TRUNC] = trunc, [ELEMENT_SQRT] = sqrt,
        [ELEMENT_EXP] = exp,         [ELEMENT_EXPM1] = expm1, [ELEMENT_LOG] = log,
        [ELEMENT_LOG1P] = log1p,     [ELEMENT_TANH] = tanh,   [ELEMENT_ERF] = erf,
        [ELEMENT_SIN] = sin,         [ELEMENT_COS] = cos,     [ELEMENT_ATAN] = atan,
        [ELEMENT_QUICK_EXP] = exp};
    double a = x[0].real, b = element_info(op)->arity > 1 ? x[1].real : 0;
    switch (op) {
    case ELEMENT_NEG:
        return -a;
    case ELEMENT_ADD:
        return a + b;
    case ELEMENT_SUB:
        return a - b;
    case ELEMENT_MUL:
        return a * b;
    case ELEMENT_DIV:
        return a / b;
    case ELEMENT_REM:
        return fmod(a, b);
    case ELEMENT_POW:
        return pow(a, b);
    case ELEMENT_MIN:
        return a < b || isnan(a) ? a : b;
    case ELEMENT_MAX:
        return a > b || isnan(a) ? a : b;
    case ELEMENT_EQ:
        return a == b;
    case ELEMENT_NE:
        return a != b;
    case ELEMENT_LT:
        return a < b;
    case ELEMENT_LE:
        return a <= b;
    case ELEMENT_MULADD:
        return fma(a, b, x[2].real);
    default:
        return unary[op](a);
    }
}

static uint64_t divide_integers(ElementOp op, bool is_signed, uint64_t a, uint64_t b)
{
    if (b == 0)
        return 0;
    if (!is_signed)
        return op == ELEMENT_DIV ? a / b : a % b;
    if ((int64_t)b == -1)
        return op == ELEMENT_DIV ? -a : 0;
    return (uint64_t)(op == ELEMENT_DIV ? (int64_t)a / (int64_t)b : (int64_t)a % (int64_t)b);
}

static int64_t shift_rounding(int64_t x, int shift)
{
    if (shift <= -32 || shift >= 32)
        return 0;
    return shift >= 0 ? x * (INT64_C(1) << shift) : ((x >> (-shift - 1)) + 1) >> 1;
}

static uint64_t apply_to_integers(ElementOp op, DType dtype, const Scalar *x)
{
    uint64_t a = (uint64_t)x[0].integer;
    uint64_t b = element_info(op)->arity > 1 ? (uint64_t)x[1].integer : 0;
    bool is_signed = dtype_kind(dtype) == KIND_SIGNED;
    bool is_less = is_signed ? (int64_t)a < (int64_t)b : a < b;
    bool shifts_out = b >= 8 * (uint64_t)dtype_bytes(dtype);
    switch (op) {
    case ELEMENT_NEG:
        return -a;
    case ELEMENT_ABS:
        return is_less ? -a : a;
    case ELEMENT_NOT:
        return dtype == DTYPE_BOOL ? !a : ~a;
    case ELEMENT_ADD:
        return a + b;
    case ELEMENT_SUB:
        return a - b;
    case ELEMENT_MUL:
        return a * b;
    case ELEMENT_DIV:
    case ELEMENT_REM:
        return divide_integers(op, is_signed, a, b);
    case ELEMENT_MIN:
        return is_less ? a : b;
    case ELEMENT_MAX:
        return is_less ? b : a;
    case ELEMENT_AND:
        return a & b;
    case ELEMENT_OR:
        return a | b;
    case ELEMENT_XOR:
        return a ^ b;
    case ELEMENT_SHL:
        return shifts_out ? 0 : a << b;
    case ELEMENT_SHR:
        if (is_signed)
            return (uint64_t)((int64_t)a >> (shifts_out ? 63 : b));
        return shifts_out ? 0 : a >> b;
    case ELEMENT_CLZ:
        return a ? (uint64_t)__builtin_clz((uint32_t)a) : 32;
    case ELEMENT_MUL_HIGH:
        return (uint64_t)min_int(((int64_t)(a * b) + (1 << 30)) >> 31, INT32_MAX);
    case ELEMENT_MULADD_HIGH:
        return (uint64_t)((((int64_t)(a * b) + (INT64_C(1) << 31)) >> 32) + x[2].integer);
    case ELEMENT_SHL_ROUND:
        return (uint64_t)shift_rounding((int64_t)a, (int8_t)b);
    case ELEMENT_EQ:
        return a == b;
    case ELEMENT_NE:
        return a != b;
    case ELEMENT_LT:
        return is_less;
    case ELEMENT_LE:
        return is_less || a == b;
    case ELEMENT_MULADD:
        return a * b + (uint64_t)x[2].integer;
    default:
        UNREACHABLE();
    }
}

Scalar element_apply(ElementOp op, DType result, DType dtype, const Scalar *operands)
{
    if (op == ELEMENT_CAST)
        return scalar_cast(result, dtype, operands[0]);
    if (op == ELEMENT_SELECT)
        return operands[operands[0].integer ? 1 : 2];
    if (op == ELEMENT_BITCAST) {
        uint64_t bits = 0;
        scalar_store(dtype, &bits, 0, operands[0]);
        return scalar_load(result, &bits, 0);
    }
    result = element_info(op)->gives_bool ? DTYPE_BOOL : dtype;
    if (dtype_is_float(dtype))
        return scalar_from_double(result, apply_to_reals(op, operands));
    return scalar_from_int(result, (int64_t)apply_to_integers(op, dtype, operands));
}

Scalar element_identity(ElementOp op, DType dtype)
{
    if (op == ELEMENT_MIN || op == ELEMENT_MAX)
        return op == ELEMENT_MIN ? scalar_highest(dtype) : scalar_lowest(dtype);
    return scalar_from_int(dtype, op == ELEMENT_MUL);
}
