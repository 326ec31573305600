/* Rearranges the constants that a nest reads into the order in which it reads them: a panel for
 * each tile's vectors, and within it each step of the sum. Edges are padded with zeros. */
#include "cost/byte_pairs.h"
#include "cost/estimate.h"
#include "lower/nest_emitter.h"

#include <string.h>

/* One axis of the packed array: `count` values of a leaf, `step` apart. */
typedef struct {
    int leaf;
    int64_t count, step;
} Digit;

typedef struct {
    const Nest *nest;
    int leaf_count;
    Size leaves[MAX_LEAVES];
    int64_t values[MAX_LEAVES];
    int digit_count;
    Digit digits[MAX_LEAVES + 4];
} Packing;

static int leaf_number(const Packing *p, Size leaf)
{
    for (int i = 0; i < p->leaf_count; i++)
        if (p->leaves[i] == leaf)
            return i;
    return -1;
}

static int64_t value_of_leaf(Size leaf, void *data)
{
    const Packing *p = data;
    return p->values[leaf_number(p, leaf)];
}

static int64_t leaf_limit(const Packing *p, int leaf)
{
    return size_range(p->leaves[leaf]).high + 1;
}

typedef struct {
    const Access *access;
    const Array *source;
    char *next;
    int64_t strides[MAX_LEAVES], limits[MAX_LEAVES];
    bool is_linear;
} Copy;

static void copy_digits(Packing *p, Copy *copy, int depth, int64_t offset, bool is_inside)
{
    size_t bytes = (size_t)dtype_bytes(copy->source->dtype);
    const Digit *digit = &p->digits[depth];
    int64_t first = p->values[digit->leaf], available = array_count(copy->source);
    for (int64_t i = 0; i < digit->count; i++) {
        p->values[digit->leaf] = first + i * digit->step;
        bool inside = is_inside && p->values[digit->leaf] < copy->limits[digit->leaf];
        int64_t at = offset + i * digit->step * copy->strides[digit->leaf];
        if (depth + 1 < p->digit_count) {
            copy_digits(p, copy, depth + 1, at, inside);
            continue;
        }
        if (inside && !copy->is_linear) {
            inside = !copy->access->guard || size_evaluate(copy->access->guard, value_of_leaf, p);
            at = size_evaluate(copy->access->offset, value_of_leaf, p);
        }
        const char *from = (const char *)copy->source->data + at * (int64_t)bytes;
        if (inside && at >= 0 && at < available)
            memcpy(copy->next, from, bytes == 4 ? 4 : bytes);
        copy->next += bytes;
    }
    p->values[digit->leaf] = first;
}

static void add_digit(Packing *p, Size leaf, int64_t step, int64_t count)
{
    int number = leaf_number(p, leaf);
    if (number >= 0)
        p->digits[p->digit_count++] =
            (Digit){number, count ? count : divide_up(leaf_limit(p, number), step), step};
}

/* Padding a long group would waste flash. The activations of a short last group are masked, so its
 * weights may instead run on into the next row. */
static bool overlaps_rows(const Nest *nest, const Term *term)
{
    return term->is_summed && nest->tile.lanes_in_pass &&
           !size_is(size_mod_int(nest_extent(nest, nest->axis_count - 1), nest->tile.group), 0);
}

/* The elements of the source from one value of a digit to the next, or 0 if that varies. */
static int64_t source_step(const Packing *p, const Term *term, const Digit *digit)
{
    Size stride = size_coefficient(p->nest->accesses[term->id].offset, p->leaves[digit->leaf]);
    return stride && size_is_constant(stride) ? stride->value * digit->step : 0;
}

/* The digits so far pick a panel. In the order of the source they give the same bytes however a
 * schedule has cut the result into bands. */
static void order_panels_as_source(Packing *p, const Term *term)
{
    for (int i = 1; i < p->digit_count; i++) {
        Digit digit = p->digits[i];
        int at = i;
        for (; at > 0 && source_step(p, term, &p->digits[at - 1]) < source_step(p, term, &digit);
             at--)
            p->digits[at] = p->digits[at - 1];
        p->digits[at] = digit;
    }
}

