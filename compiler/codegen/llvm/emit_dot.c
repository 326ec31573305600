/* Integer dot products: the target's instruction where the operands suit it, and else widening
 * multiplications. None of them saturates, given the DOT's promise. */
#include "codegen/llvm/emitter.h"

static LLVMValueRef extend(Emitter *e, const Instruction *x, DType to)
{
    return LLVMBuildIntCast2(e->builder, e->values[x->id], number_type(e, to, x->type.lanes),
                             dtype_kind(x->type.dtype) == KIND_SIGNED, "");
}

static LLVMValueRef dot_vnni(Emitter *e, const LLVMValueRef *x, const void *name)
{
    int bits = 32 * lanes_of(x[0]);
    return build_intrinsic(
        e, format_string(e->context, "llvm.x86.avx512.%s.%d", (const char *)name, bits), NULL, 3,
        x);
}

static LLVMValueRef dot_pairs_x86(Emitter *e, const LLVMValueRef *x, const void *unused)
{
    (void)unused;
    int lanes = lanes_of(x[0]);
    const char *name = lanes == 4   ? "llvm.x86.sse2.pmadd.wd"
                       : lanes == 8 ? "llvm.x86.avx2.pmadd.wd"
                                    : "llvm.x86.avx512.pmaddw.d.512";
    return LLVMBuildAdd(e->builder, x[0], build_intrinsic(e, name, NULL, 2, x + 1), "");
}

static LLVMValueRef multiply_bytes_x86(Emitter *e, const LLVMValueRef *x)
{
    int lanes = lanes_of(x[0]);
    const char *name = lanes == 16   ? "llvm.x86.ssse3.pmadd.ub.sw.128"
                       : lanes == 32 ? "llvm.x86.avx2.pmadd.ub.sw"
                                     : "llvm.x86.avx512.pmaddubs.w.512";
    return build_intrinsic(e, name, NULL, 2, x);
}

static LLVMValueRef short_dot_x86(Emitter *e, const LLVMValueRef *x, const void *unused)
{
    (void)unused;
    return LLVMBuildAdd(e->builder, x[0], multiply_bytes_x86(e, x + 1), "");
}

/* The operands are the sums, and the bytes of one step or two. */
static LLVMValueRef dot_bytes_x86(Emitter *e, const LLVMValueRef *x, const void *steps)
{
    LLVMValueRef pairs = multiply_bytes_x86(e, x + 1);
    if (*(const int *)steps == 2)
        pairs = LLVMBuildAdd(e->builder, pairs, multiply_bytes_x86(e, x + 3), "");
    return dot_pairs_x86(e, (LLVMValueRef[]){x[0], pairs, integer_like(pairs, 1)}, NULL);
}

static bool is_of_bytes(const Instruction *dot)
{
    return dot->op == LOOP_DOT && dot->number >= DOT_HAS_SAFE_PAIRS &&
           dot->operands[1]->type.dtype == DTYPE_U8 && dot->operands[2]->type.dtype == DTYPE_I8 &&
           dot->operands[1]->type.lanes == dtype_bytes(dot->type.dtype) * dot->type.lanes;
}

/* A DOT that another joins is done again with that one, and LLVM drops it if nothing else uses it.
 */
static LLVMValueRef dot_of_bytes(Emitter *e, const Instruction *dot)
{
    bool is_short = dot->type.dtype == DTYPE_I16;
    int steps =
        dot->number == DOT_JOINS_PAIRS && is_of_bytes(dot->operands[0]) && !is_short ? 2 : 1;
    const Instruction *first = steps == 2 ? dot->operands[0] : dot;
    LLVMValueRef operands[5];
    for (int i = 0; i < 5; i++)
        operands[i] = e->values[(i < 3 ? first->operands[i] : dot->operands[i - 2])->id];
    if (is_short)
        return build_in_pieces(e, 2 * register_lanes(e, dot->type.lanes / 2), 3, operands,
                               short_dot_x86, NULL);
    return build_in_pieces(e, register_lanes(e, dot->type.lanes), 1 + 2 * steps, operands,
                           dot_bytes_x86, &steps);
}

static LLVMValueRef dot_neon(Emitter *e, const LLVMValueRef *x, const void *name)
{
    return build_intrinsic(e, name, (LLVMTypeRef[]){LLVMTypeOf(x[0]), LLVMTypeOf(x[1]), NULL}, 3,
                           x);
}

