/* C expressions for constants, sizes and elementwise operations. Integers are computed unsigned, so
 * that they wrap. */
#include "codegen/c/printer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define FORMAT(...) format_string(p->context, __VA_ARGS__)

const char *c_type(LoopType type)
{
    static const char *const names[DTYPE_COUNT] = {
        [DTYPE_BOOL] = "bool",    [DTYPE_U8] = "uint8_t",    [DTYPE_U16] = "uint16_t",
        [DTYPE_U32] = "uint32_t", [DTYPE_U64] = "uint64_t",  [DTYPE_I8] = "int8_t",
        [DTYPE_I16] = "int16_t",  [DTYPE_I32] = "int32_t",   [DTYPE_I64] = "int64_t",
        [DTYPE_F16] = "uint16_t", [DTYPE_BF16] = "uint16_t", [DTYPE_F32] = "float",
        [DTYPE_F64] = "double",
    };
    if (type.kind == LOOP_NUMBER)
        return names[type.dtype];
    return type.kind == LOOP_POINTER ? "Pointer" : "void";
}

const char *c_lane(CPrinter *p, const Instruction *x, int lane)
{
    p->is_read[x->id] = true;
    return x->type.lanes == 1 ? FORMAT("v%d", x->id) : FORMAT("v%d_%d", x->id, lane);
}

static const char *integer_text(CPrinter *p, int64_t value)
{
    return value == INT64_MIN ? "INT64_MIN"
                              : FORMAT(value < 0 ? "(%" PRId64 ")" : "%" PRId64, value);
}

static bool is_half(DType dtype)
{
    return dtype_is_float(dtype) && dtype_bytes(dtype) == 2;
}

const char *c_constant(CPrinter *p, LoopType type, Scalar value)
{
    if (type.kind == LOOP_POINTER)
        return "NULL";
    if (dtype_kind(type.dtype) == KIND_SIGNED)
        return integer_text(p, value.integer);
    uint64_t bits = 0;
    scalar_store(type.dtype, &bits, 0, value);
    if (!dtype_is_float(type.dtype) || is_half(type.dtype))
        return FORMAT("%" PRIu64 "U", bits);
    if (isfinite(value.real))
        return FORMAT(type.dtype == DTYPE_F32 ? "%aF" : "%a", value.real);
    p->uses_math = true;
    return FORMAT("from_bits_%s(0x%" PRIx64 "U)", dtype_name(type.dtype), bits);
}

static const char *polynomial_text(CPrinter *p, Size size)
{
    Text text = text_new(p->context);
    const char *between = size->kind == SIZE_SUM ? " + " : " * ";
    for (int i = 0; i < size->count; i++) {
        text_print(&text, "%s%s", i ? between : "(", c_size(p, size->operands[i]));
        if (size->kind == SIZE_SUM && size->coefficients[i] != 1)
            text_print(&text, " * %s", integer_text(p, size->coefficients[i]));
    }
    if (size->kind == SIZE_SUM && size->value != 0)
        text_print(&text, " + %s", integer_text(p, size->value));
    text_print(&text, ")");
    return text.data;
}

const char *c_size(CPrinter *p, Size size)
{
    static const char *const helpers[] = {
        [SIZE_DIV] = "div", [SIZE_MOD] = "mod", [SIZE_MINIMUM] = "min", [SIZE_MAXIMUM] = "max"};
    if (size->kind == SIZE_CONSTANT)
        return integer_text(p, size->value);
    if (size->kind == SIZE_SYMBOL || size->kind == SIZE_INDEX) {
        const char *name = table_get_pointer(p->symbols, size);
        ASSERT(name);
        return name;
    }
    if (size->kind == SIZE_SUM || size->kind == SIZE_PRODUCT)
        return polynomial_text(p, size);

    const char *x = c_size(p, size->operands[0]);
    if (size->kind == SIZE_NONNEGATIVE)
        return FORMAT("(intptr_t)(%s >= 0)", x);
    const char *y = c_size(p, size->operands[1]);
    bool is_plain = size_range(size->operands[0]).low >= 0 && size_is_constant(size->operands[1]) &&
                    size->operands[1]->value > 0;
    if (is_plain && (size->kind == SIZE_DIV || size->kind == SIZE_MOD))
        return FORMAT("(%s %c %s)", x, size->kind == SIZE_DIV ? '/' : '%', y);
    return FORMAT("size_%s(%s, %s)", helpers[size->kind], x, y);
}

