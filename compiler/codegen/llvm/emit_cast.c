/* Conversions between element types.
 *
 * A float becomes an integer by saturating to 64 bits and then wrapping, which no vector unit does.
 * Where a clamp shows that it is small, as in quantization, one instruction converts it and
 * rounds it too. Otherwise a rarely taken branch first wraps what does not fit. */
#include "codegen/llvm/emitter.h"

#include <math.h>

static bool has_half_conversions(const Target *target)
{
    return target->architecture == ARCH_AARCH64 || target->has_half_arithmetic ||
           target_has(target, "f16c");
}

static LLVMValueRef widen_half(Emitter *e, LLVMValueRef x, DType from)
{
    LLVMBuilderRef b = e->builder;
    LLVMTypeRef single = number_type(e, DTYPE_F32, lanes_of(x));
    if (from == DTYPE_F16 && has_half_conversions(e->target)) {
        LLVMTypeRef half = vector_type(LLVMHalfTypeInContext(e->llvm), lanes_of(x));
        return LLVMBuildFPExt(b, LLVMBuildBitCast(b, x, half, ""), single, "");
    }
    x = LLVMBuildZExt(b, x, number_type(e, DTYPE_U32, lanes_of(x)), "");
    if (from == DTYPE_F16)
        return emit_math(e, "from", from, &x);
    return LLVMBuildBitCast(b, LLVMBuildShl(b, x, integer_like(x, 16), ""), single, "");
}

static LLVMValueRef narrow_to_half(Emitter *e, LLVMValueRef x, DType to)
{
    LLVMBuilderRef b = e->builder;
    LLVMTypeRef bits = number_type(e, to, lanes_of(x));
    if (to != DTYPE_F16 || !has_half_conversions(e->target))
        return LLVMBuildTrunc(b, emit_math(e, "to", to, &x), bits, "");
    /* The fence keeps LLVM from merging this with a conversion from f64 into a library call. */
    if (LLVMIsAFPTruncInst(x) || LLVMIsASIToFPInst(x) || LLVMIsAUIToFPInst(x))
        x = build_simple_intrinsic(e, "llvm.arithmetic.fence", 1, &x);
    LLVMTypeRef half = vector_type(LLVMHalfTypeInContext(e->llvm), lanes_of(x));
    return LLVMBuildBitCast(b, LLVMBuildFPTrunc(b, x, half, ""), bits, "");
}

typedef struct {
    double low, high;
} Interval;

/* Loosely, where the values of a float lie that are not NaN. */
static Interval interval_of(const Instruction *x, int depth)
{
    enum { DEEPEST = 6 };
    Interval any = {-INFINITY, INFINITY};
    if (x->op == LOOP_CONSTANT && !isnan(x->scalar.real))
        return (Interval){x->scalar.real, x->scalar.real};
    if (x->op == LOOP_SPLAT)
        return interval_of(x->operands[0], depth);
    if (x->op != LOOP_ELEMENT || depth == DEEPEST || x->element == ELEMENT_SELECT ||
        !dtype_is_float(x->operands[0]->type.dtype))
        return any;
    Interval a = interval_of(x->operands[0], depth + 1);
    Interval b = x->operand_count == 2 ? interval_of(x->operands[1], depth + 1) : any;
    switch (x->element) {
    case ELEMENT_FLOOR:
    case ELEMENT_CEIL:
    case ELEMENT_ROUND:
    case ELEMENT_TRUNC:
        return (Interval){a.low - 1, a.high + 1};
    case ELEMENT_MIN:
        return (Interval){fmin(a.low, b.low), fmin(a.high, b.high)};
    case ELEMENT_MAX:
        return (Interval){fmax(a.low, b.low), fmax(a.high, b.high)};
    case ELEMENT_ADD:
        return (Interval){a.low + b.low, a.high + b.high};
    default:
        return any;
    }
}

