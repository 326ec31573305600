/* The fixed-point operations. On ARM each can be one instruction, which LLVM does not find. */
#include "codegen/llvm/emitter.h"

static bool has_instruction(const Emitter *e, LLVMValueRef x)
{
    return lanes_of(x) > 1 && e->target->has_fixed_point;
}

static LLVMValueRef multiply_high_arm(Emitter *e, const LLVMValueRef *x, const void *unused)
{
    (void)unused;
    const char *name = e->target->simd == SIMD_HELIUM        ? "llvm.arm.mve.vqrdmulh"
                       : e->target->architecture == ARCH_ARM ? "llvm.arm.neon.vqrdmulh"
                                                             : "llvm.aarch64.neon.sqrdmulh";
    return build_simple_intrinsic(e, name, 2, x);
}

/* x * y / 2^bits for i32s in 64 bits, rounded, in the upper or the lower half of the result. */
static LLVMValueRef wide_product(Emitter *e, const LLVMValueRef *x, int bits, bool in_upper_half)
{
    LLVMBuilderRef b = e->builder;
    LLVMValueRef sum = LLVMBuildAdd(b, LLVMBuildMul(b, x[0], x[1], ""),
                                    integer_like(x[0], INT64_C(1) << (bits - 1)), "");
    return in_upper_half ? LLVMBuildShl(b, sum, integer_like(sum, 32 - bits), "")
                         : LLVMBuildLShr(b, sum, integer_like(sum, bits), "");
}

/* x86 multiplies the even lanes where they are, so the odd ones move down and back up. */
static LLVMValueRef high_product_in_pairs(Emitter *e, const LLVMValueRef *x, int bits)
{
    LLVMBuilderRef b = e->builder;
    int lanes = lanes_of(x[0]);
    int *picks = NEW_ARRAY(e->context, int, lanes);
    LLVMValueRef halves[2];
    for (int odd = 0; odd < 2; odd++) {
        LLVMValueRef wide[2];
        for (int lane = 0; lane < lanes; lane++)
            picks[lane] = lane | odd;
        for (int i = 0; i < 2; i++) {
            LLVMValueRef moved = odd ? build_shuffle(e, x[i], x[i], lanes, picks) : x[i];
            moved = LLVMBuildBitCast(b, moved, number_type(e, DTYPE_I64, lanes / 2), "");
            LLVMValueRef half = integer_like(moved, 32);
            wide[i] = LLVMBuildAShr(b, LLVMBuildShl(b, moved, half, ""), half, "");
        }
        halves[odd] = LLVMBuildBitCast(b, wide_product(e, wide, bits, odd), LLVMTypeOf(x[0]), "");
    }
    for (int lane = 0; lane < lanes; lane++)
        picks[lane] = lane + lane % 2 * lanes;
    return build_shuffle(e, halves[0], halves[1], lanes, picks);
}

/* Thumb-1 has no long multiply, and libgcc's takes three times these four short ones. Each partial
 * sum just fits an i32. */
static LLVMValueRef high_product_in_halves(Emitter *e, const LLVMValueRef *x, int bits)
{
    LLVMBuilderRef b = e->builder;
    LLVMValueRef half = integer_like(x[0], 16), mask = integer_like(x[0], UINT16_MAX), low[2],
                 high[2];
    for (int i = 0; i < 2; i++) {
        low[i] = LLVMBuildAnd(b, x[i], mask, "");
        high[i] = LLVMBuildAShr(b, x[i], half, "");
    }
    LLVMValueRef first = LLVMBuildLShr(b, LLVMBuildMul(b, low[0], low[1], ""), half, "");
    first = LLVMBuildAdd(b, first, integer_like(first, 1 << (bits - 17)), "");
    first = LLVMBuildAdd(b, first, LLVMBuildMul(b, high[0], low[1], ""), "");
    LLVMValueRef second =
        LLVMBuildAdd(b, LLVMBuildAnd(b, first, mask, ""), LLVMBuildMul(b, low[0], high[1], ""), "");
    LLVMValueRef top = LLVMBuildAdd(b, LLVMBuildMul(b, high[0], high[1], ""),
                                    LLVMBuildAShr(b, first, half, ""), "");
    top = LLVMBuildShl(b, top, integer_like(top, 32 - bits), "");
    return LLVMBuildAdd(b, top, LLVMBuildAShr(b, second, integer_like(second, bits - 16), ""), "");
}

