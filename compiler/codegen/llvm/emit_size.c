/* Evaluates sizes and addresses.
 *
 * An address adds its terms from the outermost loop to the innermost, and its constant last. The
 * many accesses of a register tile then share a base pointer, and differ in a displacement.
 *
 * A 32-bit target computes in 64 bits only a size that involves a constant, or a number read from
 * data, that 32 bits may not hold. */
#include "codegen/llvm/emitter.h"

typedef struct {
    int epoch;
    int loop_depth; /* of its innermost symbol */
    bool is_wide;
    LLVMValueRef values[2]; /* in 32 and in 64 bits */
} Computed;

static bool fits_32_bits(int64_t value)
{
    return value >= INT32_MIN && value <= INT32_MAX;
}

void bind_symbol(Emitter *e, Size symbol, LLVMValueRef value, bool is_signed)
{
    Range range = size_range(symbol);
    bool is_wide = element_bits_of(value) > (is_signed ? 32 : 31) &&
                   !(fits_32_bits(range.low) && fits_32_bits(range.high));
    LLVMTypeRef type = is_wide ? integer_type(e, 64) : e->index_type;
    value = LLVMBuildIntCast2(e->builder, value, type, is_signed, "");
    PUSH(e->context, e->bindings, (Binding){symbol, value, e->loop_depth});
    e->size_epoch++;
}

static const Binding *find_binding(Emitter *e, Size symbol)
{
    for (int i = e->bindings.count - 1; i >= 0; i--)
        if (e->bindings.items[i].symbol == symbol)
            return &e->bindings.items[i];
    assertion_failed(format_string(e->context, "%s is bound", size_text(symbol)), __FILE__,
                     __LINE__);
}

static Computed *look_up(Emitter *e, Size size)
{
    Computed *known = table_get_pointer(e->sizes, size);
    if (known && known->epoch == e->size_epoch)
        return known;
    if (!known) {
        known = NEW(e->context, Computed);
        table_set_pointer(e->sizes, size, known);
    }
    *known = (Computed){.epoch = e->size_epoch, .is_wide = !fits_32_bits(size->value)};
    if (size->kind == SIZE_SYMBOL || size->kind == SIZE_INDEX) {
        const Binding *binding = find_binding(e, size);
        known->loop_depth = binding->loop_depth;
        known->is_wide = element_bits_of(binding->value) == 64;
        return known;
    }
    for (int i = 0; i < size->count; i++) {
        const Computed *operand = look_up(e, size->operands[i]);
        known->loop_depth = (int)max_int(known->loop_depth, operand->loop_depth);
        known->is_wide |=
            operand->is_wide || (size->kind == SIZE_SUM && !fits_32_bits(size->coefficients[i]));
    }
    return known;
}

static LLVMValueRef evaluate(Emitter *e, Size size, LLVMTypeRef type);

/* Combines into `total`, which may be NULL, the operands that vary in the loop at `depth`. */
static LLVMValueRef combine_level(Emitter *e, Size size, LLVMTypeRef type, int depth,
                                  LLVMValueRef total)
{
    for (int i = 0; i < size->count; i++) {
        if (look_up(e, size->operands[i])->loop_depth != depth)
            continue;
        LLVMValueRef term = evaluate(e, size->operands[i], type);
        if (size->kind == SIZE_SUM && size->coefficients[i] != 1)
            term = LLVMBuildMul(e->builder, term, integer_like(term, size->coefficients[i]), "");
        LLVMOpcode opcode = size->kind == SIZE_SUM ? LLVMAdd : LLVMMul;
        total = total ? LLVMBuildBinOp(e->builder, opcode, total, term, "") : term;
    }
    return total;
}

static LLVMValueRef evaluate_polynomial(Emitter *e, Size size, LLVMTypeRef type)
{
    LLVMValueRef total = NULL;
    for (int depth = 0; depth <= e->loop_depth; depth++)
        total = combine_level(e, size, type, depth, total);
    if (size->kind == SIZE_SUM && size->value != 0)
        total = LLVMBuildAdd(e->builder, total, integer_like(total, size->value), "");
    return total;
}

