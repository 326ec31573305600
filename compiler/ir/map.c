#include "ir/map.h"

Map map_identity(const Shape *shape)
{
    Map map = {.rank = shape->rank};
    for (int i = 0; i < shape->rank; i++)
        map.index[i] = size_index(i, shape->dims[i]);
    return map;
}

/* Maps axes [to_begin, to_end) onto [from_begin, from_end), which have the same count. */
static void reshape_group(Context *context, Map *map, const Shape *from, int from_begin,
                          int from_end, const Shape *to, int to_begin, int to_end)
{
    Size position = size_constant(context, 0), stride = size_constant(context, 1);
    for (int i = to_begin; i < to_end; i++)
        position = size_add(size_mul(position, to->dims[i]), size_index(i, to->dims[i]));
    while (from_begin < from_end && size_is(from->dims[from_begin], 1))
        map->index[from_begin++] = size_constant(context, 0);
    for (int i = from_end - 1; i >= from_begin; i--) {
        Size steps = size_div(position, stride);
        map->index[i] = i == from_begin ? steps : size_mod(steps, from->dims[i]);
        stride = size_mul(stride, from->dims[i]);
    }
}

/* Axes are matched in the smallest groups of equal count, from the right, so that the simplifier
 * has little to prove. */
Map map_reshape(Context *context, const Shape *from, const Shape *to)
{
    Map map = {.rank = from->rank};
    int from_end = from->rank, to_end = to->rank;
    Size from_count = size_constant(context, 1);
    for (int i = from_end - 1; i > 0; i--) {
        from_count = size_mul(from_count, from->dims[i]);
        Size to_count = size_constant(context, 1);
        int j = to_end;
        while (j > 0 && to_count != from_count)
            to_count = size_mul(to_count, to->dims[--j]);
        if (to_count == from_count) {
            reshape_group(context, &map, from, i, from_end, to, j, to_end);
            from_end = i;
            to_end = j;
            from_count = size_constant(context, 1);
        }
    }
    reshape_group(context, &map, from, 0, from_end, to, 0, to_end);
    return map;
}

Map map_at(const Map *map, const Size *indices)
{
    Map result = {.rank = map->rank};
    for (int i = 0; i < map->rank; i++)
        result.index[i] = size_at(map->index[i], indices);
    if (map->condition)
        map_require(&result, size_at(map->condition, indices));
    return result;
}

Map map_compose(const Map *inner, const Map *outer)
{
    Map result = map_at(inner, outer->index);
    if (outer->condition)
        map_require(&result, outer->condition);
    return result;
}

void map_require(Map *map, Size condition)
{
    if (size_truth(condition) != PROVED)
        map->condition = map->condition ? size_and(map->condition, condition) : condition;
}

static void note_slot(Size leaf, void *slots)
{
    if (leaf->kind == SIZE_INDEX)
        *(uint32_t *)slots |= 1U << leaf->value;
}

uint32_t size_slots(Size size)
{
    uint32_t slots = 0;
    size_visit_leaves(size, note_slot, &slots);
    return slots;
}

uint32_t map_slots(const Map *map)
{
    uint32_t slots = map->condition ? size_slots(map->condition) : 0;
    for (int i = 0; i < map->rank; i++)
        slots |= size_slots(map->index[i]);
    return slots;
}

bool map_steps_apart(const Map *map, const Shape *domain)
{
    for (int slot = 0; slot < domain->rank; slot++) {
        Size index = size_index(slot, domain->dims[slot]);
        bool found = size_is_constant(index);
        for (int axis = 0; axis < map->rank && !found; axis++) {
            Size step = size_coefficient(map->index[axis], index);
            found = step && size_slots(map->index[axis]) == 1U << slot &&
                    size_is_equal(step, size_constant(step->context, 0)) == REFUTED;
        }
        if (!found)
            return false;
    }
    return true;
}

bool map_same(const Map *a, const Map *b)
{
    for (int i = 0; i < a->rank && i < b->rank; i++)
        if (a->index[i] != b->index[i])
            return false;
    return a->rank == b->rank && a->condition == b->condition;
}

bool map_is_identity(const Map *map, const Shape *source, const Shape *result)
{
    Map identity = map_identity(result);
    return shape_same(source, result) && map_same(map, &identity);
}

/* Inversion sees each index as a number in mixed radix, whose digits are (slot / unit) % extent. */
typedef struct {
    Size atom, slot, unit, extent;
} Digit;

static bool read_digit(Size atom, Digit *digit)
{
    Size x = atom, extent = NULL, unit = size_constant(atom->context, 1);
    if (x->kind == SIZE_MOD) {
        extent = x->operands[1];
        x = x->operands[0];
    }
    if (x->kind == SIZE_DIV) {
        unit = x->operands[1];
        x = x->operands[0];
    }
    if (x->kind != SIZE_INDEX)
        return false;
    *digit = (Digit){atom, x, unit, extent ? extent : size_div(x->operands[0], unit)};
    return !unit->has_index && !digit->extent->has_index;
}

/* The digit that `index` holds with this stride. */
static bool find_digit(Size index, Size stride, Digit *digit)
{
    int term_count = index->kind == SIZE_SUM ? index->count : 1;
    for (int i = 0; i < term_count; i++) {
        Size term = index->kind == SIZE_SUM ? index->operands[i] : index;
        int factor_count = term->kind == SIZE_PRODUCT ? term->count : 1;
        for (int k = 0; k < factor_count; k++) {
            Size atom = term->kind == SIZE_PRODUCT ? term->operands[k] : term;
            if (read_digit(atom, digit) &&
                !size_contains(size_sub(index, size_mul(stride, atom)), atom))
                return true;
        }
    }
    return false;
}

static bool undoes(const Map *second, const Map *first, const Shape *shape)
{
    Map round_trip = map_compose(second, first);
    return map_is_identity(&round_trip, shape, shape);
}

bool map_invert(Context *context, const Map *map, const Shape *source, const Shape *result,
                Map *inverse)
{
    if (map->condition || shape_count(context, source) != shape_count(context, result))
        return false;
    Map reshape = map_reshape(context, source, result);
    if (map_same(map, &reshape)) {
        *inverse = map_reshape(context, result, source);
        return true;
    }

    *inverse = (Map){.rank = result->rank};
    for (int i = 0; i < result->rank; i++)
        inverse->index[i] = size_constant(context, 0);
    for (int axis = 0; axis < source->rank; axis++) {
        Size rest = map->index[axis], stride = size_constant(context, 1);
        Size position = size_index(axis, source->dims[axis]);
        while (!size_is(rest, 0)) {
            Digit digit;
            if (!find_digit(rest, stride, &digit) || digit.slot->value >= result->rank)
                return false;
            rest = size_sub(rest, size_mul(stride, digit.atom));
            Size steps = size_div(position, stride);
            Size *target = &inverse->index[digit.slot->value];
            *target = size_add(
                *target,
                size_mul(digit.unit, size_is(rest, 0) ? steps : size_mod(steps, digit.extent)));
            stride = size_mul(stride, digit.extent);
        }
    }
    /* Between sets of equal count, a map that can be undone is one to one and onto. */
    return undoes(inverse, map, result);
}
