/* Builds index maps: broadcasts, reshapes, permutations, slices and concatenation. */
#include "ir/builder.h"

Value *ir_map(Builder *b, Value *x, Shape shape, const Map *map)
{
    ASSERT(map->rank == x->shape.rank);
    map = ir_keep_map(b, map);
    ASSERT(!map->condition);
    if (map_is_identity(map, &x->shape, &shape))
        return x;
    if (value_is(x, OP_FILL))
        return ir_fill(b, x->dtype, shape, x->node->attributes.scalar);
    if (value_is(x, OP_IOTA))
        return ir_iota(b, shape, size_at(x->node->attributes.size, map->index));
    return ir_value(b, OP_MAP, 1, &x, (Attributes){.maps = {map}}, x->dtype, shape);
}

Value *ir_map_or(Builder *b, Value *x, Shape shape, const Map *map, Value *otherwise)
{
    ASSERT(map->rank == x->shape.rank && otherwise->dtype == x->dtype);
    map = ir_keep_map(b, map);
    if (!map->condition)
        return ir_map(b, x, shape, map);
    otherwise = ir_broadcast(b, otherwise, shape);
    if (size_truth(map->condition) == REFUTED)
        return otherwise;
    return ir_value(b, OP_MAP, 2, (Value *[]){x, otherwise}, (Attributes){.maps = {map}}, x->dtype,
                    shape);
}

/* Code is built for one way to broadcast. In an attempt, what eager would refuse is told apart from
 * the other ways. */
static void check_eagerly(Builder *b, Size size, Size other, bool may_other_stretch)
{
    if (!b->region->is_attempt || size == other)
        return;
    Size one = ir_size(b, 1);
    Size ways[] = {size_equal(size, other), size_equal(size, one),
                   may_other_stretch ? size_equal(other, one) : ir_size(b, 0)};
    ir_check(b, size_or(ways[0], size_or(ways[1], ways[2])), CHECK_SIZE_MISMATCH,
             "sizes of %s and %s do not broadcast", size_text(size), size_text(other));
}

static bool starts_as_one(Size size)
{
    return size->symbol && size->symbol->starts_as_one;
}

/* Whether `size` is 1 and stretches to meet `other`. Unless the example says so it does not, and
 * the two must then be equal. */
static bool stretches(Builder *b, Size size, Size other)
{
    Size is_one = size_equal(size, ir_size(b, 1));
    if (size_truth(is_one) != UNKNOWN)
        return size_truth(is_one) == PROVED;
    if (starts_as_one(size) && !starts_as_one(other))
        return false;
    int64_t example, other_example;
    bool suggested = size_is_equal(size, other) == REFUTED ||
                     (!size_example(size, &example) && size_range(size).high == 1 &&
                      size_range(other).high > 1) ||
                     (size_example(size, &example) && size_example(other, &other_example) &&
                      example == 1 && other_example != 1);
    if (suggested)
        ir_check(b, is_one, b->region->is_attempt ? CHECK_PATH : CHECK_SIZE_MISMATCH,
                 "a size of %s must be 1 to broadcast against %s", size_text(size),
                 size_text(other));
    return suggested;
}

static void require_no_stretch(Builder *b, Size size, Size other)
{
    if (b->region->is_attempt)
        ir_check(b, size_equal(size, other), CHECK_PATH,
                 "the library was compiled for %s and %s to be equal", size_text(size),
                 size_text(other));
}

Shape ir_broadcast_shapes(Builder *b, const Shape *x, const Shape *y)
{
    Shape shape = x->rank >= y->rank ? *x : *y;
    for (int i = 1; i <= x->rank && i <= y->rank; i++) {
        Size p = x->dims[x->rank - i], q = y->dims[y->rank - i];
        Size *dim = &shape.dims[shape.rank - i];
        check_eagerly(b, p, q, true);
        if (p == q || size_is(q, 1) || (!size_is(p, 1) && stretches(b, q, p))) {
            *dim = p;
        } else if (stretches(b, p, q)) {
            *dim = q;
        } else {
            if (size_is_equal(p, q) == REFUTED)
                ir_refute(b, CHECK_SIZE_MISMATCH, "shapes %s and %s do not broadcast",
                          shape_text(b->context, x), shape_text(b->context, y));
            require_no_stretch(b, p, q);
            *dim = p->id < q->id && !size_is_constant(q) ? p : q;
            if (size_is_constant(p))
                *dim = p;
            if (starts_as_one(p) != starts_as_one(q))
                *dim = starts_as_one(p) ? q : p;
        }
    }
    return shape;
}

static void note_data_size(Size leaf, void *found)
{
    *(bool *)found |= leaf->symbol && leaf->symbol->location;
}

/* A size from data that no example has shown may be either 1 or the fixed size that it meets, and
 * so may that of a sum which began as zeros(1). */
static bool may_stretch_at_run_time(Size size, Size target)
{
    if (starts_as_one(size) && !starts_as_one(target))
        return true;
    bool is_from_data = false;
    int64_t example;
    size_visit_leaves(size, note_data_size, &is_from_data);
    return is_from_data && !size_example(size, &example) && size_is_constant(target) &&
           target->value > 1 && size_range(size).low <= 1;
}

