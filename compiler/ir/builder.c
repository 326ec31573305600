/* Builds sources, elementwise operations and the heavier primitives. */
#include "ir/builder.h"

Builder builder_at_end(Program *program, Region *region)
{
    return (Builder){program->context, program, region, NULL};
}

Builder builder_before(Program *program, Node *node)
{
    return (Builder){program->context, program, node->parent, node};
}

Node *ir_node(Builder *b, Op op, int operand_count, Value *const *operands, Attributes attributes)
{
    Node *node = node_new(b->program, op, operand_count, operands);
    node->attributes = attributes;
    node_insert(node, b->region, b->before);
    return node;
}

Value *ir_value(Builder *b, Op op, int operand_count, Value *const *operands, Attributes attributes,
                DType dtype, Shape shape)
{
    Node *node = ir_node(b, op, operand_count, operands, attributes);
    return node_add_result(b->program, node, dtype, shape);
}

const Map *ir_keep_map(Builder *b, const Map *map)
{
    Map *copy = duplicate(b->context, map, 1, sizeof *map);
    if (copy->condition && size_truth(copy->condition) == PROVED)
        copy->condition = NULL;
    return copy;
}

static const Size *keep_sizes(Builder *b, const Size *sizes, int count)
{
    return (const Size *)duplicate(b->context, (const void *)sizes, (size_t)count, sizeof(Size));
}

void region_rewrite(Program *program, Region *region,
                    Value *(*rewrite)(Builder *b, Node *node, void *data), void *data)
{
    const Location *outer = program->context->location;
    FOR_EACH_NODE (node, region) {
        node_resolve(node);
        for (int i = 0; i < node->region_count; i++)
            region_rewrite(program, node->regions[i], rewrite, data);
        program->context->location = node->location;
        Builder b = builder_before(program, node);
        Value *replacement = rewrite(&b, node, data);
        if (replacement && replacement != node->results[0]) {
            value_replace(node->results[0], replacement);
            node_remove(node);
        }
    }
    for (int i = 0; i < region->yields.count; i++)
        region->yields.items[i] = value_resolve(region->yields.items[i]);
    program->context->location = outer;
}

Size ir_size(Builder *b, int64_t value)
{
    return size_constant(b->context, value);
}

Value *ir_constant(Builder *b, Constant *constant)
{
    const Array *array = &constant->array;
    return ir_value(b, OP_CONSTANT, 0, NULL, (Attributes){.constant = constant}, array->dtype,
                    shape_from_ints(b->context, array->rank, array->dims));
}

Value *ir_array(Builder *b, Array array)
{
    Constant *constant = NEW(b->context, Constant);
    constant->array = array;
    return ir_constant(b, constant);
}

Value *ir_fill(Builder *b, DType dtype, Shape shape, Scalar value)
{
    return ir_value(b, OP_FILL, 0, NULL, (Attributes){.scalar = value}, dtype, shape);
}

Value *ir_number(Builder *b, DType dtype, double value)
{
    return ir_fill(b, dtype, (Shape){0}, scalar_from_double(dtype, value));
}

Value *ir_integer(Builder *b, DType dtype, int64_t value)
{
    return ir_fill(b, dtype, (Shape){0}, scalar_from_int(dtype, value));
}

Value *ir_undefined(Builder *b, DType dtype, Shape shape)
{
    return ir_value(b, OP_UNDEFINED, 0, NULL, (Attributes){0}, dtype, shape);
}

Value *ir_iota(Builder *b, Shape shape, Size formula)
{
    if (size_is_constant(formula))
        return ir_fill(b, DTYPE_I64, shape, (Scalar){.integer = formula->value});
    return ir_value(b, OP_IOTA, 0, NULL, (Attributes){.size = formula}, DTYPE_I64, shape);
}

Value *ir_from_size(Builder *b, Size size)
{
    return ir_iota(b, (Shape){0}, size);
}

Value *ir_random(Builder *b, DType dtype, Shape shape)
{
    return ir_value(b, OP_RANDOM, 0, NULL, (Attributes){0}, dtype, shape);
}

static void require_same_type(Builder *b, const Value *x, const Value *y)
{
    if (x->dtype != y->dtype)
        fail(b->context, "its operands must have one type, but are %s and %s",
             dtype_user_name(x->dtype), dtype_user_name(y->dtype));
}

