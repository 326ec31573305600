/* The elementwise operations. What the target has no instruction for comes from kernels/math.c, and
 * never from an LLVM intrinsic that would turn into a call to libm. */
#include "codegen/llvm/emitter.h"

#include <llvm/Config/llvm-config.h>

static bool has_float_unit(const Target *target, DType dtype)
{
    if (target->architecture == ARCH_ARM)
        return target->has_fpu && (dtype != DTYPE_F64 || target_has(target, "fp64"));
    return target->architecture == ARCH_X86_64 || target->architecture == ARCH_AARCH64;
}

bool has_fused_multiply(const Target *target, DType dtype)
{
    return target->has_fma && has_float_unit(target, dtype);
}

static bool has_rounding(const Target *target, DType dtype)
{
    if (target->architecture == ARCH_X86_64)
        return target_has(target, "sse4.1");
    if (target->architecture == ARCH_ARM && !target_has(target, "fp-armv8d16sp"))
        return false;
    return has_float_unit(target, dtype);
}

static LLVMValueRef emit_rounding(Emitter *e, ElementOp op, DType dtype, const LLVMValueRef *x)
{
    if (!has_rounding(e->target, dtype))
        return emit_math(e, element_info(op)->name, dtype, x);
    /* LLVM selects no instruction for roundeven on 32-bit ARM. */
    const char *to_even = e->target->architecture == ARCH_ARM ? "rint" : "roundeven";
    const char *name = op == ELEMENT_ROUND ? to_even : element_info(op)->name;
    return build_simple_intrinsic(e, format_string(e->context, "llvm.%s", name), 1, x);
}

static bool is_never_nan(Emitter *e, LLVMValueRef x)
{
    return LLVMIsConstant(x) && LLVMIsNull(LLVMBuildFCmp(e->builder, LLVMRealUNO, x, x, ""));
}

/* Gives y if either is NaN, as x86's min and max do. LLVM 22 no longer finds those in a select that
 * has a zero in it. */
static LLVMValueRef select_extreme(Emitter *e, ElementOp op, LLVMValueRef x, LLVMValueRef y)
{
    int bytes = element_bits_of(x) == 32 ? 4 * lanes_of(x) : 0;
    if (e->target->architecture == ARCH_X86_64 && bytes <= e->target->vector_bytes &&
        (bytes == 16 || bytes == 32 || bytes == 64) && LLVM_VERSION_MAJOR >= 22) {
        const char *name = op == ELEMENT_MIN ? "min" : "max";
        const char *form = bytes == 16   ? "llvm.x86.sse.%s.ps"
                           : bytes == 32 ? "llvm.x86.avx.%s.ps.256"
                                         : "llvm.x86.avx512.%s.ps.512";
        LLVMValueRef arguments[] = {x, y, lane_number(e, 4)}; /* the current rounding */
        return build_intrinsic(e, format_string(e->context, form, name), NULL, bytes == 64 ? 3 : 2,
                               arguments);
    }
    LLVMValueRef wins = build_compare(e, op == ELEMENT_MIN ? LLVMRealOLT : LLVMRealOGT, x, y);
    return LLVMBuildSelect(e->builder, wins, x, y, "");
}

static LLVMValueRef emit_float_extreme(Emitter *e, ElementOp op, LLVMValueRef x, LLVMValueRef y)
{
    LLVMBuilderRef b = e->builder;
    const Target *target = e->target;
    bool is_neon = target->simd == SIMD_NEON && lanes_of(x) > 1 && element_bits_of(x) == 32;
    if (target->architecture == ARCH_AARCH64 || is_neon)
        return build_simple_intrinsic(e, op == ELEMENT_MIN ? "llvm.minimum" : "llvm.maximum", 2,
                                      (LLVMValueRef[]){x, y});
    if (is_never_nan(e, y) && !is_never_nan(e, x))
        return emit_float_extreme(e, op, y, x);
    LLVMValueRef extreme = select_extreme(e, op, x, y);
    if (is_never_nan(e, x))
        return extreme;
    /* On x86 a NaN with every bit set makes this select a plain "or" with the mask. */
    bool has_masks = target->architecture == ARCH_X86_64;
    LLVMValueRef nan = has_masks ? LLVMConstAllOnes(LLVMTypeOf(x)) : x;
    return LLVMBuildSelect(b, build_compare(e, LLVMRealUNO, x, x), nan, extreme, "");
}

