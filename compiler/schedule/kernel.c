/* Infers, from the root backwards, the box of each producer that one band needs.
 *
 * This is done twice. The nominal box is that of a full band with nothing cut off at the edges, and
 * gives the capacity. The real box lies within it.
 *
 * A ring's scratch holds all that its readers need, but its box is only the last `step` rows of
 * that, and only those ask anything of its own producers. So each stage runs a little ahead of its
 * readers, and the kernel starts some bands before the root has anything to do. */
#include "schedule/kernel.h"
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "schedule/fft_stage.h"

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
    if (leaf == box->summed)
        return size_add(box->summed_low, size_index((int)leaf->value, box->summed_extent));
    if (leaf->kind != SIZE_INDEX || leaf->value >= box->rank)
        return NULL;
    return size_add(box->low[leaf->value], size_index((int)leaf->value, box->extent[leaf->value]));
}

/* With `boxes`, within those instead of the nominal ones. */
static bool find_span(const Kernel *kernel, const Box *boxes, int count, const Value *value,
                      int axis, Size *low, Size *end)
{
    *low = *end = NULL;
    for (int i = 0; i < count; i++) {
        const Formula *reader = kernel->stages[i].formula;
        const Box *box = boxes ? &boxes[i] : &kernel->stages[i].nominal;
        for (int k = 0; k < reader->terms.count; k++) {
            const Term *term = reader->terms.items[k];
            if (term->source != value)
                continue;
            Size index = size_rewrite(term->map.index[axis], index_in_box, (void *)box);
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

bool kernel_reads(const Kernel *kernel, int count, const Value *value, int axis, Size *low,
                  Size *end)
{
    return find_span(kernel, NULL, count, value, axis, low, end);
}

int kernel_last_reader(const Kernel *kernel, const Value *value)
{
    for (int i = 0; i < kernel->stage_count; i++)
        for (int k = 0; k < kernel->stages[i].formula->terms.count; k++)
            if (kernel->stages[i].formula->terms.items[k]->source == value)
                return i;
    return -1;
}

static bool varies_by_band(const Kernel *kernel, Size size)
{
    for (int i = 0; i < kernel->counters.count; i++)
        if (size_contains(size, kernel->counters.items[i]))
            return true;
    return false;
}

static Size last_counter(const Kernel *kernel)
{
    return kernel->counters.count ? kernel->counters.items[kernel->counters.count - 1] : NULL;
}

/* Gives where a band starts along an axis that is `dim` long. */
static Size add_counter(Context *context, Kernel *kernel, Size dim, int64_t tile, int64_t warm_up)
{
    Size bands = size_div_up_int(dim, tile), count = size_add_int(bands, warm_up);
    Size counter = size_symbol(context, "band", size_range(size_index(0, count)));
    counter->symbol->limit = size_is_constant(count) ? NULL : size_add_int(count, -1);
    size_tune_for(counter, warm_up + (size_typical(bands) > 2)); /* a band that no edge cuts */
    PUSH(context, kernel->counters, counter);
    PUSH(context, kernel->counts, count);
    return size_mul_int(size_add_int(counter, -warm_up), tile);
}

static void carry_sum(Context *context, Kernel *kernel, int number)
{
    KernelStage *root = &kernel->stages[0];
    int64_t tile = kernel->tiling.carry[number];
    Box *box = &root->nominal;
    box->summed = root->formula->summed.items[number];
    Size dim = box->summed->operands[0];
    box->summed_low = add_counter(context, kernel, size_max_int(dim, 1), tile, kernel->warm_up);
    box->summed_extent = size_constant(context, tile);
    root->box = *box;
    root->box.summed_extent = size_min_int(size_sub(dim, box->summed_low), tile);
    kernel->is_serial = true;
}

static void tile_root(Context *context, Kernel *kernel)
{
    KernelStage *root = &kernel->stages[0];
    const Value *domain = root->formula->domain;
    root->nominal = root->box = box_whole(context, &domain->shape);
    root->moving_axis = NO_AXIS;
    for (int i = 0; i < root->formula->summed.count && i < MAX_RANK; i++) {
        if (kernel->tiling.carry[i]) {
            carry_sum(context, kernel, i);
            return;
        }
    }
    for (int depth = 0; depth < domain->shape.rank; depth++) {
        int axis = value_axis_at(domain, depth);
        if (kernel->tiling.tile[axis] && !size_is(domain->shape.dims[axis], 1))
            root->moving_axis = axis;
    }
    for (int depth = 0; depth < domain->shape.rank; depth++) {
        int axis = value_axis_at(domain, depth);
        int64_t tile = kernel->tiling.tile[axis];
        Size dim = domain->shape.dims[axis];
        if (!tile || size_is(dim, 1))
            continue;
        root->nominal.low[axis] = root->box.low[axis] = add_counter(
            context, kernel, dim, tile, axis == root->moving_axis ? kernel->warm_up : 0);
        root->nominal.extent[axis] = size_constant(context, tile);
        root->box.extent[axis] = size_min_int(size_sub(dim, root->box.low[axis]), tile);
        root->step = tile;
    }
}

static Kernel outline(Context *context, KernelStage *stages, Formula *root, const Tiling *tiling,
                      int64_t warm_up)
{
    Kernel kernel = {.tiling = *tiling, .stage_count = 1, .stages = stages, .warm_up = warm_up};
    stages[0] = (KernelStage){.formula = root};
    tile_root(context, &kernel);
    return kernel;
}

Kernel kernel_outline(Context *context, KernelStage *stages, Formula *root, const Tiling *tiling)
{
    return outline(context, stages, root, tiling, 0);
}

/* Whether the box moves forwards with the last counter, by one amount and along one axis. */
static void find_motion(const Kernel *kernel, KernelStage *stage)
{
    Size counter = last_counter(kernel);
    int moving = NO_AXIS, count = 0;
    for (int axis = 0; counter && axis < stage->nominal.rank; axis++) {
        if (size_contains(stage->nominal.low[axis], counter)) {
            moving = axis;
            count++;
        }
    }
    if (count != 1)
        return;
    Size low = stage->nominal.low[moving], extent = stage->nominal.extent[moving];
    Size step = size_coefficient(low, counter);
    if (!step || !size_is_constant(step) || step->value <= 0 || !size_is_constant(extent) ||
        !size_is_constant(size_sub(low, size_mul(step, counter))))
        return;
    stage->moving_axis = moving;
    stage->step = step->value;
    stage->overlaps = extent->value > step->value;
}

const KernelStage *kernel_add_outline(Context *context, Kernel *kernel, Formula *producer)
{
    int number = kernel->stage_count++;
    KernelStage *stage = &kernel->stages[number];
    const Value *value = producer->root;
    *stage = (KernelStage){.formula = producer, .capacity = value->shape, .moving_axis = NO_AXIS};
    stage->nominal = box_whole(context, &value->shape);
    for (int axis = 0; axis < value->shape.rank - fft_own_axes(value); axis++) {
        Size low, end;
        if (!kernel->counters.count || !kernel_reads(kernel, number, value, axis, &low, &end) ||
            !varies_by_band(kernel, low) || varies_by_band(kernel, size_sub(end, low)))
            continue;
        set_span(&stage->nominal, axis, low, end);
        stage->capacity.dims[axis] = stage->nominal.extent[axis];
    }
    memcpy((void *)stage->origin, (const void *)stage->nominal.low, sizeof stage->origin);
    find_motion(kernel, stage);
    stage->is_ring = stage->overlaps && kernel->tiling.rings >> number & 1;
    if (stage->is_ring) {
        int axis = stage->moving_axis;
        int64_t kept = stage->capacity.dims[axis]->value - stage->step;
        stage->nominal.low[axis] = size_add_int(stage->origin[axis], kept);
        stage->nominal.extent[axis] = size_constant(context, stage->step);
        kernel->has_rings = kernel->is_serial = true;
    }
    return stage;
}

int64_t ring_warm_up(const Kernel *kernel, const KernelStage *ring)
{
    Size first = size_sub(ring->nominal.low[ring->moving_axis],
                          size_mul_int(last_counter(kernel), ring->step));
    return divide_up(max_int(first->value, 0), ring->step);
}

/* Each stage computes no more than its readers' real boxes need. */
static void find_real_boxes(Context *context, Kernel *kernel)
{
    Box *computed = NEW_ARRAY(context, Box, kernel->stage_count);
    computed[0] = box_inside(kernel->stages[0].formula, &kernel->stages[0].box);
    for (int i = 1; i < kernel->stage_count; i++) {
        KernelStage *stage = &kernel->stages[i];
        const Value *value = stage->formula->root;
        stage->box = box_whole(context, &value->shape);
        for (int axis = 0; axis < value->shape.rank; axis++) {
            Size low = stage->nominal.low[axis], end = size_add(low, stage->nominal.extent[axis]);
            Size real_low, real_end;
            if (!varies_by_band(kernel, low))
                continue;
            /* Intervals are not exact, so the nominal box is imposed rather than assumed. A ring's
             * rows serve later bands, so with rings it stands. */
            if (!kernel->has_rings &&
                find_span(kernel, computed, i, value, axis, &real_low, &real_end)) {
                low = size_max(real_low, low);
                end = size_min(real_end, end);
            }
            set_span(&stage->box, axis, size_max_int(low, 0),
                     size_min(end, value->shape.dims[axis]));
            if (!kernel->has_rings)
                stage->origin[axis] = stage->box.low[axis];
        }
        computed[i] = box_inside(stage->formula, &stage->box);
    }
}

Kernel *kernel_with_tiling(Context *context, Formula *const *formulas, int count,
                           const Tiling *tiling)
{
    Kernel *kernel = NEW(context, Kernel);
    KernelStage *stages = NEW_ARRAY(context, KernelStage, count);
    for (int64_t missing = 1, warm_up = 0; missing; warm_up += missing) {
        *kernel = outline(context, stages, formulas[0], tiling, warm_up);
        missing = 0;
        for (int i = 1; i < count; i++)
            if (kernel_add_outline(context, kernel, formulas[i])->is_ring)
                missing = max_int(missing, ring_warm_up(kernel, &stages[i]));
    }
    find_real_boxes(context, kernel);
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
    Tiling tiling = {0};
    memcpy(tiling.tile, root->placement.band, sizeof tiling.tile);
    memcpy(tiling.carry, root->placement.carry, sizeof tiling.carry);
    for (int i = 1; i < count; i++)
        tiling.rings |= (uint64_t)formulas[i]->root->placement.is_ring << i;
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