static LLVMValueRef evaluate_division(Emitter *e, Size size, LLVMValueRef x, LLVMValueRef y)
{
    LLVMBuilderRef b = e->builder;
    bool is_quotient = size->kind == SIZE_DIV;
    Range divisor = size_range(size->operands[1]);
    if (divisor.low == divisor.high && divisor.low > 0 && (divisor.low & (divisor.low - 1)) == 0)
        return is_quotient ? LLVMBuildAShr(b, x, integer_like(x, __builtin_ctzll(divisor.low)), "")
                           : LLVMBuildAnd(b, x, integer_like(x, divisor.low - 1), "");

    /* The guard is needed even if the range excludes 0, for the division to leave a loop. */
    if (size_range(size->operands[0]).low >= 0 && divisor.low >= 0) {
        if (!LLVMIsConstant(y) || LLVMIsNull(y))
            y = build_simple_intrinsic(e, "llvm.umax", 2, (LLVMValueRef[]){y, integer_like(y, 1)});
        return LLVMBuildBinOp(b, is_quotient ? LLVMUDiv : LLVMURem, x, y, "");
    }

    DType dtype = element_bits_of(x) == 64 ? DTYPE_I64 : DTYPE_I32;
    LLVMValueRef zero = integer_like(x, 0);
    LLVMValueRef quotient = emit_element(e, ELEMENT_DIV, dtype, (LLVMValueRef[]){x, y});
    LLVMValueRef rest = LLVMBuildSub(b, x, LLVMBuildMul(b, quotient, y, ""), "");
    LLVMValueRef signs_differ =
        LLVMBuildICmp(b, LLVMIntSLT, LLVMBuildXor(b, rest, y, ""), zero, "");
    LLVMValueRef went_up = LLVMBuildAnd(b, signs_differ, LLVMBuildIsNotNull(b, rest, ""), "");
    if (is_quotient)
        return LLVMBuildSub(b, quotient, LLVMBuildZExt(b, went_up, LLVMTypeOf(x), ""), "");
    return LLVMBuildAdd(b, rest, LLVMBuildSelect(b, went_up, y, zero, ""), "");
}

static LLVMValueRef evaluate_afresh(Emitter *e, Size size, LLVMTypeRef type)
{
    if (size->kind == SIZE_CONSTANT)
        return LLVMConstInt(type, (uint64_t)size->value, true);
    if (size->kind == SIZE_SYMBOL || size->kind == SIZE_INDEX)
        return LLVMBuildIntCast2(e->builder, find_binding(e, size)->value, type, true, "");
    if (size->kind == SIZE_SUM || size->kind == SIZE_PRODUCT)
        return evaluate_polynomial(e, size, type);

    LLVMValueRef x = evaluate(e, size->operands[0], type);
    if (size->kind == SIZE_NONNEGATIVE) {
        LLVMValueRef holds = LLVMBuildICmp(e->builder, LLVMIntSGE, x, integer_like(x, 0), "");
        return LLVMBuildZExt(e->builder, holds, type, "");
    }
    LLVMValueRef y = evaluate(e, size->operands[1], type);
    if (size->kind == SIZE_DIV || size->kind == SIZE_MOD)
        return evaluate_division(e, size, x, y);
    return build_simple_intrinsic(e, size->kind == SIZE_MINIMUM ? "llvm.smin" : "llvm.smax", 2,
                                  (LLVMValueRef[]){x, y});
}

static LLVMValueRef evaluate(Emitter *e, Size size, LLVMTypeRef type)
{
    LLVMValueRef *value = &look_up(e, size)->values[LLVMGetIntTypeWidth(type) == 64];
    if (!*value)
        *value = evaluate_afresh(e, size, type);
    return *value;
}

LLVMValueRef emit_size(Emitter *e, Size size, LLVMTypeRef type)
{
    bool is_wide = look_up(e, size)->is_wide || LLVMGetIntTypeWidth(type) == 64;
    LLVMValueRef value = evaluate(e, size, is_wide ? integer_type(e, 64) : e->index_type);
    if (LLVMGetIntTypeWidth(type) == 1)
        return LLVMBuildIsNotNull(e->builder, value, "");
    return LLVMBuildIntCast2(e->builder, value, type, true, "");
}

LLVMValueRef emit_address(Emitter *e, LLVMValueRef pointer, Size index, int element_bytes)
{
    LLVMTypeRef element = LLVMArrayType2(integer_type(e, 8), (uint64_t)element_bytes);
    if (index->kind != SIZE_SUM || (e->target->pointer_bytes == 4 && look_up(e, index)->is_wide)) {
        LLVMValueRef offset = emit_size(e, index, e->index_type);
        return size_is(index, 0) ? pointer
                                 : LLVMBuildGEP2(e->builder, element, pointer, &offset, 1, "");
    }
    for (int depth = 0; depth <= e->loop_depth; depth++) {
        LLVMValueRef offset = combine_level(e, index, e->index_type, depth, NULL);
        if (offset)
            pointer = LLVMBuildGEP2(e->builder, element, pointer, &offset, 1, "");
    }
    return emit_address(e, pointer, size_constant(e->context, index->value), element_bytes);
}