LLVMValueRef convert_x86(Emitter *e, const LLVMValueRef *x, const void *rounds)
{
    const char *extra = *(const bool *)rounds ? "" : "t";
    int lanes = lanes_of(x[0]);
    if (lanes < 16) {
        const char *name = lanes == 4
                               ? format_string(e->context, "llvm.x86.sse2.cvt%sps2dq", extra)
                               : format_string(e->context, "llvm.x86.avx.cvt%s.ps2dq.256", extra);
        return build_intrinsic(e, name, NULL, 1, x);
    }
    enum { CURRENT_ROUNDING = 4 };
    LLVMValueRef arguments[] = {x[0], LLVMConstNull(number_type(e, DTYPE_I32, 16)),
                                LLVMConstAllOnes(integer_type(e, 16)),
                                lane_number(e, CURRENT_ROUNDING)};
    return build_intrinsic(e,
                           format_string(e->context, "llvm.x86.avx512.mask.cvt%sps2dq.512", extra),
                           NULL, 4, arguments);
}

static LLVMValueRef round_neon(Emitter *e, const LLVMValueRef *x, const void *unused)
{
    (void)unused;
    LLVMTypeRef overloads[] = {number_type(e, DTYPE_I32, 4), LLVMTypeOf(x[0]), NULL};
    return build_intrinsic(e, "llvm.aarch64.neon.fcvtns", overloads, 1, x);
}

static LLVMValueRef saturate(Emitter *e, LLVMValueRef x, DType to)
{
    LLVMTypeRef overloads[] = {number_type(e, to, lanes_of(x)), LLVMTypeOf(x), NULL};
    const char *name = dtype_kind(to) == KIND_SIGNED ? "llvm.fptosi.sat" : "llvm.fptoui.sat";
    return build_intrinsic(e, name, overloads, 1, &x);
}

/* `source` is below 2^22 or is NaN. The result is right in as many low bytes as `to` has. */
static LLVMValueRef convert_clamped(Emitter *e, const Instruction *source, DType to)
{
    LLVMValueRef x = e->values[source->id];
    bool is_vector = source->type.dtype == DTYPE_F32 && source->type.lanes > 1;
    bool rounds = source->op == LOOP_ELEMENT && source->element == ELEMENT_ROUND;
    LLVMValueRef exact = rounds ? e->values[source->operands[0]->id] : x;
    if (is_vector && rounds && e->target->architecture == ARCH_AARCH64)
        return build_in_pieces(e, 4, 1, &exact, round_neon, NULL);
    if (rounds && e->target->architecture == ARCH_ARM && source->type.dtype == DTYPE_F32) {
        LLVMValueRef rounder = real_like(x, 0x1.8p23);
        x = LLVMBuildFSub(e->builder, LLVMBuildFAdd(e->builder, exact, rounder, ""), rounder, "");
    }
    if (!is_vector || e->target->architecture != ARCH_X86_64)
        return saturate(e, x, DTYPE_I32);

    LLVMValueRef result =
        build_in_pieces(e, register_lanes(e, lanes_of(x)), 1, &exact, convert_x86, &rounds);
    if (dtype_bytes(to) < 4)
        return result;
    LLVMValueRef is_nan = build_compare(e, LLVMRealUNO, exact, exact);
    return LLVMBuildSelect(e->builder, is_nan, integer_like(result, 0), result, "");
}

/* `x` is `source` as an f32 or an f64. */
static LLVMValueRef float_to_integer(Emitter *e, const Instruction *source, LLVMValueRef x,
                                     DType to)
{
    LLVMBuilderRef b = e->builder;
    LLVMTypeRef type = number_type(e, to, lanes_of(x));
    Interval interval = interval_of(source, 0);
    if (dtype_bytes(source->type.dtype) > 2 && interval.low > -0x1p22 && interval.high < 0x1p22)
        return LLVMBuildIntCast2(b, convert_clamped(e, source, to), type, true, "");
    if (to == DTYPE_U64)
        return LLVMBuildSelect(b, build_compare(e, LLVMRealOLT, x, real_like(x, 0)),
                               saturate(e, x, DTYPE_I64), saturate(e, x, DTYPE_U64), "");
    if (to == DTYPE_I64)
        return saturate(e, x, to);
    x = emit_math(e, "wrap", element_bits_of(x) == 32 ? DTYPE_F32 : DTYPE_F64, &x);
    x = LLVMBuildFPToSI(b, x, number_type(e, DTYPE_I32, lanes_of(x)), "");
    return LLVMBuildIntCast2(b, x, type, true, "");
}

