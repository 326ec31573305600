/* MUL_HIGH and SHL_ROUND. Each is one instruction in NEON and Helium, which LLVM does not find. */
#include "codegen/llvm/emitter.h"

static bool has_instruction(const Emitter *e, LLVMValueRef x)
{
    return lanes_of(x) > 1 && (e->target->simd == SIMD_NEON || e->target->simd == SIMD_HELIUM);
}

static LLVMValueRef multiply_high_arm(Emitter *e, const LLVMValueRef *x, const void *unused)
{
    (void)unused;
    const char *name = e->target->simd == SIMD_HELIUM        ? "llvm.arm.mve.vqrdmulh"
                       : e->target->architecture == ARCH_ARM ? "llvm.arm.neon.vqrdmulh"
                                                             : "llvm.aarch64.neon.sqrdmulh";
    return build_simple_intrinsic(e, name, 2, x);
}

/* The low bits of x * y + 2^30, shifted so that the result is in the upper or the lower half. */
static LLVMValueRef wide_product(Emitter *e, LLVMValueRef x, LLVMValueRef y, bool in_upper_half)
{
    LLVMBuilderRef b = e->builder;
    LLVMValueRef sum = LLVMBuildAdd(b, LLVMBuildMul(b, x, y, ""), integer_like(x, 1 << 30), "");
    return in_upper_half ? LLVMBuildAdd(b, sum, sum, "")
                         : LLVMBuildLShr(b, sum, integer_like(x, 31), "");
}

/* x86 multiplies the even lanes where they are, so the odd ones move down and back up. */
static LLVMValueRef multiply_high_in_pairs(Emitter *e, const LLVMValueRef *x)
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
        halves[odd] =
            LLVMBuildBitCast(b, wide_product(e, wide[0], wide[1], odd), LLVMTypeOf(x[0]), "");
    }
    for (int lane = 0; lane < lanes; lane++)
        picks[lane] = lane + lane % 2 * lanes;
    return build_shuffle(e, halves[0], halves[1], lanes, picks);
}

LLVMValueRef emit_multiply_high(Emitter *e, const LLVMValueRef *operands)
{
    LLVMBuilderRef b = e->builder;
    LLVMValueRef x = operands[0], y = operands[1], high;
    if (has_instruction(e, x))
        return build_in_pieces(e, 4, 2, operands, multiply_high_arm, NULL);
    if (lanes_of(x) % 4 == 0) {
        high = multiply_high_in_pairs(e, operands);
    } else {
        LLVMTypeRef wide = number_type(e, DTYPE_I64, lanes_of(x));
        high = wide_product(e, LLVMBuildSExt(b, x, wide, ""), LLVMBuildSExt(b, y, wide, ""), false);
        high = LLVMBuildTrunc(b, high, LLVMTypeOf(x), "");
    }
    /* Only the one product that overflows comes to the lowest integer. */
    LLVMValueRef wrapped = LLVMBuildICmp(b, LLVMIntEQ, high, integer_like(x, INT32_MIN), "");
    return LLVMBuildAdd(b, high, LLVMBuildSExt(b, wrapped, LLVMTypeOf(x), ""), "");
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