static LLVMValueRef emit_float(Emitter *e, ElementOp op, DType dtype, const LLVMValueRef *x)
{
    static const LLVMOpcode opcodes[ELEMENT_COUNT] = {
        [ELEMENT_ADD] = LLVMFAdd,
        [ELEMENT_SUB] = LLVMFSub,
        [ELEMENT_MUL] = LLVMFMul,
        [ELEMENT_DIV] = LLVMFDiv,
    };
    static const LLVMRealPredicate predicates[ELEMENT_COUNT] = {
        [ELEMENT_EQ] = LLVMRealOEQ,
        [ELEMENT_NE] = LLVMRealUNE,
        [ELEMENT_LT] = LLVMRealOLT,
        [ELEMENT_LE] = LLVMRealOLE,
    };
    LLVMBuilderRef b = e->builder;
    if (dtype == DTYPE_F16 && !e->target->has_half_arithmetic)
        fail(e->context, "the loops have half-precision arithmetic, which %s lacks",
             e->target->label);
    if (opcodes[op])
        return LLVMBuildBinOp(b, opcodes[op], x[0], x[1], "");
    if (predicates[op])
        return build_compare(e, predicates[op], x[0], x[1]);
    switch (op) {
    case ELEMENT_NEG:
        return LLVMBuildFNeg(b, x[0], "");
    case ELEMENT_ABS:
        return build_simple_intrinsic(e, "llvm.fabs", 1, x);
    case ELEMENT_FLOOR:
    case ELEMENT_CEIL:
    case ELEMENT_ROUND:
    case ELEMENT_TRUNC:
        return emit_rounding(e, op, dtype, x);
    case ELEMENT_MIN:
    case ELEMENT_MAX:
        return emit_float_extreme(e, op, x[0], x[1]);
    case ELEMENT_MULADD:
        if (has_fused_multiply(e->target, dtype))
            return build_simple_intrinsic(e, "llvm.fma", 3, x);
        return LLVMBuildFAdd(b, LLVMBuildFMul(b, x[0], x[1], ""), x[2], "");
    default:
        if (op == ELEMENT_SQRT && has_float_unit(e->target, dtype))
            return build_simple_intrinsic(e, "llvm.sqrt", 1, x);
        return emit_math(e, element_info(op)->name, dtype, x);
    }
}

/* A divisor of 0, or of -1 under the lowest integer, would trap. Both divide by 1 instead. */
static LLVMValueRef emit_division(Emitter *e, ElementOp op, bool is_signed, LLVMValueRef x,
                                  LLVMValueRef y)
{
    LLVMBuilderRef b = e->builder;
    LLVMValueRef traps = LLVMBuildIsNull(b, y, "");
    if (is_signed)
        traps = LLVMBuildOr(b, traps, LLVMBuildICmp(b, LLVMIntEQ, y, integer_like(y, -1), ""), "");
    LLVMValueRef divisor = LLVMBuildSelect(b, traps, integer_like(y, 1), y, "");
    if (op == ELEMENT_REM)
        return LLVMBuildBinOp(b, is_signed ? LLVMSRem : LLVMURem, x, divisor, "");
    LLVMValueRef quotient = LLVMBuildBinOp(b, is_signed ? LLVMSDiv : LLVMUDiv, x, divisor, "");
    return LLVMBuildSelect(b, traps, LLVMBuildMul(b, x, y, ""), quotient, "");
}

static LLVMValueRef emit_shift(Emitter *e, ElementOp op, bool is_signed, LLVMValueRef x,
                               LLVMValueRef y)
{
    LLVMBuilderRef b = e->builder;
    LLVMValueRef widest = integer_like(y, element_bits_of(y) - 1);
    LLVMValueRef is_within = LLVMBuildICmp(b, LLVMIntULE, y, widest, "");
    if (op == ELEMENT_SHR && is_signed)
        return LLVMBuildAShr(b, x, LLVMBuildSelect(b, is_within, y, widest, ""), "");
    LLVMValueRef shifted = LLVMBuildBinOp(b, op == ELEMENT_SHL ? LLVMShl : LLVMLShr, x, y, "");
    return LLVMBuildSelect(b, is_within, shifted, integer_like(x, 0), "");
}

