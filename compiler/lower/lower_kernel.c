/* Lowers a kernel of formulas: for each band, the nest of each stage in turn. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "lower/lower_nest.h"

static int64_t largest_bytes(const Value *value)
{
    return (int64_t)shape_largest_count(&value->shape) * dtype_bytes(value->dtype);
}

static void describe(KernelBuilder *k, const Kernel *kernel)
{
    Context *context = k->lowering->context;
    Step *step = &k->step;
    Table *seen = table_new(context);
    double heaviest = 0;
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
    }
}

/* Constants are left to nest_place_constants(). */
static Instruction *pointer_to(KernelBuilder *k, const Kernel *kernel, const Value *value)
{
    const KernelStage *band = kernel_band_of(kernel, value);
    if (band)
        return loop_offset(&k->prologue, k->scratch,
                           size_constant(k->lowering->context, band->offset_bytes));
    return value_array(value) ? NULL : kernel_pointer(k, address_of(k->lowering, value));
}

static void lower_nest(KernelBuilder *k, LoopBuilder *b, const Kernel *kernel, Nest *nest)
{
    for (int i = 0; i < nest->edges.count; i++)
        loop_bind_symbol(b, nest->edges.items[i].symbol,
                         loop_size(b, b->module->index_dtype, nest->edges.items[i].value));
    for (int i = 0; i < nest->formula->terms.count; i++)
        if (term_at(nest, i)->source)
            nest->accesses[i].pointer = pointer_to(k, kernel, term_at(nest, i)->source);
    nest->store->pointer = pointer_to(k, kernel, nest->formula->root);
    nest_place_constants(k, nest);
    nest_emit(k, nest, b);
}

KernelBuilder *lower_kernel(Lowering *l, const Value *root)
{
    const ValuePlan *plan = &l->plan->values[root->id];
    const Kernel *kernel = plan->kernel;
    KernelBuilder *k = kernel_begin(l, plan->scratch_bytes);
    describe(k, kernel);
    NestList nests = kernel_nests(l->context, l->target, kernel);
    bool has_tasks = false;
    for (int i = 0; i < nests.count; i++) {
        tile_obey(nests.items[i]);
        has_tasks |= nests.items[i]->tile.task_depth > 0;
    }

    LoopBuilder b = k->body;
    if (kernel->counters.count)
        b = kernel_tasks(k, kernel->counters.count, kernel->counts.items, kernel->counters.items);
    LoopBuilder border = b;
    if (has_tasks && nests.count > 1) /* the first task draws it */
        border =
            loop_if(&b, size_not(size_less(size_constant(l->context, 0), k->first_task)), NULL);
    for (int i = 0; i < nests.count; i++)
        lower_nest(k, nests.items[i]->border ? &border : &b, kernel, nests.items[i]);
    kernel_finish(k, kernel_name(l->context, kernel));
    return k;
}
