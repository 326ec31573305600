/* Finds a nest's axes. Index maps become offsets; an axis is split where that removes a division
 * from them, and neighbours merge where every offset runs straight through both. */
#include "schedule/nest.h"
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "schedule/strides.h"

#include <stdlib.h>

static int access_count(const Nest *nest)
{
    return nest->formula->terms.count + 1;
}

/* The sizes that depend on the axes, numbered from 0. Any may be NULL. */
static int size_count(const Nest *nest)
{
    return 2 * access_count(nest) + 1;
}

static Size *size_number(Nest *nest, int number)
{
    if (number == 2 * access_count(nest))
        return &nest->sum_guard;
    Access *access = &nest->accesses[number / 2];
    return number % 2 ? &access->guard : &access->offset;
}

/* The axis of a load's source that runs along the rows of the formula's domain, or -1. */
static int axis_along_rows(const Formula *formula, const Term *term)
{
    int inner = value_inner_axis(formula->domain), found = -1;
    for (int axis = 0; inner >= 0 && axis < term->map.rank; axis++) {
        Size slot = size_index(inner, formula->domain->shape.dims[inner]);
        Size step = size_coefficient(term->map.index[axis], slot);
        if (!step || (!size_is(step, 0) && (!size_is(step, 1) || found >= 0)))
            return -1;
        found = size_is(step, 1) ? axis : found;
    }
    return found;
}

void nest_turned_strides(const Nest *nest, const Term *term, Size *strides)
{
    Value turned = {
        .dtype = term->dtype, .shape = term->source->shape, .placement.has_order = true};
    int inner = axis_along_rows(nest->formula, term), rank = turned.shape.rank;
    for (int depth = 0; depth < rank; depth++)
        turned.placement.order[depth] =
            (int8_t)(depth == rank - 1 ? inner : depth + (depth >= inner));
    layout_strides(nest->target, nest->context, &turned, &turned.shape, false, strides);
}

static Access turned_access(const Nest *nest, const Term *term)
{
    Access access = {
        .offset = size_constant(nest->context, 0), .guard = term->map.condition, .is_turned = true};
    Size strides[MAX_RANK];
    nest_turned_strides(nest, term, strides);
    for (int i = 0; i < term->map.rank; i++)
        access.offset = size_add(access.offset, size_mul(term->map.index[i], strides[i]));
    return access;
}

Size kernel_offset(Context *context, const Target *target, const Kernel *kernel, const Value *value,
                   const Size *index)
{
    Size offset = size_constant(context, 0), strides[MAX_RANK];
    const KernelStage *band = kernel_band_of(kernel, value);
    if (band)
        layout_strides(target, context, value, &band->capacity, false, strides);
    else if (value_array(value))
        layout_strides(target, context, &(Value){.dtype = value->dtype}, &value->shape, true,
                       strides);
    else
        layout_strides(target, context, value, &value->shape, value->placement.is_dense, strides);
    for (int i = 0; i < value->shape.rank; i++)
        offset = size_add(
            offset, size_mul(band ? size_sub(index[i], band->origin[i]) : index[i], strides[i]));
    return offset;
}

static Access access_to(Nest *nest, const Kernel *kernel, const Value *value, const Map *map)
{
    return (Access){.offset = kernel_offset(nest->context, nest->target, kernel, value, map->index),
                    .guard = map->condition,
                    .is_aligned = kernel_band_of(kernel, value) || value_array(value) ||
                                  value->placement.space == SPACE_ARENA};
}

static Access banded_access(const Nest *nest)
{
    Size in_run = size_sub(nest->formula->summed.items[0], nest->run.entry[0]);
    return (Access){.offset = size_add(nest->run.entry[2], in_run), .is_banded = true};
}

typedef struct {
    int count;
    Size from[MAX_RANK + 1], to[MAX_RANK + 1];
} Substitution;

static Size substitute_leaf(Size leaf, void *data)
{
    const Substitution *s = data;
    for (int i = 0; i < s->count; i++)
        if (s->from[i] == leaf)
            return s->to[i];
    return NULL;
}

static Size substitute(Size size, const Substitution *s)
{
    return size && size->has_index ? size_rewrite(size, substitute_leaf, (void *)s) : size;
}