static const char *const symbols[ELEMENT_COUNT] = {
    [ELEMENT_ADD] = "+", [ELEMENT_SUB] = "-", [ELEMENT_MUL] = "*", [ELEMENT_DIV] = "/",
    [ELEMENT_AND] = "&", [ELEMENT_OR] = "|",  [ELEMENT_XOR] = "^", [ELEMENT_EQ] = "==",
    [ELEMENT_NE] = "!=", [ELEMENT_LT] = "<",  [ELEMENT_LE] = "<=", [ELEMENT_MIN] = "<",
    [ELEMENT_MAX] = ">",
};

static const char *float_text(CPrinter *p, ElementOp op, DType dtype, const char *const *x)
{
    if (op == ELEMENT_NEG)
        return FORMAT("-%s", x[0]);
    if (op == ELEMENT_MULADD)
        return FORMAT("%s * %s + %s", x[0], x[1], x[2]);
    if (symbols[op])
        return FORMAT("%s %s %s", x[0], symbols[op], x[1]);
    p->uses_math = true;
    if (op == ELEMENT_ABS)
        return FORMAT("magnitude_%s(%s)", dtype_name(dtype), x[0]);
    const char *arguments = element_info(op)->arity == 1 ? x[0] : FORMAT("%s, %s", x[0], x[1]);
    return FORMAT("ingot_%s_%s(%s)", element_info(op)->name, dtype_name(dtype), arguments);
}

static const char *integer_operation_text(CPrinter *p, ElementOp op, DType dtype,
                                          const char *const *x)
{
    const char *word = dtype_bytes(dtype) == 8 ? "(uint64_t)" : "(uint32_t)";
    bool is_signed = dtype_kind(dtype) == KIND_SIGNED;
    int bits = 8 * dtype_bytes(dtype);
    const char *traps = !x[1]       ? NULL
                        : is_signed ? FORMAT("%s == 0 || %s == -1", x[1], x[1])
                                    : FORMAT("%s == 0", x[1]);
    switch (op) {
    case ELEMENT_NEG:
        return FORMAT("0 - %s%s", word, x[0]);
    case ELEMENT_ABS:
        return is_signed ? FORMAT("%s < 0 ? 0 - %s%s : %s%s", x[0], word, x[0], word, x[0]) : x[0];
    case ELEMENT_NOT:
        return FORMAT("%c%s", dtype == DTYPE_BOOL ? '!' : '~', x[0]);
    case ELEMENT_DIV:
        return FORMAT("%s ? %s%s * %s%s : %s(%s / %s)", traps, word, x[0], word, x[1], word, x[0],
                      x[1]);
    case ELEMENT_REM:
        return FORMAT("%s ? 0 : %s %% %s", traps, x[0], x[1]);
    case ELEMENT_SHL:
        return FORMAT("%s%s < %d ? %s%s << %s : 0", word, x[1], bits, word, x[0], x[1]);
    case ELEMENT_SHR:
        return FORMAT("%s%s < %d ? %s >> %s : %s", word, x[1], bits, x[0], x[1],
                      is_signed ? FORMAT("%s >> %d", x[0], bits - 1) : "0");
    case ELEMENT_CLZ:
        return FORMAT("leading_zeros(%s%s)", word, x[0]);
    case ELEMENT_MUL_HIGH:
        return FORMAT("%s == INT32_MIN && %s == INT32_MIN ? INT32_MAX "
                      ": ((int64_t)%s * %s + 0x40000000) >> 31",
                      x[0], x[1], x[0], x[1]);
    case ELEMENT_MULADD_HIGH:
        return FORMAT("(uint32_t)(((int64_t)%s * %s + 0x80000000) >> 32) + (uint32_t)%s", x[0],
                      x[1], x[2]);
    case ELEMENT_SHL_ROUND: {
        const char *by = FORMAT("(int8_t)%s", x[1]);
        return FORMAT("%s < -31 || %s > 31 ? 0 : %s >= 0 ? (int64_t)((uint32_t)%s << %s) "
                      ": ((int64_t)(%s >> (-1 - %s)) + 1) >> 1",
                      by, by, by, x[0], by, x[0], by);
    }
    case ELEMENT_MULADD:
        return FORMAT("%s%s * %s%s + %s%s", word, x[0], word, x[1], word, x[2]);
    default:
        return FORMAT("%s%s %s %s%s", word, x[0], symbols[op], word, x[1]);
    }
}