static void require_accepted(Builder *b, ElementOp op, DType dtype)
{
    if (!element_accepts(op, dtype))
        fail(b->context, "%s is not defined for %s", element_info(op)->name,
             dtype_user_name(dtype));
}

Value *ir_elementwise(Builder *b, ElementOp op, DType result, Value *const *operands)
{
    const ElementInfo *info = element_info(op);
    const Value *last = operands[info->arity - 1];
    require_accepted(b, op, last->dtype);
    if (op == ELEMENT_SELECT && operands[0]->dtype != DTYPE_BOOL)
        fail(b->context, "its condition must be bool, but is %s",
             dtype_user_name(operands[0]->dtype));
    for (int i = op == ELEMENT_SELECT; i < info->arity; i++)
        require_same_type(b, operands[i], last);
    if (op != ELEMENT_CAST && op != ELEMENT_BITCAST)
        result = info->gives_bool ? DTYPE_BOOL : last->dtype;
    else if (result == last->dtype)
        return operands[0];

    Shape shape = operands[0]->shape;
    for (int i = 1; i < info->arity; i++)
        shape = ir_broadcast_shapes(b, &shape, &operands[i]->shape);
    Value *broadcast[3] = {0};
    Scalar scalars[3] = {0};
    bool all_fills = true;
    for (int i = 0; i < info->arity; i++) {
        broadcast[i] = ir_broadcast(b, operands[i], shape);
        all_fills &= value_is(operands[i], OP_FILL);
        if (all_fills)
            scalars[i] = operands[i]->node->attributes.scalar;
    }
    if (all_fills)
        return ir_fill(b, result, shape, element_apply(op, result, last->dtype, scalars));
    return ir_value(b, OP_ELEMENTWISE, info->arity, broadcast, (Attributes){.element = op}, result,
                    shape);
}

Value *ir_unary(Builder *b, ElementOp op, Value *x)
{
    return ir_elementwise(b, op, x->dtype, (Value *[]){x, NULL, NULL});
}

Value *ir_binary(Builder *b, ElementOp op, Value *x, Value *y)
{
    return ir_elementwise(b, op, x->dtype, (Value *[]){x, y, NULL});
}

Value *ir_binary_number(Builder *b, ElementOp op, Value *x, double y)
{
    return ir_binary(b, op, x, ir_fill(b, x->dtype, x->shape, scalar_from_double(x->dtype, y)));
}

Value *ir_select(Builder *b, Value *condition, Value *if_true, Value *if_false)
{
    return ir_elementwise(b, ELEMENT_SELECT, if_true->dtype,
                          (Value *[]){condition, if_true, if_false});
}

Value *ir_cast(Builder *b, Value *x, DType dtype)
{
    return ir_elementwise(b, ELEMENT_CAST, dtype, (Value *[]){x, NULL, NULL});
}

Value *ir_add(Builder *b, Value *x, Value *y)
{
    return ir_binary(b, ELEMENT_ADD, x, y);
}

Value *ir_sub(Builder *b, Value *x, Value *y)
{
    return ir_binary(b, ELEMENT_SUB, x, y);
}

Value *ir_mul(Builder *b, Value *x, Value *y)
{
    return ir_binary(b, ELEMENT_MUL, x, y);
}

Value *ir_div(Builder *b, Value *x, Value *y)
{
    return ir_binary(b, ELEMENT_DIV, x, y);
}

/* A gather or a scatter: `leading` operands, then the indices, broadcast to `space`. */
static Node *indexed_node(Builder *b, Op op, ValueList leading, Shape space, const Map *map,
                          int index_count, Value *const *indices, const Size *extents)
{
    if (index_count > MAX_RANK)
        fail(b->context, "it has %d indices, and Ingot's limit is %d", index_count, MAX_RANK);
    for (int i = 0; i < index_count; i++)
        PUSH(b->context, leading, ir_broadcast(b, ir_cast(b, indices[i], DTYPE_I64), space));
    Attributes attributes = {.maps = {ir_keep_map(b, map)},
                             .size_count = index_count,
                             .sizes = keep_sizes(b, extents, index_count)};
    return ir_node(b, op, leading.count, leading.items, attributes);
}