static void substitute_all(Nest *nest, const Substitution *s)
{
    for (int i = 0; i < size_count(nest); i++)
        *size_number(nest, i) = substitute(*size_number(nest, i), s);
}

static Size new_axis(Nest *nest, Size extent)
{
    return size_index(nest->slot_count++, extent);
}

static void insert_axis(Nest *nest, int position, Size axis, bool is_parallel)
{
    for (int i = nest->axis_count++; i > position; i--)
        nest->axes[i] = nest->axes[i - 1];
    nest->axes[position] = axis;
    nest->parallel_count += is_parallel;
}

static int count_divisions(Size size)
{
    if (!size || !size->has_index || size->kind == SIZE_INDEX)
        return 0;
    int count = size->kind == SIZE_DIV || size->kind == SIZE_MOD;
    for (int i = 0; i < size->count; i++)
        count += count_divisions(size->operands[i]);
    return count;
}

static bool try_split(Nest *nest, int axis, Size inner_extent)
{
    Size extent = nest_extent(nest, axis);
    if (size_is(inner_extent, 1) || inner_extent == extent || size_range(inner_extent).low < 0 ||
        !size_is(size_mod(extent, inner_extent), 0))
        return false;
    Size outer = new_axis(nest, size_div(extent, inner_extent));
    Size inner = new_axis(nest, inner_extent);
    Substitution s = {1, {nest->axes[axis]}, {size_add(size_mul(outer, inner_extent), inner)}};
    int gain = 0;
    for (int i = 0; i < size_count(nest); i++) {
        Size size = *size_number(nest, i);
        gain += count_divisions(size) - count_divisions(substitute(size, &s));
    }
    if (gain <= 0 || size_is_constant(outer))
        return false;
    substitute_all(nest, &s);
    nest->axes[axis] = inner;
    nest->block_axes += axis >= first_block_axis(nest);
    insert_axis(nest, axis, outer, axis < nest->parallel_count);
    return true;
}

static bool split_for(Nest *nest, Size size)
{
    if (!size || !size->has_index || size->kind == SIZE_INDEX)
        return false;
    for (int i = 0; i < size->count; i++)
        if (split_for(nest, size->operands[i]))
            return true;
    if ((size->kind != SIZE_DIV && size->kind != SIZE_MOD) || size->operands[1]->has_index)
        return false;
    for (int axis = 0; axis < nest->axis_count; axis++) {
        Size step = size_coefficient(size->operands[0], nest->axes[axis]);
        if (step && !size_is(step, 0) && !step->has_index &&
            size_is(size_mod(size->operands[1], step), 0) &&
            try_split(nest, axis, size_div(size->operands[1], step)))
            return true;
    }
    return false;
}

static void split_axes(Nest *nest)
{
    for (int i = 0; i < size_count(nest) && nest->axis_count < MAX_AXES; i++)
        if (split_for(nest, *size_number(nest, i)))
            i = -1;
}

static int64_t distance(const Access *access, Size axis)
{
    int64_t step =
        llabs(size_typical_at(access->offset, (int)axis->value, 1) - size_typical(access->offset));
    return step ? step : INT64_MAX;
}

/* The longest strides outermost. */
static void sort_axes(Nest *nest, int begin, int end, const Access *by)
{
    for (int i = begin + 1; i < end; i++) {
        Size axis = nest->axes[i];
        int at = i;
        for (; at > begin && distance(by, nest->axes[at - 1]) < distance(by, axis); at--)
            nest->axes[at] = nest->axes[at - 1];
        nest->axes[at] = axis;
    }
}

static const Access *main_summed_load(const Nest *nest)
{
    const Access *best = NULL;
    double best_count = -1;
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Term *term = nest->formula->terms.items[i];
        if (!term->is_summed || !term->source)
            continue;
        double count = value_array(term->source) ? 0 : shape_typical_count(&term->source->shape);
        if (count > best_count) {
            best = &nest->accesses[i];
            best_count = count;
        }
    }
    return best;
}