static void order_digits(Packing *p, const Term *term)
{
    const Nest *nest = p->nest;
    const Tile *tile = &nest->tile;
    Size vector = nest->axes[tile->vector_axis], inner = nest->axes[nest->axis_count - 1];
    int64_t width = term->is_summed ? tile_panel_width(nest) : tile->lanes * tile->vectors;
    bool is_common = term->is_summed && tile_has_common_panels(nest, tile);
    int64_t group = is_common && tile->adds_pairs ? PAIR_STEP : max_int(tile->group, 1);
    bool vector_is_summed = tile->vector_axis >= nest->parallel_count;
    for (int i = 0; i < p->leaf_count; i++)
        if (p->leaves[i]->kind == SIZE_SYMBOL)
            add_digit(p, p->leaves[i], 1, 0);
    for (int axis = 0; axis < nest->parallel_count; axis++)
        if (axis != tile->vector_axis)
            add_digit(p, nest->axes[axis], 1, 0);
    if (overlaps_rows(nest, term)) {
        add_digit(p, vector, 1, round_up(size_range(vector).high + 1, tile->lanes));
        for (int axis = nest->parallel_count; axis < nest->axis_count; axis++)
            add_digit(p, nest->axes[axis], 1, 0);
        return;
    }
    if (!vector_is_summed)
        add_digit(p, vector, width,
                  tile->lanes_in_pass ? round_up(size_range(vector).high + 1, tile->lanes) / width
                                      : 0);
    if (is_common)
        order_panels_as_source(p, term);
    for (int axis = nest->parallel_count; axis < nest->axis_count; axis++)
        if (axis != tile->vector_axis)
            add_digit(p, nest->axes[axis], nest->axes[axis] == inner ? group : 1, 0);
    if (tile->adds_pairs && !is_common) {
        add_digit(p, vector, tile->lanes, tile->vectors);
        add_digit(p, inner, PAIR_STEP, group / PAIR_STEP);
        width = tile->lanes;
        group = PAIR_STEP;
    }
    if (tile->order == DOT_IN_HALVES) {
        add_digit(p, vector, tile->lanes, tile->vectors);
        add_digit(p, inner, 2, 2);
        width = tile->lanes;
    }
    add_digit(p, vector, 1,
              vector_is_summed ? round_up(size_range(vector).high + 1, tile->lanes) : width);
    if (group > 1)
        add_digit(p, inner, 1, tile->order == DOT_IN_ORDER ? group : 2);
    if (tile->order == DOT_EVEN_FIRST)
        add_digit(p, inner, 2, 2);
}

static Address add_weights(KernelBuilder *k, const Term *term, const void *data, int64_t bytes)
{
    const char *name = term->source->node->attributes.constant->name;
    k->step.weight_bytes += bytes;
    return (Address){.weight_offset = weights_add(k->lowering, name, data, bytes)};
}

static Address pack(KernelBuilder *k, Nest *nest, const Term *term)
{
    Access *access = &nest->accesses[term->id];
    Packing p = {.nest = nest};
    p.leaf_count = access_leaves(access, p.leaves);
    order_digits(&p, term);

    Copy copy = {
        .access = access, .source = value_array(term->source), .is_linear = !access->guard};
    for (int i = 0; i < p.leaf_count; i++) {
        Size stride = size_coefficient(access->offset, p.leaves[i]);
        copy.is_linear &= stride && size_is_constant(stride);
        copy.strides[i] = copy.is_linear ? stride->value : 0;
        copy.limits[i] = leaf_limit(&p, i);
    }
    Size offset = size_constant(nest->context, 0);
    int64_t count = 1, bytes = dtype_bytes(term->dtype);
    int64_t tile_width = (int64_t)nest->tile.lanes * nest->tile.vectors;
    int64_t width = tile_has_common_panels(nest, &nest->tile) ? tile_panel_width(nest) : tile_width;
    for (int i = p.digit_count - 1; i >= 0; i--) {
        const Digit *digit = &p.digits[i];
        Size value = size_mod_int(size_div_int(p.leaves[digit->leaf], digit->step), digit->count);
        offset = size_add(offset, size_mul_int(value, count));
        if (p.leaves[digit->leaf] == nest->axes[nest->tile.vector_axis] && digit->step > 1 &&
            digit->step == width && is_in_inner_sum(nest, term) && nest->tile.panels_outside) {
            nest->streamed = term;
            nest->panel_bytes =
                size_constant(nest->context, count * bytes * divide_up(tile_width, width));
        }
        count *= digit->count;
    }
    count += overlaps_rows(nest, term) ? nest->tile.group : 0;
    char *packed = copy.next = allocate(nest->context, (size_t)count, (size_t)bytes);
    copy_digits(&p, &copy, 0, size_evaluate(access->offset, value_of_leaf, &p), true);
    if (nest->tile.adds_pairs && term->is_summed)
        set_aside_weights(k, nest, (int8_t *)packed, count);

    access->offset = offset;
    access->guard = NULL;
    access->is_packed = true;
    return add_weights(k, term, packed, count * bytes);
}

