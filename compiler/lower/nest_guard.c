/* Takes conditions out of a tile's innermost loop, and makes branches of them. */
#include "lower/nest_emitter.h"

static Size without_factor(Size condition, Size factor)
{
    if (!condition || condition == factor)
        return condition ? size_constant(condition->context, 1) : NULL;
    Size rest = size_constant(condition->context, 1);
    for (int i = 0; i < condition->count && condition->kind == SIZE_PRODUCT; i++)
        rest = condition->operands[i] == factor ? rest : size_mul(rest, condition->operands[i]);
    return condition->kind == SIZE_PRODUCT ? rest : condition;
}

/* For code in which `factor` is known to hold. */
static void assume(Nest *nest, Size factor)
{
    nest->sum_guard = without_factor(nest->sum_guard, factor);
    for (int k = 0; k < nest->formula->terms.count; k++) {
        const Term *term = nest->formula->terms.items[k];
        Access *access = &nest->accesses[k];
        if (term->is_summed)
            access->guard = without_factor(access->guard, factor);
        if (term->is_summed && term->kind == TERM_SIZE && term->dtype == DTYPE_BOOL)
            access->offset = without_factor(access->offset, factor);
    }
}

static int factor_count(Size guard)
{
    return guard ? (guard->kind == SIZE_PRODUCT ? guard->count : 1) : 0;
}

static Size factor_at(Size guard, int i)
{
    return guard->kind == SIZE_PRODUCT ? guard->operands[i] : guard;
}

void hoist_guard(Emitter *e)
{
    Nest *nest = e->nest;
    Size guard = nest->sum_guard;
    const int tiled[] = {nest->tile.row_axis, nest->tile.vector_axis, nest->axis_count - 1};
    for (int i = 0; i < factor_count(guard) && !nest->formula->lookups.count; i++) {
        Size factor = factor_at(guard, i);
        bool is_shared = true;
        for (size_t k = 0; k < COUNT_OF(tiled); k++)
            is_shared &= tiled[k] == NO_AXIS || !size_contains(factor, nest->axes[tiled[k]]);
        if (is_shared) {
            e->hoisted_guard = e->hoisted_guard ? size_and(e->hoisted_guard, factor) : factor;
            assume(nest, factor);
        } else if (tests_before_sum(nest, &nest->tile, factor)) {
            e->row_guard = e->row_guard ? size_and(e->row_guard, factor) : factor;
        }
    }
}

void branch_on_rows(Emitter *e, LoopBuilder *b, void (*emit)(Emitter *e, LoopBuilder *b))
{
    Nest *nest = e->nest;
    Size inside = size_constant(nest->context, 0); /* rows */
    for (int row = 0; row < e->rows.units; row++) {
        e->point.at[nest->tile.row_axis] = size_add_int(e->rows.first, row);
        inside = size_add(inside, point_size(&e->point, e->row_guard));
    }
    Size all = size_nonnegative(size_add_int(inside, -e->rows.units));
    Size any = size_nonnegative(size_add_int(inside, -1));
    LoopBuilder rest = *b;
    if (!size_is(all, 0)) {
        LoopBuilder plain = size_is(all, 1) ? *b : loop_if(b, all, &rest);
        Access *guarded = nest->accesses;
        Size sum_guard = nest->sum_guard;
        nest->accesses =
            duplicate(nest->context, guarded, nest->formula->terms.count + 1, sizeof *guarded);
        for (int i = 0; i < factor_count(e->row_guard); i++)
            assume(nest, factor_at(e->row_guard, i));
        emit(e, &plain);
        nest->accesses = guarded;
        nest->sum_guard = sum_guard;
    }
    if (any != all && !size_is(all, 1) && !size_is(any, 0)) {
        LoopBuilder mixed = size_is(any, 1) ? rest : loop_if(&rest, any, NULL);
        emit(e, &mixed);
    }
}
