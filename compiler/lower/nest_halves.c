/* Sums of float16 products. A tile's registers hold float16 sums, which nest_runs.c keeps short.
 * A long sum also has float32 totals, to which those are added every few runs. The tail always gets
 * float32. */
#include "ir/value_facts.h"
#include "lower/nest_emitter.h"

#include <math.h>

static const Term *clamped_term(const Term *term)
{
    bool is_clamp = term->kind == TERM_ELEMENT && term->dtype == DTYPE_F32 &&
                    (term->element == ELEMENT_MIN || term->element == ELEMENT_MAX) &&
                    term->operands[1]->kind == TERM_NUMBER;
    return is_clamp ? term->operands[0] : NULL;
}

/* Rounding keeps order, so it can come before a clamp, which then takes half the instructions. */
Instruction *point_half(Point *p, const Term *term)
{
    if (!clamped_term(term))
        return loop_cast(p->b, point_term(p, term), DTYPE_F16);
    Scalar limit = scalar_from_double(DTYPE_F16, term->operands[1]->scalar.real);
    return lanewise(p->b, term->element, DTYPE_F16, point_half(p, term->operands[0]),
                    loop_constant(p->b, loop_type(DTYPE_F16, 1), limit), NULL);
}

/* If the biased sum is only clamped and rounded, its widening and that rounding cancel out. */
static bool can_add_bias_in_halves(const Nest *nest)
{
    const float largest = 0x1p13F;
    const Term *term = nest->formula->result, *biased = nest->biased;
    if (term->kind != TERM_ELEMENT || term->element != ELEMENT_CAST || term->dtype != DTYPE_F16)
        return false;
    for (term = term->operands[0]; clamped_term(term);)
        term = clamped_term(term);
    const Array *bias =
        value_array(biased->operands[biased->operands[0] == nest->formula->sum]->source);
    for (int64_t i = 0, count = array_count(bias); i < count; i++)
        if (!(fabsf(((const float *)bias->data)[i]) <= largest))
            return false;
    return term == biased;
}

void plan_halves(Emitter *e)
{
    Nest *nest = e->nest;
    if (formula_sums_halves(nest->formula) && nest->biased && !e->has_totals &&
        !can_add_bias_in_halves(nest))
        nest->biased = NULL;
}

static Instruction *zero_halves(const Emitter *e, LoopBuilder *b)
{
    return loop_constant(b, loop_type(DTYPE_F16, e->nest->tile.lanes), (Scalar){0});
}

void begin_halves(Emitter *e, LoopBuilder *b)
{
    for (int row = 0; row < e->rows.units; row++) {
        for (int vector = 0; vector < vectors_of_sums(e); vector++) {
            Instruction **sum = &e->sums[row][vector];
            e->totals[row][vector] = e->has_totals ? loop_variable(b, *sum) : NULL;
            *sum = e->has_totals ? zero_halves(e, b) : loop_cast(b, *sum, DTYPE_F16);
        }
    }
}

Instruction *whole_sum(const Emitter *e, LoopBuilder *b, int row, int vector, Instruction *halves)
{
    if (!formula_sums_halves(e->nest->formula))
        return halves;
    Instruction *wide = loop_cast(b, halves, DTYPE_F32);
    return e->has_totals ? loop_binary(b, ELEMENT_ADD, loop_get(b, e->totals[row][vector]), wide)
                         : wide;
}

void empty_into_totals(Emitter *e, LoopBuilder *b)
{
    for (int row = 0; row < e->rows.units; row++) {
        for (int vector = 0; vector < vectors_of_sums(e); vector++) {
            Instruction *sum = e->sums[row][vector];
            loop_set(b, e->totals[row][vector], whole_sum(e, b, row, vector, loop_get(b, sum)));
            loop_set(b, sum, zero_halves(e, b));
        }
    }
}