Map ir_broadcast_map(Builder *b, const Shape *from, const Shape *to)
{
    Map map = {.rank = from->rank};
    for (int i = 0; i < from->rank; i++) {
        int axis = i + to->rank - from->rank;
        Size size = from->dims[i], target = axis < 0 ? ir_size(b, 1) : to->dims[axis];
        check_eagerly(b, size, target, false);
        if (size != target && stretches(b, size, target)) {
            map.index[i] = ir_size(b, 0);
            continue;
        }
        if (size_is_equal(size, target) == REFUTED)
            ir_refute(b, CHECK_SIZE_MISMATCH, "shape %s does not broadcast to %s",
                      shape_text(b->context, from), shape_text(b->context, to));
        map.index[i] = size_index(axis, target);
        if (may_stretch_at_run_time(size, target)) {
            Size is_one = size_equal(size, ir_size(b, 1));
            map.index[i] = size_mul(map.index[i], size_not(is_one));
            size = size_select(is_one, target, size);
        }
        require_no_stretch(b, size, target);
        ir_require_equal(b, size, target, "sizes that broadcast together");
    }
    return map;
}

Value *ir_broadcast(Builder *b, Value *x, Shape shape)
{
    if (shape_same(&x->shape, &shape))
        return x;
    Map map = ir_broadcast_map(b, &x->shape, &shape);
    return ir_map(b, x, shape, &map);
}

Value *ir_reshape(Builder *b, Value *x, Shape shape)
{
    ir_require_equal(b, shape_count(b->context, &x->shape), shape_count(b->context, &shape),
                     "the numbers of elements before and after a reshape");
    Map map = map_reshape(b->context, &x->shape, &shape);
    return ir_map(b, x, shape, &map);
}

Value *ir_permute(Builder *b, Value *x, const int *axes)
{
    Shape shape = {.rank = x->shape.rank};
    Map map = {.rank = shape.rank};
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = x->shape.dims[axes[i]];
        map.index[axes[i]] = size_index(i, shape.dims[i]);
    }
    return ir_map(b, x, shape, &map);
}

Value *ir_move_axis(Builder *b, Value *x, int from, int to)
{
    int axes[MAX_RANK] = {0};
    for (int i = 0, next = 0; i < x->shape.rank; i++) {
        next += next == from;
        axes[i] = i == to ? from : next++;
    }
    return ir_permute(b, x, axes);
}

Value *ir_unsqueeze(Builder *b, Value *x, int axis)
{
    Shape shape = {0};
    Map map = {.rank = x->shape.rank};
    for (int i = 0; i <= x->shape.rank; i++) {
        if (i == axis)
            shape_append(&shape, ir_size(b, 1));
        if (i < x->shape.rank) {
            map.index[i] = size_index(shape.rank, x->shape.dims[i]);
            shape_append(&shape, x->shape.dims[i]);
        }
    }
    return ir_map(b, x, shape, &map);
}

Value *ir_drop_axes(Builder *b, Value *x, uint32_t axes)
{
    Shape shape = {0};
    Map map = {.rank = x->shape.rank};
    for (int i = 0; i < x->shape.rank; i++) {
        map.index[i] = axes >> i & 1 ? ir_size(b, 0) : size_index(shape.rank, x->shape.dims[i]);
        if (!(axes >> i & 1))
            shape_append(&shape, x->shape.dims[i]);
    }
    return ir_map(b, x, shape, &map);
}

Value *ir_slice(Builder *b, Value *x, int axis, Size start, Size length, int64_t step)
{
    Shape shape = x->shape;
    shape.dims[axis] = length;
    Map map = map_identity(&shape);
    map.index[axis] = size_add(start, size_mul_int(map.index[axis], step));
    return ir_map(b, x, shape, &map);
}

/* Scatters into an undefined tensor, so that each part's producer can store straight into it. */
Value *ir_concat(Builder *b, int count, Value *const *parts, int axis)
{
    if (count == 1)
        return parts[0];
    Shape shape = parts[0]->shape;
    for (int i = 1; i < count; i++) {
        if (parts[i]->shape.rank != shape.rank)
            fail(b->context, "cannot join shapes %s and %s",
                 shape_text(b->context, &parts[0]->shape),
                 shape_text(b->context, &parts[i]->shape));
        for (int k = 0; k < shape.rank; k++) {
            if (k == axis)
                shape.dims[k] = size_add(shape.dims[k], parts[i]->shape.dims[k]);
            else
                ir_require_equal(b, shape.dims[k], parts[i]->shape.dims[k],
                                 "the other sizes of joined tensors");
        }
    }
    shape.dims[axis] = ir_name_size(b, shape.dims[axis]);
    Value *whole = ir_undefined(b, parts[0]->dtype, shape);
    Size start = ir_size(b, 0);
    for (int i = 0; i < count; i++) {
        Map map = map_identity(&parts[i]->shape);
        map.index[axis] = size_add(start, map.index[axis]);
        whole = ir_scatter(b, whole, parts[i], &map, SCATTER_REPLACE, 0, NULL, NULL);
        start = size_add(start, parts[i]->shape.dims[axis]);
    }
    return whole;
}
