/* Lists the nests of a kernel: one for each stage, and before that of a padding one for each slab
 * of its border. A carried sum has one before it too, which clears it. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "schedule/fft_stage.h"
#include "schedule/nest.h"

typedef struct {
    Context *context;
    const Target *target;
    const Kernel *kernel;
    const KernelStage *stage;
    Size condition; /* for the stage's nests; may be NULL */
    NestList nests;
} Listing;

static bool is_empty(const Box *box)
{
    for (int i = 0; i < box->rank; i++)
        if (size_range(box->extent[i]).high <= 0)
            return true;
    return false;
}

static bool is_simple(Size size)
{
    for (int i = 0; i < size->count; i++)
        if (!is_simple(size->operands[i]))
            return false;
    return size->kind != SIZE_MINIMUM && size->kind != SIZE_MAXIMUM;
}

/* The first task draws the border, so there must be one. */
static bool may_be_all_border(Context *context, const Formula *formula)
{
    Box whole = box_whole(context, &formula->root->shape);
    Box inside = box_inside(formula, &whole);
    for (int i = 0; formula->is_padding && i < inside.rank; i++)
        if (size_range(inside.extent[i]).low < 1)
            return true;
    return false;
}

static Size new_symbol(Listing *l, const char *name, int64_t low, int64_t high, int64_t typical)
{
    Size symbol = size_symbol(l->context, name, (Range){max_int(low, 0), max_int(high, 0)});
    size_tune_for(symbol, typical);
    return symbol;
}

/* Narrows the box to one row of the banded constant, and the sum to that row's run. */
static RunLoop narrow_to_run(Listing *l, const Formula *formula, Box *box)
{
    const NonzeroRuns *runs = formula->runs;
    box->summed = formula->summed.items[0];
    RunLoop run = {box->low[runs->axis],
                   box->extent[runs->axis],
                   new_symbol(l, "row", 0, runs->count - 1, 0),
                   {new_symbol(l, "column", 0, box->summed->operands[0]->value, 0),
                    new_symbol(l, "run", 0, runs->longest, divide_up(runs->total, runs->count)),
                    new_symbol(l, "place", 0, runs->total, 0)}};
    box->low[runs->axis] = run.row;
    box->extent[runs->axis] = size_constant(l->context, 1);
    box->summed_low = run.entry[0];
    box->summed_extent = run.entry[1];
    return run;
}

/* With rings a band is often one row or, at an edge, none. That is a branch and not a loop. */
static Size single_out_rows(const Listing *l, Box *box)
{
    Size condition = l->condition, one = size_constant(l->context, 1);
    for (int i = 0; i < box->rank && l->kernel->has_rings; i++) {
        if (size_is_constant(box->extent[i]) ||
            (!size_is(l->stage->nominal.extent[i], 1) && size_range(box->extent[i]).high > 1))
            continue;
        Size has_row = size_less_equal(one, box->extent[i]);
        condition = condition ? size_and(condition, has_row) : has_row;
        box->extent[i] = one;
    }
    return condition;
}

/* A clipped edge gets a name, so that every offset does not carry its minima and maxima. Tasks are
 * counted outside the kernel, where no such name is known. */
static void add_nest(Listing *l, const Formula *formula, Box box, int border, bool may_be_shared)
{
    if (is_empty(&box))
        return;
    Size condition = single_out_rows(l, &box);
    Edge edges[2 * MAX_RANK];
    int edge_count = 0;
    for (int i = 0; i < 2 * box.rank && !may_be_shared; i++) {
        Size *edge = i % 2 ? &box.extent[i / 2] : &box.low[i / 2];
        if (is_simple(*edge) || *edge == formula->domain->shape.dims[i / 2])
            continue;
        Range range = size_range(*edge);
        if (i % 2 && l->kernel->has_rings)
            range.high = min_int(range.high, size_range(l->stage->nominal.extent[i / 2]).high);
        Size symbol = new_symbol(l, "edge", range.low, range.high, size_typical(*edge));
        edges[edge_count++] = (Edge){symbol, *edge};
        *edge = symbol;
    }
    RunLoop run = formula->runs ? narrow_to_run(l, formula, &box) : (RunLoop){0};
    Nest *nest = nest_new(l->context, l->target, l->kernel, formula, &box, &run);
    nest->border = border;
    nest->condition = condition;
    nest->may_be_shared = may_be_shared;
    for (int i = 0; i < edge_count; i++)
        PUSH(l->context, nest->edges, edges[i]);
    PUSH(l->context, l->nests, nest);
}

/* The slabs of `box` before and after the inside, axis by axis from the outermost. */
static void add_border(Listing *l, const Formula *formula, Box box)
{
    const Formula *fill = formula_of_number(l->context, formula->root, formula->border);
    for (int depth = 0; depth < box.rank; depth++) {
        int axis = value_axis_at(formula->root, depth);
        Size low = box.low[axis], end = size_add(low, box.extent[axis]);
        Size inside_low = size_min(size_max(formula->inside_low[axis], low), end);
        Size inside_end = size_max(size_min(formula->inside_high[axis], end), inside_low);
        if (size_is(formula->inside_low[axis], 0) &&
            formula->inside_high[axis] == formula->root->shape.dims[axis])
            continue;
        const Size spans[][2] = {{low, inside_low}, {inside_end, end}, {inside_low, inside_end}};
        for (int i = 0; i < 3; i++) {
            box.low[axis] = spans[i][0];
            box.extent[axis] = size_max_int(size_sub(spans[i][1], spans[i][0]), 0);
            if (i < 2)
                add_nest(l, fill, box, 1 + 2 * axis + i, false);
        }
    }
}

static void add_clearing(Listing *l, const Formula *formula)
{
    Value *root = formula->root;
    Scalar identity = element_identity(formula->sum->element, root->dtype);
    l->condition = size_less(l->kernel->counters.items[0], size_constant(l->context, 1));
    add_nest(l, formula_of_number(l->context, root, identity), box_whole(l->context, &root->shape),
             1, false);
}

NestList kernel_nests(Context *context, const Target *target, const Kernel *kernel)
{
    Listing l = {context, target, kernel, NULL, NULL, {0}};
    for (int i = kernel->stage_count - 1; i >= 0; i--) {
        l.stage = &kernel->stages[i];
        const Formula *formula = l.stage->formula;
        if (fft_own_axes(formula->root))
            continue;
        if (l.stage->box.summed)
            add_clearing(&l, formula);
        l.condition = i == 0 && kernel->warm_up
                          ? size_less_equal(size_constant(context, kernel->warm_up),
                                            kernel->counters.items[kernel->counters.count - 1])
                          : NULL;
        if (formula->is_padding)
            add_border(&l, formula, l.stage->box);
        add_nest(&l, formula, box_inside(formula, &l.stage->box), 0,
                 target->has_threads && kernel->stage_count == 1 && !kernel->counters.count &&
                     !formula->is_ordered && !formula->runs &&
                     !may_be_all_border(context, formula));
    }
    return l.nests;
}
