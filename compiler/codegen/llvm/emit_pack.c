/* Narrows several registers of i32 to bytes, on x86 before AVX-512. LLVM would put the lanes in
 * order after each step, and cannot know that the steps' saturation may stand in for a clamp. */
#include "codegen/llvm/emitter.h"

#include <math.h>

enum { PARTS = 4, MOST_BYTES = 32 };

/* The operands are PARTS registers. `low` is taken from them between the two steps. */
static LLVMValueRef pack(Emitter *e, const LLVMValueRef *x, int64_t low)
{
    int lanes = lanes_of(x[0]), picks[MOST_BYTES];
    bool is_wide = lanes == 8;
    LLVMValueRef halves[2];
    for (ptrdiff_t i = 0; i < 2; i++) {
        LLVMValueRef half =
            build_intrinsic(e, is_wide ? "llvm.x86.avx2.packssdw" : "llvm.x86.sse2.packssdw.128",
                            NULL, 2, x + 2 * i);
        halves[i] = build_simple_intrinsic(e, "llvm.ssub.sat", 2,
                                           (LLVMValueRef[]){half, integer_like(half, low)});
    }
    LLVMValueRef bytes = build_intrinsic(
        e, is_wide ? "llvm.x86.avx2.packuswb" : "llvm.x86.sse2.packuswb.128", NULL, 2, halves);
    for (int i = 0; i < PARTS * lanes; i++) /* each half of a wide register was packed apart */
        picks[i] = i % lanes / 4 * 16 + i / lanes * 4 + i % 4;
    return build_shuffle(e, bytes, bytes, PARTS * lanes, picks);
}

/* For `x op number` of floats: x. Else NULL. */
static const Instruction *split_number(const Instruction *x, ElementOp op, double *number)
{
    if (!x || x->op != LOOP_ELEMENT || x->element != op || x->type.dtype != DTYPE_F32)
        return NULL;
    const Instruction *y = x->operands[1];
    y = y->op == LOOP_SPLAT ? y->operands[0] : y;
    *number = y->scalar.real;
    return y->op == LOOP_CONSTANT ? x->operands[0] : NULL;
}

/* The bits of clamp(x, low, high) + bias, whose last place is 1, as the quantizer rounds. */
typedef struct {
    const Instruction *x;
    double low, high, bias;
} Rounded;

/* A conversion breaks ties alike only if the bias is even. It turns NaN into `low`. */
static bool match_rounded(const Instruction *bits, Rounded *r)
{
    if (bits->op != LOOP_ELEMENT || bits->element != ELEMENT_BITCAST)
        return false;
    const Instruction *clamped = split_number(bits->operands[0], ELEMENT_ADD, &r->bias);
    r->x = split_number(split_number(clamped, ELEMENT_MIN, &r->high), ELEMENT_MAX, &r->low);
    return r->x && fabs(r->bias - 0x1.8p23) <= UINT8_MAX && fmod(r->bias, 2) == 0 &&
           fabs(r->low) <= UINT8_MAX && r->low == rint(r->low) && r->low <= r->high &&
           r->high <= r->low + UINT8_MAX;
}

LLVMValueRef emit_packed_bytes(Emitter *e, const Instruction *source)
{
    int lanes = source->type.lanes, piece = register_lanes(e, lanes);
    if (e->target->architecture != ARCH_X86_64 || e->target->vector_bytes > MOST_BYTES ||
        source->type.dtype != DTYPE_I32 || lanes < piece)
        return NULL;
    Rounded r = {0};
    bool is_rounded = match_rounded(source, &r);
    if (!is_rounded && lanes == piece)
        return NULL;
    LLVMValueRef x = e->values[(is_rounded ? r.x : source)->id];
    x = is_rounded
            ? emit_element(e, ELEMENT_MIN, DTYPE_F32, (LLVMValueRef[]){x, real_like(x, r.high)})
            : LLVMBuildAnd(e->builder, x, integer_like(x, UINT8_MAX), "");
    LLVMValueRef all = LLVMConstNull(number_type(e, DTYPE_I8, lanes));
    for (int first = 0; first < lanes; first += PARTS * piece) {
        LLVMValueRef parts[PARTS];
        for (int i = 0; i < PARTS; i++) {
            parts[i] = build_slice(e, x, (first + i * piece) % lanes, 1, piece);
            parts[i] = is_rounded ? convert_x86(e, parts + i, &is_rounded) : parts[i];
        }
        LLVMValueRef bytes = pack(e, parts, is_rounded ? (int64_t)r.low : 0);
        all = build_overlay(e, all, first,
                            build_slice(e, bytes, 0, 1, (int)min_int(lanes, lanes_of(bytes))));
    }
    int64_t lowest = is_rounded ? (int64_t)(r.low + r.bias) : 0;
    return LLVMBuildAdd(e->builder, all, integer_like(all, (int8_t)lowest), "");
}