static bool try_merge(Nest *nest, int outer_axis)
{
    Size outer = nest->axes[outer_axis], inner = nest->axes[outer_axis + 1];
    Size merged = new_axis(nest, size_mul(outer->operands[0], inner->operands[0]));
    Substitution forward = {2, {outer, inner}, {size_constant(nest->context, 0), merged}};
    Substitution back = {1, {merged}, {size_add(size_mul(outer, inner->operands[0]), inner)}};
    for (int i = 0; i < size_count(nest); i++) {
        Size size = *size_number(nest, i);
        if (substitute(substitute(size, &forward), &back) != size)
            return false;
    }
    substitute_all(nest, &forward);
    nest->parallel_count -= outer_axis < nest->parallel_count;
    nest->block_axes -= outer_axis >= first_block_axis(nest);
    nest->axis_count--;
    for (int i = outer_axis; i < nest->axis_count; i++)
        nest->axes[i] = i == outer_axis ? merged : nest->axes[i + 1];
    return true;
}

static uint64_t axes_of(const Nest *nest, Size size)
{
    uint64_t mask = 0;
    if (!size || !size->has_index)
        return 0;
    for (int i = 0; i < nest->axis_count; i++)
        mask |= (uint64_t)size_contains(size, nest->axes[i]) << i;
    for (int i = 0; i < nest->formula->lookups.count; i++) {
        const Lookup *lookup = &nest->formula->lookups.items[i];
        if (!size_is_constant(lookup->index) && size_contains(size, lookup->index))
            mask |= nest->accesses[lookup->term->id].axes;
    }
    return mask;
}

static void find_dependences(Nest *nest)
{
    for (int i = 0; i < access_count(nest); i++) {
        Access *access = &nest->accesses[i];
        access->axes = axes_of(nest, access->offset) | axes_of(nest, access->guard);
        if (access == nest->store)
            break;
        const Term *term = nest->formula->terms.items[i];
        for (int k = 0; k < term->operand_count; k++)
            access->axes |= nest->accesses[term->operands[k]->id].axes;
        int outside = term == nest->formula->sum ? nest->parallel_count : first_block_axis(nest);
        if (term->kind == TERM_SUM)
            access->axes = outside ? UINT64_MAX >> (64 - outside) : 0;
    }
}

/* If the sum's only use is to have a constant added, that addition. */
static const Term *find_biased(const Formula *formula)
{
    const Term *user = NULL;
    int uses = formula->result == formula->sum;
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = formula->terms.items[i];
        for (int k = 0; k < term->operand_count; k++) {
            uses += term->operands[k] == formula->sum;
            user = term->operands[k] == formula->sum ? term : user;
        }
    }
    if (uses != 1 || !user || formula->lookups.count || formula->sum->element != ELEMENT_ADD ||
        user->element != ELEMENT_ADD)
        return NULL;
    const Value *bias = user->operands[user->operands[0] == formula->sum]->source;
    return bias && value_array(bias) ? user : NULL;
}

/* `turned` is a load of a constant, or NULL. */
static Nest *build(Context *context, const Target *target, const Kernel *kernel,
                   const Formula *formula, const Box *box, const RunLoop *run, const Term *turned)
{
    Nest *nest = NEW(context, Nest);
    *nest = (Nest){.context = context,
                   .target = target,
                   .formula = formula,
                   .run = *run,
                   .slot_count = formula->slot_count,
                   .accesses = NEW_ARRAY(context, Access, formula->terms.count + 1),
                   .sum_guard = formula->sum_condition};
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = formula->terms.items[i];
        if (term == turned)
            nest->accesses[i] = turned_access(nest, term);
        else if (term == formula->banded)
            nest->accesses[i] = banded_access(nest);
        else if (term->source)
            nest->accesses[i] = access_to(nest, kernel, term->source, &term->map);
        else
            nest->accesses[i] = (Access){.offset = term->size};
    }
    nest->store = &nest->accesses[formula->terms.count];
    *nest->store = access_to(nest, kernel, formula->root, &formula->store);

    Substitution into_box = {.count = box->rank};
    for (int i = 0; i < box->rank; i++) {
        Size axis = new_axis(nest, box->extent[i]);
        into_box.from[i] = size_index(i, formula->domain->shape.dims[i]);
        into_box.to[i] = size_add(box->low[i], axis);
        if (!size_is_constant(axis))
            insert_axis(nest, nest->axis_count, axis, true);
    }
    for (int i = 0; i < formula->summed.count; i++) {
        Size axis = formula->summed.items[i];
        if (axis == box->summed) {
            axis = new_axis(nest, box->summed_extent);
            into_box.from[into_box.count] = box->summed;
            into_box.to[into_box.count++] = size_add(box->summed_low, axis);
        }
        if (!size_is_constant(axis))
            insert_axis(nest, nest->axis_count, axis, false);
    }
    nest->block_axes = formula->block_indices;
    substitute_all(nest, &into_box);

    split_axes(nest);
    if (!formula->is_ordered)
        sort_axes(nest, 0, nest->parallel_count, nest->store);
    if (main_summed_load(nest) && !nest->block_axes)
        sort_axes(nest, nest->parallel_count, nest->axis_count, main_summed_load(nest));
    for (int i = nest->axis_count - 2; i >= 0; i--)
        if (i + 1 != nest->parallel_count && i + 1 != first_block_axis(nest))
            try_merge(nest, i);
    find_dependences(nest);
    nest->biased = formula->sum ? find_biased(formula) : NULL;
    return nest;
}

