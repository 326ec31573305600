/* Keeps long sums accurate. A running total that takes n equal float32 terms can be off by
 * 2e-8 * n of itself, so a long loop is cut into runs. Each run starts from zero and is then added
 * to what came before, runs are grouped in the same way, and the error grows as log n. */
#include "lower/nest_emitter.h"

/* How many additions one total takes. Eager cuts a reduction into runs of 16 to 32 and a matrix
 * product into some hundreds. A product's tile fills the registers, so each run costs a spill. */
enum { REDUCTION_RUN = 64, CONTRACTION_RUN = 1024, RUN_OF_RUNS = 64 };
/* In float16 a run is far shorter, and a run of runs is then widened. Widening costs as much as
 * ten steps of the sum, and adding a run to the ones before it only three. */
enum { HALF_RUN = 64, RUN_OF_HALF_RUNS = 16 };
enum { UNCUT_RUNS = 2 }; /* a sum that is no longer than so many stays whole */

static int64_t most(Size count)
{
    return max_int(min_int(size_capped_range(count).high, INT32_MAX), 1);
}

void plan_runs(Emitter *e)
{
    const Nest *nest = e->nest;
    const Term *sum = nest->formula->sum;
    if (!sum || sum->element != ELEMENT_ADD || !dtype_is_float(sum->dtype))
        return;
    int64_t run = nest->formula->is_contraction ? CONTRACTION_RUN : REDUCTION_RUN;
    bool is_half = formula_sums_halves(nest->formula);
    int64_t uncut = is_half ? 1 : UNCUT_RUNS;
    run = is_half ? HALF_RUN : run;
    int64_t additions = 1; /* to the current total, in one round of the loop */
    for (int axis = first_block_axis(nest) - 1; axis >= nest->parallel_count; axis--) {
        int64_t rounds = most(nest_extent(nest, axis));
        if (axis == nest->axis_count - 1 && sums_across_lanes(nest)) {
            rounds = divide_up(rounds, (int64_t)nest->tile.lanes * nest->tile.vectors);
        } else if (axis == nest->axis_count - 1) {
            additions = nest->tile.unroll;
            rounds = divide_up(rounds, additions);
        }
        Runs *runs = &e->runs[axis];
        for (int64_t step = 1; rounds > 1 && additions * rounds > uncut * run;) {
            int64_t count = divide_up(rounds, max_int(run / additions, 1));
            step *= divide_up(rounds, count);
            ASSERT(runs->levels < MAX_RUN_LEVELS);
            runs->rounds[runs->levels++] = step;
            rounds = count;
            additions = 1;
            if (is_half && run == RUN_OF_HALF_RUNS) {
                e->has_totals = runs->widens = true;
                return;
            }
            run = is_half ? RUN_OF_HALF_RUNS : RUN_OF_RUNS;
        }
        additions *= rounds;
    }
}

LoopBuilder begin_runs(Emitter *e, LoopBuilder *b, int axis, Size count, Size *counter,
                       OpenRuns *open)
{
    const Runs *runs = &e->runs[axis];
    DType dtype = e->nest->formula->sum->operands[0]->dtype;
    open->levels = runs->levels;
    open->widens = runs->widens;
    if (!runs->levels)
        return repeat(b, count, counter);
    LoopBuilder body = *b;
    Size begin = size_constant(b->context, 0), end = count;
    for (int level = runs->levels - 1; level >= 0; level--) {
        body = open->bodies[level] = loop_for(&body, begin, end, runs->rounds[level], &begin);
        end = size_add_int(begin, runs->rounds[level]);
        if (!size_is(size_mod_int(count, runs->rounds[level]), 0))
            end = size_min(end, count);
        if (runs->widens && level == runs->levels - 1)
            continue;
        Instruction *zero = loop_constant(&body, loop_type(dtype, e->nest->tile.lanes),
                                          element_identity(ELEMENT_ADD, dtype));
        for (int row = 0; row < e->rows.units; row++) {
            for (int vector = 0; vector < vectors_of_sums(e); vector++) {
                open->earlier[level][row][vector] = loop_get(&body, e->sums[row][vector]);
                loop_set(&body, e->sums[row][vector], zero);
            }
        }
    }
    if (runs->rounds[0] == 1) {
        *counter = begin;
    } else {
        body = loop_for(&body, begin, end, 1, counter);
    }
    limit_counter(*counter, count);
    return body;
}

void end_runs(Emitter *e, OpenRuns *open)
{
    for (int level = 0; level < open->levels; level++) {
        LoopBuilder *b = &open->bodies[level];
        if (open->widens && level == open->levels - 1) {
            empty_into_totals(e, b);
            continue;
        }
        for (int row = 0; row < e->rows.units; row++)
            for (int vector = 0; vector < vectors_of_sums(e); vector++)
                loop_set(b, e->sums[row][vector],
                         loop_binary(b, ELEMENT_ADD, open->earlier[level][row][vector],
                                     loop_get(b, e->sums[row][vector])));
    }
}