static Address turn(KernelBuilder *k, Nest *nest, const Term *term)
{
    const Array *array = value_array(term->source);
    Size strides[MAX_RANK];
    nest_turned_strides(nest, term, strides);
    int64_t count = 1, bytes = dtype_bytes(term->dtype);
    for (int axis = 0; axis < array->rank; axis++)
        count += (array->dims[axis] - 1) * strides[axis]->value;
    char *turned = allocate(nest->context, (size_t)count, (size_t)bytes);
    for (int64_t i = 0, total = array_count(array); i < total; i++) {
        int64_t at = 0, rest = i;
        for (int axis = array->rank - 1; axis >= 0; rest /= array->dims[axis--])
            at += rest % array->dims[axis] * strides[axis]->value;
        memcpy(turned + at * bytes, (const char *)array->data + i * bytes, (size_t)bytes);
    }
    return add_weights(k, term, turned, count * bytes);
}

struct PackedTable {
    Address address;
    Size offset; /* in terms of the leaves, which are the digits of an element's plain offset */
    int leaf_count;
    Size leaves[MAX_LEAVES];
    int64_t strides[MAX_LEAVES];
    Size element; /* while it is being looked up */
};

const PackedTable *pack_table(Lowering *l, Nest *nest, const Term *term)
{
    const Access *access = &nest->accesses[term->id];
    PackedTable *table = NEW(l->context, PackedTable);
    table->leaf_count = access_leaves(access, table->leaves);
    Size rest = access->offset;
    int64_t covered = 1;
    for (int round = 0; round < table->leaf_count; round++) {
        for (int i = 0; i < table->leaf_count; i++) {
            Size stride = size_coefficient(rest, table->leaves[i]);
            if (!stride || !size_is(stride, covered))
                continue;
            table->strides[i] = covered;
            covered *= size_range(table->leaves[i]).high + 1;
            rest = size_sub(rest, size_mul(stride, table->leaves[i]));
        }
    }
    if (nest->tile.adds_pairs) /* which takes some weights out of their panels */
        return NULL;
    if (access->guard || !size_is(rest, 0) || covered < array_count(value_array(term->source)))
        return NULL;
    table->address = pack(&(KernelBuilder){.lowering = l}, nest, term);
    table->offset = access->offset;
    return table;
}

static Size digit_of_element(Size leaf, void *data)
{
    const PackedTable *table = data;
    int i = 0;
    while (table->leaves[i] != leaf)
        i++;
    return size_mod_int(size_div_int(table->element, table->strides[i]), size_range(leaf).high + 1);
}

static Address look_up_in(PackedTable table, Access *access)
{
    table.element = access->offset;
    access->offset = size_rewrite(table.offset, digit_of_element, &table);
    return table.address;
}

void nest_place_constants(KernelBuilder *k, Nest *nest)
{
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Term *term = nest->formula->terms.items[i];
        Access *access = &nest->accesses[i];
        if (term->kind != TERM_LOAD || access->pointer)
            continue;
        Address address;
        const PackedTable *table =
            table_get_pointer(k->lowering->tables, term->source->node->attributes.constant);
        if (table && is_looked_up(nest->formula, term)) {
            address = look_up_in(*table, access);
        } else if (access->is_turned) {
            address = turn(k, nest, term);
        } else if (tile_packs(nest, term)) {
            address = pack(k, nest, term);
        } else {
            address = address_of(k->lowering, term->source);
            k->step.weight_bytes += (int64_t)array_bytes(value_array(term->source));
        }
        access->pointer = kernel_pointer(k, address);
    }
}