Value *ir_gather(Builder *b, Value *x, Shape shape, const Map *map, int index_count,
                 Value *const *indices, const Size *extents)
{
    if (index_count == 0)
        return ir_map(b, x, shape, map);
    Node *node = indexed_node(b, OP_GATHER, (ValueList){&x, 1, 1}, shape, map, index_count, indices,
                              extents);
    return node_add_result(b->program, node, x->dtype, shape);
}

Value *ir_scatter(Builder *b, Value *base, Value *updates, const Map *map, ElementOp combine,
                  int index_count, Value *const *indices, const Size *extents)
{
    require_same_type(b, base, updates);
    Node *node = indexed_node(b, OP_SCATTER, (ValueList){(Value *[]){base, updates}, 2, 2},
                              updates->shape, map, index_count, indices, extents);
    if (combine != SCATTER_REPLACE) {
        require_accepted(b, combine, base->dtype);
        node->attributes.combines = true;
        node->attributes.element = combine;
    }
    return node_add_result(b->program, node, base->dtype, base->shape);
}

Value *ir_reduce(Builder *b, ElementOp op, Value *x, uint32_t axes)
{
    Shape shape = x->shape;
    uint32_t long_axes = 0;
    for (int i = 0; i < shape.rank; i++) {
        if (axes >> i & 1 && !size_is(shape.dims[i], 1)) {
            shape.dims[i] = ir_size(b, 1);
            long_axes |= 1U << i;
        }
    }
    if (!long_axes)
        return x;
    require_accepted(b, op, x->dtype);
    return ir_value(b, OP_REDUCE, 1, &x, (Attributes){.element = op, .axes = long_axes}, x->dtype,
                    shape);
}

Value *ir_contract(Builder *b, DType dtype, Shape shape, Shape summed, Value *x, const Map *x_map,
                   Value *y, const Map *y_map)
{
    require_accepted(b, ELEMENT_MULADD, dtype);
    Attributes attributes = {.maps = {ir_keep_map(b, x_map), ir_keep_map(b, y_map)},
                             .size_count = summed.rank,
                             .sizes = keep_sizes(b, summed.dims, summed.rank)};
    return ir_value(b, OP_CONTRACT, 2, (Value *[]){x, y}, attributes, dtype, shape);
}

static Value *along_last_axis(Builder *b, Op op, Attributes attributes, DType dtype, Value *x,
                              int axis)
{
    int last = x->shape.rank - 1;
    x = ir_move_axis(b, x, axis, last);
    return ir_move_axis(b, ir_value(b, op, 1, &x, attributes, dtype, x->shape), last, axis);
}

Value *ir_scan(Builder *b, ElementOp op, Value *x, int axis)
{
    if (x->shape.rank == 0)
        return x;
    require_accepted(b, op, x->dtype);
    return along_last_axis(b, OP_SCAN, (Attributes){.element = op}, x->dtype, x, axis);
}

Value *ir_sort(Builder *b, Value *x, int axis, bool descending)
{
    if (x->shape.rank == 0)
        return ir_integer(b, DTYPE_I64, 0);
    return along_last_axis(b, OP_SORT, (Attributes){.descending = descending}, DTYPE_I64, x, axis);
}

Value *ir_sort_select(Builder *b, Value *x, int axis, Value *ranks)
{
    int last = x->shape.rank - 1;
    Shape shape = x->shape;
    shape.dims[axis] = ranks->shape.dims[axis];
    Value *operands[] = {ir_move_axis(b, x, axis, last),
                         ir_move_axis(b, ir_broadcast(b, ranks, shape), axis, last)};
    Value *found =
        ir_value(b, OP_SORT, 2, operands, (Attributes){0}, DTYPE_I64, operands[1]->shape);
    return ir_move_axis(b, found, last, axis);
}

Value *ir_compact(Builder *b, Value *mask)
{
    ASSERT(mask->dtype == DTYPE_BOOL && mask->shape.rank == 1);
    Size length = mask->shape.dims[0];
    Size count = size_symbol(b->context, "count", (Range){0, size_range(length).high});
    count->symbol->limit = size_is_constant(length) ? NULL : length;
    count->symbol->location = b->context->location;
    size_label_from_code(count);
    Value *positions =
        ir_value(b, OP_COMPACT, 1, &mask, (Attributes){0}, DTYPE_I64, shape_of(1, &count));
    node_add_symbol(b->program, positions->node, count);
    return positions;
}

