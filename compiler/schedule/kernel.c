/* Infers, from the root backwards, the box of each producer that one band needs.
 *
 * This is done twice. The nominal box is that of a full band with nothing cut off at the edges, and
 * gives the capacity. The real box lies within it. */
#include "schedule/kernel.h"
#include "cost/estimate.h"
#include "ir/value_facts.h"

#include <string.h>

Box box_whole(Context *context, const Shape *shape)
{
    Box box = {.rank = shape->rank};
    for (int i = 0; i < shape->rank; i++) {
        box.low[i] = size_constant(context, 0);
        box.extent[i] = shape->dims[i];
    }
    return box;
}

static void set_span(Box *box, int axis, Size low, Size end)
{
    box->low[axis] = low;
    box->extent[axis] = size_max_int(size_sub(end, low), 0);
}

Box box_inside(const Formula *formula, const Box *box)
{
    Box inside = *box;
    for (int i = 0; formula->is_padding && i < box->rank; i++)
        set_span(&inside, i, size_max(box->low[i], formula->inside_low[i]),
                 size_min(size_add(box->low[i], box->extent[i]), formula->inside_high[i]));
    return inside;
}

static Size index_in_box(Size leaf, void *data)
{
    const Box *box = data;
    if (leaf->kind != SIZE_INDEX || leaf->value >= box->rank)
        return NULL;
    return size_add(box->low[leaf->value], size_index((int)leaf->value, box->extent[leaf->value]));
}

/* The span of one axis of stage `producer` that the stages before it read within `boxes`. */
static bool find_span(const Kernel *kernel, const Box *boxes, int producer, int axis, Size *low,
                      Size *end)
{
    *low = *end = NULL;
    for (int i = 0; i < producer; i++) {
        const Formula *reader = kernel->stages[i].formula;
        for (int k = 0; k < reader->terms.count; k++) {
            const Term *term = reader->terms.items[k];
            if (term->source != kernel->stages[producer].formula->root)
                continue;
            Size index = size_rewrite(term->map.index[axis], index_in_box, (void *)&boxes[i]);
            Size lowest = size_lowest(index), highest = size_highest(index);
            if (!lowest || !highest)
                return false;
            highest = size_add_int(highest, 1);
            *low = *low ? size_min(*low, lowest) : lowest;
            *end = *end ? size_max(*end, highest) : highest;
        }
    }
    return *low != NULL;
}

static bool varies_by_band(const Kernel *kernel, Size size)
{
    for (int i = 0; i < kernel->counters.count; i++)
        if (size_contains(size, kernel->counters.items[i]))
            return true;
    return false;
}

static void tile_root(Context *context, Kernel *kernel, const Tiling *tiling, Box *nominal)
{
    KernelStage *root = &kernel->stages[0];
    const Value *domain = root->formula->domain;
    *nominal = root->box = box_whole(context, &domain->shape);
    for (int depth = 0; depth < domain->shape.rank; depth++) {
        int axis = value_axis_at(domain, depth);
        int64_t tile = tiling->tile[axis];
        Size dim = domain->shape.dims[axis];
        if (!tile || size_is(dim, 1))
            continue;
        Size count = size_div_up_int(dim, tile);
        Size counter = size_symbol(context, "band", size_range(size_index(0, count)));
        counter->symbol->limit = size_is_constant(count) ? NULL : size_add_int(count, -1);
        size_tune_for(counter, size_typical(count) > 2); /* a band that no edge cuts */
        PUSH(context, kernel->counters, counter);
        PUSH(context, kernel->counts, count);
        nominal->low[axis] = root->box.low[axis] = size_mul_int(counter, tile);
        nominal->extent[axis] = size_constant(context, tile);
        root->box.extent[axis] = size_min_int(size_sub(dim, root->box.low[axis]), tile);
    }
}

Kernel *kernel_with_tiling(Context *context, Formula *const *formulas, int count,
                           const Tiling *tiling)
{
    Kernel *kernel = NEW(context, Kernel);
    kernel->tiling = *tiling;
    kernel->stage_count = count;
    kernel->stages = NEW_ARRAY(context, KernelStage, count);
    for (int i = 0; i < count; i++)
        kernel->stages[i].formula = formulas[i];
    Box nominal[MAX_STAGES], computed[MAX_STAGES];
    tile_root(context, kernel, tiling, &nominal[0]);
    computed[0] = box_inside(formulas[0], &kernel->stages[0].box);

    for (int i = 1; i < count; i++) {
        KernelStage *stage = &kernel->stages[i];
        const Shape *shape = &formulas[i]->root->shape;
        nominal[i] = stage->box = box_whole(context, shape);
        stage->capacity = *shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            Size low, end, real_low, real_end;
            if (!find_span(kernel, nominal, i, axis, &low, &end) || !varies_by_band(kernel, low) ||
                varies_by_band(kernel, size_sub(end, low)) ||
                !find_span(kernel, computed, i, axis, &real_low, &real_end))
                continue;
            set_span(&nominal[i], axis, low, end);
            stage->capacity.dims[axis] = nominal[i].extent[axis];
            /* Intervals are not exact, so the nominal box is imposed rather than assumed. */
            set_span(&stage->box, axis, size_max_int(size_max(real_low, low), 0),
                     size_min(size_min(real_end, end), shape->dims[axis]));
        }
        computed[i] = box_inside(formulas[i], &stage->box);
    }
    return kernel;
}

/* Appends `formula` after the bands that it reads. */
static void collect(Context *context, Formula *formula, Formula **formulas, int *count)
{
    for (int i = 0; i < formula->terms.count; i++) {
        Value *source = formula->terms.items[i]->source;
        int known = 0;
        while (known < *count && formulas[known]->root != source)
            known++;
        if (source && source->placement.storage == STORAGE_BAND && known == *count)
            collect(context, formula_of(context, source), formulas, count);
    }
    if (*count == MAX_STAGES)
        fail(context, "a kernel has more than %d stages", MAX_STAGES);
    formulas[(*count)++] = formula;
}

int kernel_formulas(Context *context, Value *root, Formula **formulas)
{
    Formula *in_order[MAX_STAGES];
    int count = 0;
    collect(context, formula_of(context, root), in_order, &count);
    for (int i = 0; i < count; i++)
        formulas[i] = in_order[count - 1 - i];
    return count;
}

Kernel *kernel_of(Context *context, Value *root)
{
    Formula *formulas[MAX_STAGES] = {0};
    int count = kernel_formulas(context, root, formulas);
    Tiling tiling;
    memcpy(tiling.tile, root->placement.band, sizeof tiling.tile);
    Kernel *kernel = kernel_with_tiling(context, formulas, count, &tiling);
    if (formulas[0]->is_ordered && kernel->counters.count)
        fail(context, "a scatter whose updates must run in order cannot have bands");
    return kernel;
}

const KernelStage *kernel_band_of(const Kernel *kernel, const Value *value)
{
    for (int i = 1; i < kernel->stage_count; i++)
        if (kernel->stages[i].formula->root == value)
            return &kernel->stages[i];
    return NULL;
}

bool node_is_kernel(const Node *node)
{
    return op_is_formula(node->op) && node->results[0]->placement.storage == STORAGE_BUFFER;
}