const char *c_element(CPrinter *p, ElementOp op, DType dtype, const char *const *operands)
{
    const char *x[3] = {0};
    for (int i = 0; i < element_info(op)->arity; i++)
        x[i] = operands[i];
    if (op == ELEMENT_SELECT)
        return FORMAT("%s ? %s : %s", x[0], x[1], x[2]);
    if (is_half(dtype))
        fail(p->context, "the loops have half-precision arithmetic, which C99 lacks");
    if (op == ELEMENT_MIN || op == ELEMENT_MAX) {
        const char *or_nan = dtype_is_float(dtype) ? FORMAT(" || %s != %s", x[0], x[0]) : "";
        if (strcmp(operands[0], operands[1]) == 0)
            return x[0];
        return FORMAT("%s %s %s%s ? %s : %s", x[0], symbols[op], x[1], or_nan, x[0], x[1]);
    }
    /* Compilers warn of comparing a variable with itself. */
    if (element_info(op)->gives_bool && strcmp(operands[0], operands[1]) == 0) {
        bool holds = op == ELEMENT_EQ || op == ELEMENT_LE;
        if (!dtype_is_float(dtype) || op == ELEMENT_LT)
            return FORMAT("((void)%s, %d)", x[0], holds);
        op = holds ? ELEMENT_EQ : ELEMENT_NE;
    }
    if (element_info(op)->gives_bool)
        return FORMAT("%s %s %s", x[0], symbols[op], x[1]);
    if (dtype_is_float(dtype))
        return float_text(p, op, dtype, x);
    if (dtype == DTYPE_BOOL && (op == ELEMENT_ADD || op == ELEMENT_MUL))
        op = op == ELEMENT_ADD ? ELEMENT_OR : ELEMENT_AND;
    return FORMAT("(%s)(%s)", c_type(loop_type(dtype, 1)), integer_operation_text(p, op, dtype, x));
}

const char *c_cast(CPrinter *p, DType to, DType from, const char *x)
{
    if (to == from)
        return x;
    bool truncates = dtype_is_float(from) && dtype_is_integer(to);
    p->uses_math |= is_half(from) || is_half(to) || truncates;
    if (is_half(from)) {
        x = FORMAT(from == DTYPE_F16 ? "ingot_from_f16(%s)" : "from_bits_f32((uint32_t)%s << 16)",
                   x);
        from = DTYPE_F32;
    }
    const char *type = c_type(loop_type(to, 1));
    if (is_half(to))
        return FORMAT("(%s)ingot_to_%s((float)%s)", type, dtype_name(to), x);
    if (to == DTYPE_BOOL)
        return FORMAT("%s != 0", x);
    if (truncates && dtype_bytes(to) == 8)
        return FORMAT("saturate_%s(%s)", dtype_name(to), x);
    if (truncates)
        return FORMAT("(%s)(int32_t)ingot_wrap_%s(%s)", type, dtype_name(from), x);
    return FORMAT("(%s)%s", type, x);
}