Value *ir_fft(Builder *b, FftKind kind, Value *x)
{
    Shape shape = x->shape;
    if (x->dtype != DTYPE_F32 && x->dtype != DTYPE_F64 &&
        (x->dtype != DTYPE_I32 || b->program->stage < STAGE_PURE))
        fail(b->context, "a transform needs float32 or float64, but has %s",
             dtype_user_name(x->dtype));
    if (kind == FFT_REAL_FORWARD) {
        shape.dims[shape.rank - 1] = size_add_int(size_div_int(shape.dims[shape.rank - 1], 2), 1);
        shape_append(&shape, ir_size(b, 2));
    }
    return ir_value(b, OP_FFT, 1, &x, (Attributes){.fft = kind}, x->dtype, shape);
}

Value *ir_factor(Builder *b, FactorKind kind, Value *x, Size left, Size right)
{
    if (x->dtype != DTYPE_F32 && x->dtype != DTYPE_F64)
        fail(b->context, "a factorization needs float32 or float64, but has %s",
             dtype_user_name(x->dtype));
    Shape shape = shape_of(x->shape.rank - 3, x->shape.dims);
    const Size *matrix = x->shape.dims + shape.rank;
    Size elements = size_add(size_mul(left, matrix[0]), size_mul(right, matrix[1]));
    shape_append(&shape, size_add(size_min(matrix[0], matrix[1]), size_mul(elements, matrix[2])));
    Size counts[] = {left, right};
    Attributes attributes = {
        .factors = kind, .size_count = 2, .sizes = duplicate(b->context, counts, 2, sizeof(Size))};
    return ir_value(b, OP_FACTOR, 1, &x, attributes, x->dtype, shape);
}

Value *ir_clone(Builder *b, Value *x)
{
    return ir_value(b, OP_CLONE, 1, &x, (Attributes){0}, x->dtype, x->shape);
}

Value *ir_view(Builder *b, Value *x, Shape shape, const Map *map)
{
    return ir_value(b, OP_VIEW, 1, &x, (Attributes){.maps = {ir_keep_map(b, map)}}, x->dtype,
                    shape);
}

Value *ir_view_reshape(Builder *b, Value *x, Shape shape)
{
    ir_require_equal(b, shape_count(b->context, &x->shape), shape_count(b->context, &shape),
                     "the numbers of elements before and after a reshape");
    return ir_value(b, OP_RESHAPE, 1, &x, (Attributes){0}, x->dtype, shape);
}

Value *ir_view_contiguous(Builder *b, Value *x, Format format)
{
    return ir_value(b, OP_CONTIGUOUS, 1, &x, (Attributes){.format = format}, x->dtype, x->shape);
}

Value *ir_view_strided(Builder *b, Value *x, Shape shape, const Size *strides, Size offset)
{
    Attributes attributes = {
        .size = offset, .size_count = shape.rank, .sizes = keep_sizes(b, strides, shape.rank)};
    return ir_value(b, OP_AS_STRIDED, 1, &x, attributes, x->dtype, shape);
}

Value *ir_fresh(Builder *b, Value *x, Format format, int like_count, Value *const *like)
{
    Value *copy = ir_value(b, OP_FRESH, 1, &x, (Attributes){.format = format}, x->dtype, x->shape);
    for (int i = 0; i < like_count; i++)
        node_add_operand(b->program, copy->node, like[i]);
    return copy;
}

Value *ir_corner(Builder *b, Value *room, Shape shape)
{
    return ir_value(b, OP_CORNER, 1, &room, (Attributes){0}, room->dtype, shape);
}

Value *ir_place(Builder *b, Value *x, Value *room, const char *message)
{
    return ir_value(b, OP_PLACE, 2, (Value *[]){x, room}, (Attributes){.name = message},
                    room->dtype, room->shape);
}

void ir_write(Builder *b, Value *target, Value *x)
{
    require_same_type(b, target, x);
    ir_node(b, OP_WRITE, 2, (Value *[]){target, ir_broadcast(b, x, target->shape)},
            (Attributes){0});
}
