/* Lowers a kernel of formulas: for each band, the nest of each stage in turn. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "lower/nest.h"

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

/* Names the clipped edges of a box, so that every offset does not carry their minima and maxima. */
static void name_edges(LoopBuilder *b, Box *box, const Shape *whole)
{
    for (int i = 0; i < 2 * box->rank; i++) {
        Size *edge = i % 2 ? &box->extent[i / 2] : &box->low[i / 2];
        if (is_simple(*edge) || *edge == whole->dims[i / 2])
            continue;
        Range range = size_range(*edge);
        int64_t typical = size_typical(*edge);
        *edge = loop_bind(b, loop_size(b, b->module->index_dtype, *edge),
                          (Range){max_int(range.low, 0), max_int(range.high, 0)});
        size_tune_for(*edge, typical);
    }
}

static void emit_formula(KernelBuilder *k, LoopBuilder *b, const Kernel *kernel,
                         const Formula *formula, Box box, bool as_tasks)
{
    if (is_empty(&box))
        return;
    if (!as_tasks)
        name_edges(b, &box, &formula->domain->shape);
    Nest *nest = nest_new(k, kernel, formula, &box);
    nest_choose_tile(nest);
    nest_place_constants(nest);
    nest_emit(nest, b, as_tasks);
}

/* The slabs of `box` before and after the inside, axis by axis from the outermost. */
static void emit_border(KernelBuilder *k, LoopBuilder *b, const Kernel *kernel,
                        const Formula *formula, Box box)
{
    const Formula *fill = formula_of_number(b->context, formula->root, formula->border);
    for (int depth = 0; depth < box.rank; depth++) {
        int axis = value_axis_at(formula->root, depth);
        Size low = box.low[axis], end = size_add(low, box.extent[axis]);
        Size inside_low = size_min(size_max(formula->inside_low[axis], low), end);
        Size inside_end = size_max(size_min(formula->inside_high[axis], end), inside_low);
        if (size_is(formula->inside_low[axis], 0) &&
            formula->inside_high[axis] == formula->root->shape.dims[axis])
            continue;
        const Size edges[] = {low, inside_low, inside_end, end, inside_low, inside_end};
        for (size_t i = 0; i < COUNT_OF(edges); i += 2) {
            box.low[axis] = edges[i];
            box.extent[axis] = size_max_int(size_sub(edges[i + 1], edges[i]), 0);
            if (i < 4)
                emit_formula(k, b, kernel, fill, box, false);
        }
    }
}

static void emit_stage(KernelBuilder *k, LoopBuilder *b, const Kernel *kernel,
                       const KernelStage *stage, bool as_tasks)
{
    const Formula *formula = stage->formula;
    if (formula->is_padding) {
        LoopBuilder border =
            as_tasks
                ? loop_if(b, size_not(size_less(size_constant(b->context, 0), k->first_task)), NULL)
                : *b;
        emit_border(k, &border, kernel, formula, stage->box);
    }
    emit_formula(k, b, kernel, formula, box_inside(formula, &stage->box), as_tasks);
}

static int64_t largest_bytes(const Value *value)
{
    return (int64_t)shape_largest_count(&value->shape) * dtype_bytes(value->dtype);
}

/* Gives the typical number of vector instructions. */
static double describe(KernelBuilder *k, const Kernel *kernel)
{
    Context *context = k->lowering->context;
    Step *step = &k->step;
    Table *seen = table_new(context);
    double total = 0, heaviest = 0;
    step->bytes_moved = largest_bytes(kernel->stages[0].formula->domain);
    for (int i = kernel->stage_count - 1; i >= 0; i--) {
        const Formula *formula = kernel->stages[i].formula;
        Box whole = box_whole(context, &formula->domain->shape),
            inside = box_inside(formula, &whole);
        Shape computed = shape_of(inside.rank, inside.extent);
        double points = shape_largest_count(&computed), summed = 1;
        double cost = shape_typical_count(&formula->domain->shape) * formula_cost(formula);
        for (int s = 0; s < formula->summed.count; s++)
            summed *= (double)size_largest(formula->summed.items[s]->operands[0]);
        for (int t = 0; t < formula->terms.count; t++) {
            const Term *term = formula->terms.items[t];
            if ((term->kind == TERM_ELEMENT && term->element != ELEMENT_CAST) ||
                term->kind == TERM_SUM)
                step->flops +=
                    (int64_t)(points * (term->is_summed || term == formula->sum ? summed : 1));
            if (term->source && term->source->placement.storage == STORAGE_BUFFER &&
                !table_get_pointer(seen, term->source)) {
                table_set_pointer(seen, term->source, term);
                step->bytes_moved += min_int(largest_bytes(term->source),
                                             (int64_t)(points * summed) * dtype_bytes(term->dtype));
            }
        }
        for (int s = 0; s < formula->sources.count; s++) {
            const Location *location = formula->sources.items[s];
            if (table_get_pointer(seen, location))
                continue;
            table_set_pointer(seen, location, location);
            PUSH(context, step->sources, location);
            if (s == 0 && cost > heaviest) {
                step->sources.items[step->sources.count - 1] = step->sources.items[0];
                step->sources.items[0] = location;
                heaviest = cost;
            }
        }
        total += cost;
    }
    return total / target_lanes(k->lowering->target, DTYPE_F32);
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

KernelBuilder *lower_kernel(Lowering *l, const Value *root)
{
    const double worth_sharing = 20000; /* vector instructions */
    const ValuePlan *plan = &l->plan->values[root->id];
    const Kernel *kernel = plan->kernel;
    KernelBuilder *k = kernel_begin(l, plan->scratch_bytes);
    bool is_shared = describe(k, kernel) > worth_sharing && l->target->has_threads &&
                     !kernel->stages[0].formula->is_ordered &&
                     !may_be_all_border(l->context, kernel->stages[0].formula);

    LoopBuilder b = k->body;
    if (kernel->counters.count)
        b = kernel_tasks(k, kernel->counters.count, kernel->counts.items, kernel->counters.items);
    for (int i = kernel->stage_count - 1; i >= 0; i--)
        emit_stage(k, &b, kernel, &kernel->stages[i],
                   is_shared && kernel->stage_count == 1 && !kernel->counters.count);
    kernel_finish(k, kernel_name(l->context, kernel));
    return k;
}
