/* Keeps a large tile's sums in registers where LLVM would not.
 *
 * The taps of a convolution broadcast many inputs twice, and keeping those would push sums out to
 * the stack. They are loaded again instead. LLVM merges equal loads, so a barrier comes before each
 * round of repeats. */
#include "codegen/llvm/emitter.h"

static int registers_for(const Target *target, const Instruction *x)
{
    LoopType type = x->type;
    if (type.kind != LOOP_NUMBER || (type.lanes == 1 && !dtype_is_float(type.dtype)) ||
        x->op == LOOP_CONSTANT || x->op == LOOP_SPLAT) /* which takes its scalar's */
        return 0;
    return (int)divide_up((int64_t)type.lanes * dtype_bytes(type.dtype), target->vector_bytes);
}

/* The most registers that the block's own values fill at once. */
static int peak_registers(Emitter *e, const Block *block)
{
    Table *is_live = table_new(e->context);
    int live = 0;
    int peak = 0;
    for (int i = block->count - 1; i >= 0; i--) {
        const Instruction *x = block->items[i];
        live -= table_get_pointer(is_live, x) ? registers_for(e->target, x) : 0;
        for (int k = x->op == LOOP_GET || x->op == LOOP_SET; k < x->operand_count; k++) {
            const Instruction *used = x->operands[k];
            live += table_get_pointer(is_live, used) ? 0 : registers_for(e->target, used);
            table_set_pointer(is_live, used, used);
        }
        peak = (int)max_int(peak, live);
    }
    return peak;
}

/* Whether an earlier load might give something else after this. */
bool may_change_loads(const Instruction *x)
{
    return x->op == LOOP_STORE || x->op == LOOP_CALL || x->op == LOOP_BIND || x->blocks[0];
}

const Reload *find_reloads(Emitter *e, const Block *block)
{
    enum { FEWEST_INSTRUCTIONS = 32 };
    if (block->count < FEWEST_INSTRUCTIONS || e->target->vector_bytes == 0 ||
        peak_registers(e, block) <= e->target->vector_registers)
        return NULL;
    Reload *reloads = NEW_ARRAY(e->context, Reload, block->count);
    Table *repeatable = table_new(e->context);
    Table *in_round = table_new(e->context);
    const Instruction *latest = NULL;
    for (int i = 0; i < block->count; i++) {
        const Instruction *x = block->items[i];
        if (may_change_loads(x))
            repeatable = table_new(e->context);
        if (x->op == LOOP_LOAD && x->type.lanes == 1)
            table_set_pointer(repeatable, x, x);
        const Instruction *load =
            x->op == LOOP_SPLAT ? table_get_pointer(repeatable, x->operands[0]) : NULL;
        if (!load || load == latest)
            continue;
        latest = load;
        reloads[i] = table_get_pointer(in_round, load) ? RELOAD_AFTER_BARRIER : RELOAD;
        if (reloads[i] == RELOAD_AFTER_BARRIER)
            in_round = table_new(e->context);
        table_set_pointer(in_round, load, load);
    }
    return reloads;
}

void emit_reload(Emitter *e, const Instruction *splat, Reload reload)
{
    if (reload == RELOAD_AFTER_BARRIER)
        build_assembly(e, LLVMVoidTypeInContext(e->llvm), "", "~{memory}", 0, NULL);
    e->values[splat->operands[0]->id] = emit_load(e, splat->operands[0]);
}

static bool is_masked_load(const Instruction *x)
{
    return x->op == LOOP_LOAD && x->operand_count > 1;
}

/* After a masked load on AVX-512, LLVM puts the result in the load's register rather than the
 * sum's. The sums of a padded convolution then change places on every turn of the loop, and spill.
 */
LLVMValueRef emit_pinned_multiply_add(Emitter *e, const Instruction *x, LLVMValueRef *operands)
{
    const Instruction *sum = x->operands[2];
    bool accumulates =
        sum->op == LOOP_GET || (sum->op == LOOP_ELEMENT && sum->element == ELEMENT_MULADD);
    bool is_wanted = accumulates && e->target->simd == SIMD_AVX512 && x->type.dtype == DTYPE_F32 &&
                     x->type.lanes == 16 &&
                     (is_masked_load(x->operands[0]) || is_masked_load(x->operands[1]));
    return is_wanted ? build_assembly(e, LLVMTypeOf(operands[0]), "vfmadd231ps $2, $1, $0",
                                      "=v,v,v,0", 3, operands)
                     : NULL;
}
