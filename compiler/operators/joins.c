/* Operators that join several tensors into one. */
#include "operators/geometry.h"

/* The tensors, in their common type. */
static ValueList arg_parts(Call *call)
{
    Builder *b = call->builder;
    ValueList parts = arg_tensors(call, arg_given(call, "sequences") ? "sequences" : "tensors");
    if (!parts.count)
        fail(b->context, "it needs at least one tensor");
    DType dtype = DTYPE_BOOL;
    for (int i = 0; i < parts.count; i++)
        dtype = promote_types(dtype, parts.items[i]->dtype);
    for (int i = 0; i < parts.count; i++)
        parts.items[i] = ir_cast(b, parts.items[i], dtype);
    return parts;
}

/* For history's sake, a tensor of shape [0] may join tensors of any shape. */
static Value *concatenate(Builder *b, ValueList parts, int64_t dim)
{
    int rank = 0;
    int count = 0;
    for (int i = 0; i < parts.count; i++) {
        require_rank(b, parts.items[i], 1, MAX_RANK);
        rank = (int)max_int(rank, parts.items[i]->shape.rank);
    }
    Value *first = parts.items[0];
    for (int i = 0; i < parts.count; i++) {
        const Shape *shape = &parts.items[i]->shape;
        Size is_empty = size_equal(shape->dims[0], ir_size(b, 0));
        if (shape->rank == 1 && (size_truth(is_empty) == PROVED ||
                                 (rank > 1 && ir_decide(b, is_empty, true, "whether it is empty"))))
            continue;
        parts.items[count++] = parts.items[i];
    }
    if (!count)
        return first;
    return ir_concat(b, count, parts.items, wrap_axis(b, dim, parts.items[0]->shape.rank));
}

static Value *cat(Builder *b, Call *call)
{
    return concatenate(b, arg_parts(call), arg_int_or(call, "dim", 0));
}

static Value *stack(Builder *b, Call *call)
{
    ValueList parts = arg_parts(call);
    int rank = parts.items[0]->shape.rank;
    int axis = arg_axis_or(call, "dim", rank + 1, 0);
    for (int i = 0; i < parts.count; i++) {
        require_rank(b, parts.items[i], rank, rank);
        parts.items[i] = ir_unsqueeze(b, parts.items[i], axis);
    }
    return ir_concat(b, parts.count, parts.items, axis);
}

/* The variant is the least rank: 1 for hstack, 2 for vstack and 3 for dstack. */
static Value *stack_at_rank(Builder *b, Call *call)
{
    ValueList parts = arg_parts(call);
    int rank = call->row->variant;
    for (int i = 0; i < parts.count; i++)
        parts.items[i] = view_at_least(b, parts.items[i], rank);
    if (rank == 1)
        return concatenate(b, parts, parts.items[0]->shape.rank > 1);
    return concatenate(b, parts, rank == 2 ? 0 : 2);
}

static Value *column_stack(Builder *b, Call *call)
{
    ValueList parts = arg_parts(call);
    for (int i = 0; i < parts.count; i++)
        if (parts.items[i]->shape.rank < 2)
            parts.items[i] = ir_unsqueeze(b, flattened(b, parts.items[i]), 1);
    return concatenate(b, parts, 1);
}

static Value *block_diagonal(Builder *b, Call *call)
{
    ValueList parts = arg_parts(call);
    Shape shape = {2, {ir_size(b, 0), ir_size(b, 0)}};
    Map *places = NEW_ARRAY(b->context, Map, parts.count);
    for (int i = 0; i < parts.count; i++) {
        require_rank(b, parts.items[i], 0, 2);
        parts.items[i] = view_at_least(b, parts.items[i], 2);
        places[i] = map_identity(&parts.items[i]->shape);
        for (int k = 0; k < 2; k++) {
            places[i].index[k] = size_add(places[i].index[k], shape.dims[k]);
            shape.dims[k] = size_add(shape.dims[k], parts.items[i]->shape.dims[k]);
        }
    }
    Value *whole = ir_fill(b, parts.items[0]->dtype, shape, (Scalar){0});
    for (int i = 0; i < parts.count; i++)
        whole = ir_scatter(b, whole, parts.items[i], &places[i], SCATTER_REPLACE, 0, NULL, NULL);
    return whole;
}

static Value *cartesian_product(Builder *b, Call *call)
{
    ValueList parts = arg_parts(call);
    if (parts.count == 1)
        return parts.items[0];
    Argument grids = CALL_OPERATOR(call, "aten.meshgrid", arg(call, "tensors"));
    for (int i = 0; i < parts.count; i++)
        parts.items[i] = ir_unsqueeze(b, flattened(b, grids.items[i].value), 1);
    return ir_concat(b, parts.count, parts.items, 1);
}

static Value *pad_sequence(Builder *b, Call *call)
{
    ValueList parts = arg_parts(call);
    bool pads_left = *arg_string_or(call, "padding_side", "right") == 'l';
    Value *padding = ir_number(b, parts.items[0]->dtype, arg_float_or(call, "padding_value", 0));
    int axis = !arg_bool_or(call, "batch_first", false);
    Size longest = ir_size(b, 0);
    for (int i = 0; i < parts.count; i++) {
        require_rank(b, parts.items[i], 1, MAX_RANK);
        longest = size_max(longest, parts.items[i]->shape.dims[0]);
    }
    for (int i = 0; i < parts.count; i++) {
        Shape shape = parts.items[i]->shape;
        Size length = shape.dims[0];
        shape.dims[0] = longest;
        Map map = map_identity(&shape);
        if (pads_left)
            map.index[0] = size_sub(map.index[0], size_sub(longest, length));
        map_require(&map, size_within(map.index[0], length));
        parts.items[i] = ir_unsqueeze(b, ir_map_or(b, parts.items[i], shape, &map, padding), axis);
    }
    return ir_concat(b, parts.count, parts.items, axis);
}

static const Operator joins[] = {
    {"aten.cat", cat, .format = FORMAT_SUGGESTED, MOVES},
    {"aten.concat", cat, .format = FORMAT_SUGGESTED, MOVES},
    {"aten.concatenate", cat, .format = FORMAT_SUGGESTED, MOVES},
    {"aten.stack", stack, MOVES},
    {"aten.hstack", stack_at_rank, .variant = 1, MOVES},
    {"aten.vstack", stack_at_rank, .variant = 2, MOVES},
    {"aten.row_stack", stack_at_rank, .variant = 2, MOVES},
    {"aten.dstack", stack_at_rank, .variant = 3, MOVES},
    {"aten.column_stack", column_stack, MOVES},
    {"aten.pad_sequence", .tensor = pad_sequence},
    {"aten.block_diag", block_diagonal, MOVES},
    {"aten.cartesian_prod", cartesian_product, MOVES},
};
OPERATOR_GROUP(joins, joins);