static bool is_half(DType dtype)
{
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}

static bool is_element(const Instruction *x, ElementOp op)
{
    return x->op == LOOP_ELEMENT && x->element == op;
}

static const Instruction *without_splat(const Instruction *x)
{
    return x->op == LOOP_SPLAT ? x->operands[0] : x;
}

static const Instruction *left_of(const Instruction *x, ElementOp op, int64_t right)
{
    const Instruction *number = x && is_element(x, op) ? without_splat(x->operands[1]) : NULL;
    return number && number->op == LOOP_CONSTANT && number->scalar.integer == right ? x->operands[0]
                                                                                    : NULL;
}

/* A clamp to all of a byte is two narrowing moves on Helium, which take no registers for their
 * limits. NULL for anything else. */
static LLVMValueRef saturate_to_byte(Emitter *e, const Instruction *wide)
{
    const Instruction *x = left_of(left_of(wide, ELEMENT_MIN, INT8_MAX), ELEMENT_MAX, INT8_MIN);
    bool is_unsigned = !x;
    x = x ? x : left_of(left_of(wide, ELEMENT_MIN, UINT8_MAX), ELEMENT_MAX, 0);
    if (!x)
        return NULL;
    LLVMValueRef value = e->values[x->id];
    for (int step = 0; step < 2; step++) {
        LLVMTypeRef types[] = {number_type(e, step ? DTYPE_I8 : DTYPE_I16, 8 << step),
                               LLVMTypeOf(value), NULL};
        LLVMValueRef bottom = lane_number(e, 0);
        LLVMValueRef arguments[] = {value, value, lane_number(e, is_unsigned),
                                    lane_number(e, is_unsigned && step), bottom};
        value = build_intrinsic(e, "llvm.arm.mve.vqmovn", types, 5, arguments);
    }
    value = LLVMBuildBitCast(e->builder, value, number_type(e, DTYPE_I32, 4), "");
    return LLVMBuildTrunc(e->builder, value, number_type(e, DTYPE_I8, 4), "");
}

LLVMValueRef emit_cast(Emitter *e, const Instruction *cast)
{
    LLVMBuilderRef b = e->builder;
    const Instruction *source = cast->operands[0];
    DType from = source->type.dtype;
    DType to = cast->type.dtype;
    LLVMValueRef x = e->values[source->id];
    if (from == to)
        return x;
    bool is_helium = e->target->simd == SIMD_HELIUM;
    bool makes_bytes =
        from == DTYPE_I32 && (to == DTYPE_I8 || to == DTYPE_U8) && cast->type.lanes == 4;
    LLVMValueRef bytes = is_helium && makes_bytes ? saturate_to_byte(e, source) : NULL;
    if (!is_helium && (to == DTYPE_I8 || to == DTYPE_U8))
        bytes = emit_packed_bytes(e, source);
    if (bytes)
        return bytes;
    if (is_half(from))
        x = widen_half(e, x, from);

    bool is_signed = dtype_kind(from) == KIND_SIGNED;
    LLVMTypeRef type = number_type(e, is_half(to) ? DTYPE_F32 : to, cast->type.lanes);
    if (to == DTYPE_BOOL && dtype_is_float(from))
        return build_compare(e, LLVMRealUNE, x, real_like(x, 0));
    if (to == DTYPE_BOOL)
        return LLVMBuildIsNotNull(b, x, "");
    if (!dtype_is_float(to))
        return dtype_is_float(from) ? float_to_integer(e, source, x, to)
                                    : LLVMBuildIntCast2(b, x, type, is_signed, "");
    if (dtype_is_float(from))
        x = LLVMBuildFPCast(b, x, type, "");
    else
        x = LLVMBuildCast(b, is_signed ? LLVMSIToFP : LLVMUIToFP, x, type, "");
    return is_half(to) ? narrow_to_half(e, x, to) : x;
}