static LLVMValueRef high_product(Emitter *e, const LLVMValueRef *x, int bits)
{
    if (e->target->is_thumb_1)
        return high_product_in_halves(e, x, bits);
    if (lanes_of(x[0]) % 4 == 0 && e->target->architecture == ARCH_X86_64)
        return high_product_in_pairs(e, x, bits);
    LLVMTypeRef type = number_type(e, DTYPE_I64, lanes_of(x[0]));
    LLVMValueRef wide[] = {LLVMBuildSExt(e->builder, x[0], type, ""),
                           LLVMBuildSExt(e->builder, x[1], type, "")};
    return LLVMBuildTrunc(e->builder, wide_product(e, wide, bits, false), LLVMTypeOf(x[0]), "");
}

LLVMValueRef emit_multiply_high(Emitter *e, const LLVMValueRef *operands)
{
    LLVMBuilderRef b = e->builder;
    if (has_instruction(e, operands[0]))
        return build_in_pieces(e, 4, 2, operands, multiply_high_arm, NULL);
    /* Only the one product that overflows comes to the lowest integer. */
    LLVMValueRef high = high_product(e, operands, 31);
    LLVMValueRef wrapped = LLVMBuildICmp(b, LLVMIntEQ, high, integer_like(high, INT32_MIN), "");
    return LLVMBuildAdd(b, high, LLVMBuildSExt(b, wrapped, LLVMTypeOf(high), ""), "");
}

LLVMValueRef emit_multiply_add_high(Emitter *e, const LLVMValueRef *x)
{
    if (lanes_of(x[0]) == 1 && target_has(e->target, "dsp"))
        return build_assembly(e, LLVMTypeOf(x[0]), "smmlar $0, $1, $2, $3", "=r,r,r,r", 3, x);
    return LLVMBuildAdd(e->builder, high_product(e, x, 32), x[2], "");
}

static LLVMValueRef rounding_shift_arm(Emitter *e, const LLVMValueRef *x, const void *unused)
{
    (void)unused;
    if (e->target->simd == SIMD_NEON)
        return build_simple_intrinsic(e,
                                      e->target->architecture == ARCH_ARM
                                          ? "llvm.arm.neon.vrshifts"
                                          : "llvm.aarch64.neon.srshl",
                                      2, x);
    LLVMValueRef no = lane_number(e, 0), saturates = no, rounds = lane_number(e, 1),
                 is_unsigned = no;
    return build_intrinsic(e, "llvm.arm.mve.vshl.vector",
                           (LLVMTypeRef[]){LLVMTypeOf(x[0]), LLVMTypeOf(x[1]), NULL}, 5,
                           (LLVMValueRef[]){x[0], x[1], saturates, rounds, is_unsigned});
}

LLVMValueRef emit_rounding_shift(Emitter *e, const LLVMValueRef *operands)
{
    LLVMBuilderRef b = e->builder;
    LLVMValueRef x = operands[0], one = integer_like(x, 1);
    if (has_instruction(e, x))
        return build_in_pieces(e, 4, 2, operands, rounding_shift_arm, NULL);
    LLVMValueRef by = LLVMBuildTrunc(b, operands[1], number_type(e, DTYPE_I8, lanes_of(x)), "");
    by = LLVMBuildSExt(b, by, LLVMTypeOf(x), "");
    LLVMValueRef left = emit_element(e, ELEMENT_SHL, DTYPE_I32, (LLVMValueRef[3]){x, by});
    LLVMValueRef halves =
        emit_element(e, ELEMENT_SHR, DTYPE_I32, (LLVMValueRef[3]){x, LLVMBuildNot(b, by, "")});
    LLVMValueRef right = LLVMBuildSub(b, halves, LLVMBuildAShr(b, halves, one, ""), "");
    return LLVMBuildSelect(b, LLVMBuildICmp(b, LLVMIntSLT, by, integer_like(x, 0), ""), right, left,
                           "");
}
