/* Lists the nests of a kernel: one for each stage, and before that of a padding one for each slab
 * of its border. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "schedule/nest.h"

typedef struct {
    Context *context;
    const Target *target;
    const Kernel *kernel;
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

/* A clipped edge gets a name, so that every offset does not carry its minima and maxima. Tasks are
 * counted outside the kernel, where no such name is known. */
static void add_nest(Listing *l, const Formula *formula, Box box, int border, bool may_be_shared)
{
    if (is_empty(&box))
        return;
    Edge edges[2 * MAX_RANK];
    int edge_count = 0;
    for (int i = 0; i < 2 * box.rank && !may_be_shared; i++) {
        Size *edge = i % 2 ? &box.extent[i / 2] : &box.low[i / 2];
        if (is_simple(*edge) || *edge == formula->domain->shape.dims[i / 2])
            continue;
        Range range = size_range(*edge);
        Size symbol =
            size_symbol(l->context, "edge", (Range){max_int(range.low, 0), max_int(range.high, 0)});
        size_tune_for(symbol, size_typical(*edge));
        edges[edge_count++] = (Edge){symbol, *edge};
        *edge = symbol;
    }
    Nest *nest = nest_new(l->context, l->target, l->kernel, formula, &box);
    nest->border = border;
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

NestList kernel_nests(Context *context, const Target *target, const Kernel *kernel)
{
    Listing l = {context, target, kernel, {0}};
    for (int i = kernel->stage_count - 1; i >= 0; i--) {
        const Formula *formula = kernel->stages[i].formula;
        const Box *box = &kernel->stages[i].box;
        if (formula->is_padding)
            add_border(&l, formula, *box);
        add_nest(&l, formula, box_inside(formula, box), 0,
                 target->has_threads && kernel->stage_count == 1 && !kernel->counters.count &&
                     !formula->is_ordered && !may_be_all_border(context, formula));
    }
    return l.nests;
}