/* Four bytes as a word, in that order. As a rule it is how they were loaded, and `x` is the shuffle
 * that undoes it. */
static LLVMValueRef word_in_order(Emitter *e, const Instruction *x, const int *order)
{
    bool is_undone = x->op == LOOP_SHUFFLE && x->picks[0] % 4 == 0 &&
                     x->picks[0] + 4 <= x->operands[0]->type.lanes;
    for (int i = 0; is_undone && i < 4; i++)
        is_undone = x->picks[i] == x->picks[0] + order[i];
    if (is_undone)
        return pinned_word(e, x->operands[0], x->picks[0] / 4);
    LLVMValueRef bytes = build_shuffle(e, e->values[x->id], e->values[x->id], 4, order);
    return LLVMBuildBitCast(e->builder, bytes, integer_type(e, 32), "");
}

/* sxtb16 widens the even bytes of a word, or after a rotation that it includes, the odd ones. */
static LLVMValueRef widen_pair(Emitter *e, LLVMValueRef word, int half)
{
    word = build_simple_intrinsic(e, "llvm.fshr", 3,
                                  (LLVMValueRef[]){word, word, lane_number(e, 8 * half)});
    return build_intrinsic(e, "llvm.arm.sxtb16", NULL, 1, &word);
}

/* Four products of 8 or 16 bits by 8. A short last group of 16 may have only one half. */
static LLVMValueRef dot_dsp(Emitter *e, const Instruction *dot)
{
    const Instruction *x = dot->operands[1];
    bool is_wide = x->type.dtype == DTYPE_I16;
    bool is_half = is_wide && x->op == LOOP_LOAD && x->active && size_range(x->active).high <= 2;
    LLVMValueRef sum = e->values[dot->operands[0]->id];
    LLVMValueRef y =
        word_in_order(e, dot->operands[2], is_wide ? (int[]){0, 2, 1, 3} : (int[]){0, 1, 2, 3});
    for (int half = 0; half < 2 - is_half; half++) {
        LLVMValueRef pair =
            is_wide ? pinned_word(e, x, half) : widen_pair(e, pinned_word(e, x, 0), half);
        sum = build_assembly(e, LLVMTypeOf(sum), "smlad $0, $1, $2, $3", "=r,r,r,r", 3,
                             (LLVMValueRef[]){pair, widen_pair(e, y, half), sum});
    }
    return sum;
}

/* The operands are the sums, and twice as many lanes of 16 bits to add to them. */
static LLVMValueRef add_pairs_neon(Emitter *e, const LLVMValueRef *x, const void *unused)
{
    (void)unused;
    LLVMTypeRef types[] = {LLVMTypeOf(x[0]), LLVMTypeOf(x[1]), NULL};
    if (e->target->architecture == ARCH_ARM)
        return build_intrinsic(e, "llvm.arm.neon.vpadals", types, 2, x);
    return LLVMBuildAdd(e->builder, x[0],
                        build_intrinsic(e, "llvm.aarch64.neon.saddlp", types, 1, x + 1), "");
}

/* NEON without a dot product: two products fit 16 bits unless both are -128 * -128, and neighbours
 * among those then add into 32. The shuffle of y cancels the one that undoes its packing. */
static LLVMValueRef dot_halves(Emitter *e, const LLVMValueRef *x, const void *unused)
{
    (void)unused;
    static const int halves[] = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    LLVMBuilderRef b = e->builder;
    LLVMTypeRef bytes = number_type(e, DTYPE_I8, 8), wide = number_type(e, DTYPE_I16, 8);
    bool is_short = LLVMTypeOf(x[0]) == wide;
    LLVMValueRef pairs = LLVMBuildBitCast(b, x[1], wide, ""), total = is_short ? x[0] : NULL;
    LLVMValueRef y = build_shuffle(e, x[2], x[2], 16, halves);
    for (int half = 0; half < 2; half++) {
        LLVMValueRef part = LLVMBuildBitCast(b, build_slice(e, pairs, half, 2, 4), bytes, "");
        LLVMValueRef product =
            LLVMBuildMul(b, LLVMBuildSExt(b, part, wide, ""),
                         LLVMBuildSExt(b, build_slice(e, y, 8 * half, 1, 8), wide, ""), "");
        total = total ? LLVMBuildAdd(b, total, product, "") : product;
    }
    return is_short ? total : add_pairs_neon(e, (LLVMValueRef[]){x[0], total}, NULL);
}