Nest *nest_new(Context *context, const Target *target, const Kernel *kernel, const Formula *formula,
               const Box *box, const RunLoop *run)
{
    Nest *nest = build(context, target, kernel, formula, box, run, NULL);
    for (int i = 0; i < formula->terms.count && nest->target->vector_bytes; i++) {
        const Term *term = formula->terms.items[i];
        int axis = term->is_summed && term->source && value_array(term->source)
                       ? axis_along_rows(formula, term)
                       : -1;
        if (axis >= 0 && axis < term->map.rank - 1 && !formula->lookups.count && !formula->banded &&
            !nest_can_pack(nest, term))
            return build(context, target, kernel, formula, box, run, term);
    }
    return nest;
}

Size nest_stride(const Nest *nest, const Access *access, int axis)
{
    for (int i = 0; i < nest->formula->lookups.count; i++) {
        const Lookup *lookup = &nest->formula->lookups.items[i];
        if (varies_along(&nest->accesses[lookup->term->id], axis) &&
            !size_is_constant(lookup->index) && size_contains(access->offset, lookup->index))
            return NULL;
    }
    return size_coefficient(access->offset, nest->axes[axis]);
}

bool nest_has_unit_stride(const Nest *nest, const Access *access, int axis)
{
    Size stride = axis == NO_AXIS ? NULL : nest_stride(nest, access, axis);
    return stride && size_is(stride, 1);
}

int64_t typical_extent(const Nest *nest, int axis)
{
    return axis == NO_AXIS ? 1 : max_int(size_typical(nest_extent(nest, axis)), 1);
}

typedef struct {
    Size *items;
    int count; /* or -1 */
} Leaves;

static void note_leaf(Size leaf, void *data)
{
    Leaves *leaves = data;
    for (int i = 0; i < leaves->count; i++)
        if (leaves->items[i] == leaf)
            return;
    if (leaves->count < 0 || leaves->count == MAX_LEAVES)
        leaves->count = -1;
    else
        leaves->items[leaves->count++] = leaf;
}

int access_leaves(const Access *access, Size *leaves)
{
    Leaves found = {leaves, 0};
    size_visit_leaves(access->offset, note_leaf, &found);
    if (access->guard)
        size_visit_leaves(access->guard, note_leaf, &found);
    return found.count;
}

bool nest_can_pack(const Nest *nest, const Term *term)
{
    const Array *array = term->source ? value_array(term->source) : NULL;
    if (!array || nest->accesses[term->id].is_turned || nest->accesses[term->id].is_banded)
        return false;
    Size leaves[MAX_LEAVES];
    int leaf_count = access_leaves(&nest->accesses[term->id], leaves);
    double count = 1;
    for (int i = 0; i < leaf_count; i++) {
        Range range = size_range(leaves[i]);
        for (int k = 0; k < nest->formula->lookups.count; k++)
            if (nest->formula->lookups.items[k].index == leaves[i])
                return false;
        if (range.low < 0)
            return false;
        count *= (double)range.high + 1;
    }
    return leaf_count >= 0 && count <= costs.packing_growth * (double)array_count(array) +
                                           costs.packing_slack_elements;
}