static LLVMValueRef emit_integer(Emitter *e, ElementOp op, DType dtype, const LLVMValueRef *x)
{
    static const LLVMOpcode opcodes[ELEMENT_COUNT] = {
        [ELEMENT_ADD] = LLVMAdd, [ELEMENT_SUB] = LLVMSub, [ELEMENT_MUL] = LLVMMul,
        [ELEMENT_AND] = LLVMAnd, [ELEMENT_OR] = LLVMOr,   [ELEMENT_XOR] = LLVMXor,
    };
    static const LLVMIntPredicate predicates[ELEMENT_COUNT][2] = {
        [ELEMENT_LT] = {LLVMIntULT, LLVMIntSLT},
        [ELEMENT_LE] = {LLVMIntULE, LLVMIntSLE},
        [ELEMENT_EQ] = {LLVMIntEQ, LLVMIntEQ},
        [ELEMENT_NE] = {LLVMIntNE, LLVMIntNE},
    };
    LLVMBuilderRef b = e->builder;
    bool is_signed = dtype_kind(dtype) == KIND_SIGNED;
    if (dtype == DTYPE_BOOL && (op == ELEMENT_ADD || op == ELEMENT_MAX))
        op = ELEMENT_OR;
    if (dtype == DTYPE_BOOL && (op == ELEMENT_MUL || op == ELEMENT_MIN))
        op = ELEMENT_AND;
    if (opcodes[op])
        return LLVMBuildBinOp(b, opcodes[op], x[0], x[1], "");
    if (predicates[op][0])
        return LLVMBuildICmp(b, predicates[op][is_signed], x[0], x[1], "");
    switch (op) {
    case ELEMENT_NEG:
        return LLVMBuildNeg(b, x[0], "");
    case ELEMENT_ABS: {
        LLVMValueRef arguments[] = {x[0], LLVMConstNull(integer_type(e, 1))};
        return is_signed ? build_simple_intrinsic(e, "llvm.abs", 2, arguments) : x[0];
    }
    case ELEMENT_NOT:
        return LLVMBuildNot(b, x[0], "");
    case ELEMENT_DIV:
    case ELEMENT_REM:
        return emit_division(e, op, is_signed, x[0], x[1]);
    case ELEMENT_MIN:
        return build_simple_intrinsic(e, is_signed ? "llvm.smin" : "llvm.umin", 2, x);
    case ELEMENT_MAX:
        return build_simple_intrinsic(e, is_signed ? "llvm.smax" : "llvm.umax", 2, x);
    case ELEMENT_SHL:
    case ELEMENT_SHR:
        return emit_shift(e, op, is_signed, x[0], x[1]);
    case ELEMENT_CLZ:
        return build_simple_intrinsic(e, "llvm.ctlz", 2,
                                      (LLVMValueRef[]){x[0], LLVMConstNull(integer_type(e, 1))});
    case ELEMENT_MUL_HIGH:
        return emit_multiply_high(e, x);
    case ELEMENT_MULADD_HIGH:
        return emit_multiply_add_high(e, x);
    case ELEMENT_SHL_ROUND:
        return emit_rounding_shift(e, x);
    case ELEMENT_MULADD:
        return LLVMBuildAdd(b, LLVMBuildMul(b, x[0], x[1], ""), x[2], "");
    default:
        UNREACHABLE();
    }
}

LLVMValueRef emit_element(Emitter *e, ElementOp op, DType dtype, const LLVMValueRef *operands)
{
    if (op == ELEMENT_SELECT)
        return LLVMBuildSelect(e->builder, operands[0], operands[1], operands[2], "");
    return (dtype_is_float(dtype) ? emit_float : emit_integer)(e, op, dtype, operands);
}

LLVMValueRef emit_reduce(Emitter *e, ElementOp op, DType dtype, LLVMValueRef x)
{
    int half = lanes_of(x) / 2;
    if (half == 0)
        return x;
    LLVMValueRef halves[3] = {build_slice(e, x, 0, 1, half), build_slice(e, x, half, 1, half)};
    LLVMValueRef total = emit_reduce(e, op, dtype, emit_element(e, op, dtype, halves));
    if (lanes_of(x) % 2 == 0)
        return total;
    return emit_element(e, op, dtype, (LLVMValueRef[3]){total, build_slice(e, x, 2 * half, 1, 1)});
}