/* LLVM finds NEON's smlal and Helium's vmlava in this. */
static LLVMValueRef dot_portable(Emitter *e, const Instruction *dot, int group)
{
    LLVMValueRef sums = e->values[dot->operands[0]->id];
    LLVMValueRef products = LLVMBuildMul(e->builder, extend(e, dot->operands[1], dot->type.dtype),
                                         extend(e, dot->operands[2], dot->type.dtype), "");
    if (dot->type.lanes == 1 && group > 1)
        return LLVMBuildAdd(e->builder, sums,
                            build_simple_intrinsic(e, "llvm.vector.reduce.add", 1, &products), "");
    for (int i = 0; i < group; i++)
        sums =
            LLVMBuildAdd(e->builder, sums, build_slice(e, products, i, group, dot->type.lanes), "");
    return sums;
}

LLVMValueRef emit_dot(Emitter *e, const Instruction *dot)
{
    const Target *target = e->target;
    DType x = dot->operands[1]->type.dtype;
    DType y = dot->operands[2]->type.dtype;
    int group = dot->operands[1]->type.lanes / dot->type.lanes;
    int lanes = register_lanes(e, dot->type.lanes);

    LLVMValueRef operands[3];
    for (int i = 0; i < 3; i++)
        operands[i] = e->values[dot->operands[i]->id];

    LLVMValueRef single =
        emit_pinned_integer_product(e, dot->operands[1], dot->operands[2], dot->operands[0]);
    if (single)
        return single;
    if (dot->op == LOOP_BLOCK_DOT)
        return dot_neon(e, operands, "llvm.aarch64.neon.smmla");
    if (target->simd == SIMD_HELIUM && dot->type.lanes == 1 && group == 16 &&
        (x == DTYPE_I8 || x == DTYPE_I16) && y == DTYPE_I8)
        return emit_pinned_helium_dot(e, dot);
    if (target->dot.order == DOT_EVEN_FIRST) {
        bool suits = dot->type.lanes == 1 && group == 4 && (x == DTYPE_I8 || x == DTYPE_I16) &&
                     y == DTYPE_I8;
        return suits ? dot_dsp(e, dot) : dot_portable(e, dot, group);
    }
    if (target->dot.has_byte_pairs && is_of_bytes(dot))
        return dot_of_bytes(e, dot);
    if (dot->type.dtype == DTYPE_I16)
        return target->dot.order == DOT_IN_HALVES && x == DTYPE_I8 && y == DTYPE_I8 &&
                       dot->type.lanes % 8 == 0
                   ? build_in_pieces(e, 8, 3, operands, dot_halves, NULL)
                   : dot_portable(e, dot, group);
    if (target->simd == SIMD_NEON && group == 2 && x == DTYPE_I16 && dot->type.lanes % 4 == 0 &&
        dot->operands[2]->op == LOOP_CONSTANT && dot->operands[2]->scalar.integer == 1)
        return build_in_pieces(e, 4, 2, operands, add_pairs_neon, NULL);
    if (group == 4 && target->dot.group == 4 && x == target->dot.x && y == target->dot.y) {
        if (target->dot.order == DOT_IN_HALVES)
            return dot->number == DOT_LACKS_LOWEST && dot->type.lanes % 4 == 0
                       ? build_in_pieces(e, 4, 3, operands, dot_halves, NULL)
                       : dot_portable(e, dot, group);
        if (target->architecture == ARCH_X86_64)
            return build_in_pieces(e, lanes, 3, operands, dot_vnni, "vpdpbusd");
        /* Only the last operand of sdot can be one lane of a register. */
        return build_in_pieces(e, 4, 3, (LLVMValueRef[]){operands[0], operands[2], operands[1]},
                               dot_neon, "llvm.aarch64.neon.sdot");
    }
    if (group != 2 || x == DTYPE_U16 || y == DTYPE_U16 || target->architecture != ARCH_X86_64)
        return dot_portable(e, dot, group);

    for (int i = 1; i < 3; i++)
        operands[i] = extend(e, dot->operands[i], DTYPE_I16);

    return build_in_pieces(e, lanes, 3, operands, target->dot.group == 4 ? dot_vnni : dot_pairs_x86,
                           "vpdpwssd");
}
