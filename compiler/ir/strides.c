/* Eager PyTorch's rules for strides: computeStride for views, TensorIterator's order for pointwise
 * results, and the memory formats.
 *
 * The rules compare strides, which may be symbolic. Comparisons are made at one typical point,
 * where each symbol is as far from 0 and 1 as its example and range allow, and the strides are then
 * built symbolically from the order that was found. */
#include "ir/strides.h"

#include "ir/map.h"

typedef struct {
    int axes[MAX_RANK]; /* innermost first */
} Order;

/* A tensor's sizes and strides at the typical point. */
typedef struct {
    int rank;
    int64_t dims[MAX_RANK], strides[MAX_RANK];
} Sample;

static int64_t typical_leaf(Size leaf, void *data)
{
    (void)data;
    const Symbol *symbol = leaf->symbol;
    if (!symbol)
        return 0;
    int64_t wanted = symbol->has_example && symbol->example > 1 ? symbol->example : 1024;
    return min_int(max_int(wanted, symbol->range.low), symbol->range.high);
}

static int64_t typical(Size size)
{
    return size_evaluate(size, typical_leaf, NULL);
}

static Sample sample_of(const Value *value)
{
    Sample sample = {.rank = value->shape.rank};
    for (int axis = 0; axis < sample.rank; axis++) {
        Size dim = value->shape.dims[axis];
        sample.dims[axis] = size_is_constant(dim) ? dim->value : max_int(typical(dim), 2);
        sample.strides[axis] = typical(value->strides->strides[axis]);
    }
    return sample;
}

static Order contiguous_order(int rank)
{
    Order order = {0};
    for (int i = 0; i < rank; i++)
        order.axes[i] = rank - 1 - i;
    return order;
}

static Order channels_last_order(int rank)
{
    Order order = {.axes = {1}};
    for (int i = 1; i < rank - 1; i++)
        order.axes[i] = rank - i;
    return rank < 3 ? contiguous_order(rank) : order;
}

static Strides dense_strides(Context *context, const Shape *shape, Order order)
{
    Strides result = {.offset = size_constant(context, 0)};
    Size stride = size_constant(context, 1);
    for (int i = 0; i < shape->rank; i++) {
        Size dim = shape->dims[order.axes[i]];
        result.strides[order.axes[i]] = stride;
        stride = size_is(dim, 0) ? stride : size_mul(stride, dim);
    }
    return result;
}

static bool is_dense_in(Context *context, const Value *value, Order order)
{
    Strides dense = dense_strides(context, &value->shape, order);
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (!size_is(value->shape.dims[axis], 1) &&
            size_is_equal(dense.strides[axis], value->strides->strides[axis]) != PROVED)
            return shape_is_empty(&value->shape);
    return true;
}

/* Positive if the first operand with an opinion wants axis `a` outside axis `b`. */
static int compare_axes(const Sample *samples, int count, const Shape *shape, int a, int b)
{
    for (int i = 0; i < count; i++) {
        int64_t first = samples[i].strides[a], second = samples[i].strides[b];
        if (!first || !second)
            continue;
        if (first != second)
            return first < second ? -1 : 1;
        if (typical(shape->dims[a]) > typical(shape->dims[b]))
            return 1;
    }
    return 0;
}

/* An insertion sort that steps over pairs on which no operand has an opinion. */
static Order sorted_order(const Sample *samples, int count, const Shape *shape)
{
    Order order = contiguous_order(shape->rank);
    for (int i = 1; i < shape->rank; i++) {
        for (int moving = i, k = i - 1; k >= 0; k--) {
            int comparison = compare_axes(samples, count, shape, order.axes[k], order.axes[moving]);
            if (comparison < 0)
                break;
            if (comparison > 0) {
                int axis = order.axes[k];
                order.axes[k] = order.axes[moving];
                order.axes[moving] = axis;
                moving = k;
            }
        }
    }
    return order;
}

static Order own_order(const Value *value)
{
    Sample sample = sample_of(value);
    return sorted_order(&sample, 1, &value->shape);
}

static Strides preserved_strides(Context *context, const Shape *shape, const Value *like)
{
    if (like->shape.rank != shape->rank)
        return dense_strides(context, shape, contiguous_order(shape->rank));
    Order order = own_order(like);
    if (!shape_same(shape, &like->shape) || !is_dense_in(context, like, order))
        return dense_strides(context, shape, order);
    Strides same = *like->strides;
    same.offset = size_constant(context, 0);
    return same;
}

static Strides pointwise_strides(Context *context, const Shape *shape, int count,
                                 Value *const *like)
{
    int rank = shape->rank;
    bool all_contiguous = true, all_channels_last = rank == 4, all_same = count > 0;
    Sample *samples = NEW_ARRAY(context, Sample, count);
    for (int i = 0; i < count; i++) {
        bool has_shape = shape_same(shape, &like[i]->shape);
        all_contiguous &= has_shape && is_dense_in(context, like[i], contiguous_order(rank));
        all_channels_last &= has_shape && is_dense_in(context, like[i], channels_last_order(rank));
        Sample own = sample_of(like[i]);
        for (int axis = rank - 1, k = own.rank - 1; axis >= 0 && k >= 0; axis--, k--)
            samples[i].strides[axis] =
                own.dims[k] == 1 && !size_is(shape->dims[axis], 1) ? 0 : own.strides[k];
        for (int axis = 0; axis < rank; axis++)
            all_same &= has_shape && samples[i].strides[axis] == samples[0].strides[axis];
    }
    if (all_contiguous || all_channels_last)
        return dense_strides(context, shape,
                             all_contiguous ? contiguous_order(rank) : channels_last_order(rank));
    if (all_same)
        return preserved_strides(context, shape, like[0]);
    return dense_strides(context, shape, sorted_order(samples, count, shape));
}

static bool suggests_channels_last(const Value *value)
{
    Sample s = sample_of(value);
    if ((s.rank != 4 && s.rank != 5) || !s.strides[1])
        return false;
    Order order = channels_last_order(s.rank);
    int64_t least = 0;
    for (int i = 0; i < s.rank; i++) {
        int axis = order.axes[i];
        if (!s.dims[axis] || s.strides[axis] < least || (axis == 0 && least == s.strides[1]))
            return false;
        least = (int64_t)((uint64_t)s.strides[axis] * (uint64_t)s.dims[axis]);
    }
    return true;
}

static Order format_order(const Node *node)
{
    bool is_channels_last = node->attributes.format == FORMAT_CHANNELS_LAST;
    for (int i = 1; node->attributes.format == FORMAT_SUGGESTED && i < node->operand_count; i++)
        is_channels_last |= suggests_channels_last(node->operands[i]);
    int rank = node->results[0]->shape.rank;
    return is_channels_last ? channels_last_order(rank) : contiguous_order(rank);
}

static Strides given_strides(const Node *node, Size offset)
{
    Strides result = {.offset = offset};
    for (int axis = 0; axis < node->attributes.size_count; axis++)
        result.strides[axis] = node->attributes.sizes[axis];
    return result;
}

static Strides fresh_strides(Context *context, const Node *node)
{
    const Shape *shape = &node->results[0]->shape;
    Format format = node->attributes.format;
    if (format == FORMAT_EXPLICIT)
        return given_strides(node, size_constant(context, 0));
    if (format == FORMAT_POINTWISE)
        return pointwise_strides(context, shape, node->operand_count - 1, node->operands + 1);
    if (format == FORMAT_PRESERVE)
        return preserved_strides(context, shape, node->operands[node->operand_count > 1]);
    return dense_strides(context, shape, format_order(node));
}

/* Each run of axes that is contiguous in `x` must become a run of whole axes of `shape`. */
static bool reshape_strides(Context *context, const Value *x, const Shape *shape, Strides *result)
{
    *result = dense_strides(context, shape, contiguous_order(shape->rank));
    result->offset = x->strides->offset;
    if (is_dense_in(context, x, contiguous_order(x->shape.rank)))
        return true;
    const Size *dims = x->shape.dims, *strides = x->strides->strides;
    Size one = size_constant(context, 1);
    Size base = NULL, taken = one, given = one;
    int next = shape->rank - 1;
    for (int axis = x->shape.rank - 1; axis >= -1; axis--) {
        if (axis >= 0 && size_is(dims[axis], 1))
            continue;
        if (base && (axis < 0 || size_is_equal(strides[axis], size_mul(taken, base)) != PROVED)) {
            for (; next >= 0 && (axis < 0 || given != taken || size_is(shape->dims[next], 1));
                 next--) {
                result->strides[next] = size_mul(given, base);
                given = size_mul(given, shape->dims[next]);
            }
            if (axis >= 0 && given != taken)
                return false;
            base = NULL;
            taken = given = one;
        }
        if (axis >= 0) {
            base = base ? base : strides[axis];
            taken = size_mul(taken, dims[axis]);
        }
    }
    return true;
}

/* A map says nothing of axes of size 1, whose strides matter only as hints of a memory format. They
 * keep those of the source's where they pair up, and are otherwise as unsqueeze makes them. */
static void guess_unit_strides(Context *context, const Value *x, const Shape *shape,
                               Strides *result)
{
    int balance = 0;
    for (int axis = 0; axis < MAX_RANK; axis++)
        balance += (axis < shape->rank && size_is(shape->dims[axis], 1)) -
                   (axis < x->shape.rank && size_is(x->shape.dims[axis], 1));
    for (int axis = shape->rank - 1, k = x->shape.rank - 1; axis >= 0; axis--) {
        if (!size_is(shape->dims[axis], 1))
            continue;
        while (!balance && !size_is(x->shape.dims[k], 1))
            k--;
        if (!balance)
            result->strides[axis] = x->strides->strides[k--];
        else if (axis == shape->rank - 1)
            result->strides[axis] = size_constant(context, 1);
        else
            result->strides[axis] = size_mul(shape->dims[axis + 1], result->strides[axis + 1]);
    }
}

static Strides view_strides(Context *context, const Value *x, const Map *map, const Shape *shape)
{
    Size position = x->strides->offset;
    for (int axis = 0; axis < map->rank; axis++)
        position = size_add(position, size_mul(map->index[axis], x->strides->strides[axis]));
    Size point[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        point[axis] = size_constant(context, 0);
    Strides result = {.offset = size_at(position, point)};
    for (int axis = 0; axis < shape->rank; axis++) {
        point[axis] = size_constant(context, 1);
        result.strides[axis] = size_sub(size_at(position, point), result.offset);
        point[axis] = size_constant(context, 0);
    }
    guess_unit_strides(context, x, shape, &result);
    return result;
}

/* Eager changes the width only where the last stride is 1, and it stays so. */
static Strides strides_in_width(const Value *x, int bytes)
{
    Strides result = *x->strides;
    int own = dtype_bytes(x->dtype);
    result.offset = size_div_int(size_mul_int(result.offset, own), bytes);
    for (int axis = 0; axis < x->shape.rank - 1; axis++)
        result.strides[axis] = size_div_int(size_mul_int(result.strides[axis], own), bytes);
    return result;
}

/* The values whose strides decide those of `value`. */
static ValueList deciders(Context *context, const Value *value)
{
    const Node *node = value->node;
    ValueList pair = {0};
    switch (node ? node->op : OP_COUNT) {
    case OP_FRESH:
        return (ValueList){node->operands + (node->operand_count > 1),
                           node->operand_count - (node->operand_count > 1), 0};
    case OP_VIEW:
    case OP_REINTERPRET:
    case OP_RESHAPE:
    case OP_CONTIGUOUS:
    case OP_AS_STRIDED:
    case OP_CORNER:
    case OP_PLACE:
        return (ValueList){node->operands, 1, 0};
    case OP_IF:
        PUSH(context, pair, node->regions[0]->yields.items[value_result_index(value)]);
        PUSH(context, pair, node->regions[1]->yields.items[value_result_index(value)]);
        return pair;
    case OP_LOOP:
        PUSH(context, pair, node->operands[1 + value_result_index(value)]);
        PUSH(context, pair, node->regions[0]->yields.items[1 + value_result_index(value)]);
        return pair;
    default:
        return (ValueList){0};
    }
}

static Strides derive(Context *context, const Value *value, const Value *x)
{
    const Node *node = value->node;
    const Shape *shape = &value->shape;
    Strides plain = dense_strides(context, shape, contiguous_order(shape->rank));
    if (value_is(value, OP_CONSTANT) && node->attributes.constant->strides)
        for (int axis = 0; axis < shape->rank; axis++)
            plain.strides[axis] = size_constant(context, node->attributes.constant->strides[axis]);
    if (!x)
        return plain;
    Strides result;
    switch (node->op) {
    case OP_CORNER:
    case OP_PLACE:
        return plain;
    case OP_FRESH:
        return fresh_strides(context, node);
    case OP_VIEW:
        return view_strides(context, x, node->attributes.maps[0], shape);
    case OP_REINTERPRET:
        return strides_in_width(x, dtype_bytes(value->dtype));
    case OP_RESHAPE:
        return reshape_strides(context, x, shape, &result) ? result : plain;
    case OP_CONTIGUOUS:
        return is_dense_in(context, x, format_order(node))
                   ? *x->strides
                   : dense_strides(context, shape, format_order(node));
    case OP_AS_STRIDED:
        return given_strides(node,
                             node->attributes.size ? node->attributes.size : x->strides->offset);
    default:
        return preserved_strides(context, shape, x);
    }
}

static const Node *source_of_doubt(Context *context, const Value *value, ValueList sources)
{
    const Node *node = value->node;
    if (value_is(value, OP_CONTIGUOUS) ||
        (value_is(value, OP_FRESH) && node->attributes.format != FORMAT_POINTWISE &&
         node->attributes.format != FORMAT_PRESERVE && node->attributes.format != FORMAT_SUGGESTED))
        return NULL;
    for (int i = 0; i < sources.count; i++) {
        const Value *source = sources.items[i];
        if (source->strides->varies_with)
            return source->strides->varies_with;
        if (node->region_count && !is_dense_in(context, source, own_order(sources.items[0])))
            return node;
        if (node->op == OP_PLACE &&
            !is_dense_in(context, source, contiguous_order(source->shape.rank)))
            return node;
    }
    return NULL;
}

/* With a stack of its own, since a chain may be very long. */
const Strides *value_strides(Program *program, Value *value)
{
    Context *context = program->context;
    ValueList stack = {0};
    if (!value->strides)
        PUSH(context, stack, value);
    while (stack.count) {
        Value *top = stack.items[stack.count - 1];
        ValueList needed = deciders(context, top);
        int waiting = stack.count;
        for (int i = 0; i < needed.count; i++)
            if (!needed.items[i]->strides)
                PUSH(context, stack, needed.items[i]);
        if (stack.count > waiting)
            continue;
        stack.count--;
        if (!top->strides) {
            Strides strides = derive(context, top, needed.count ? needed.items[0] : NULL);
            strides.varies_with = source_of_doubt(context, top, needed);
            top->strides = duplicate(context, &strides, 1, sizeof strides);
        }
    }
    return value->strides;
}

bool strides_allow_alias(Program *program, const Node *node)
{
    Value *x = node->operands[0];
    Strides unused;
    value_strides(program, x);
    return node->op == OP_RESHAPE
               ? reshape_strides(program->context, x, &node->results[0]->shape, &unused)
               : is_dense_in(program->context, x, format_order(node));
}

/* Whether some axis of `shape` begins after exactly `count` elements. */
static Size has_boundary(const Shape *shape, Size count)
{
    Size found = size_constant(count->context, 0), inner = size_constant(count->context, 1);
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        found = size_or(found, size_equal(inner, count));
        inner = size_mul(inner, shape->dims[axis]);
    }
    return found;
}

/* Each axis longer than 1 must continue the last such axis inside it, or meet a boundary. */
Size strides_alias_condition(Program *program, const Node *node)
{
    Value *x = node->operands[0];
    const Strides *strides = value_strides(program, x);
    Order order = format_order(node);
    if (node->op == OP_RESHAPE)
        order = contiguous_order(x->shape.rank);
    Size one = size_constant(program->context, 1);
    Size holds = one, inner = one, span = one;
    for (int i = 0; i < x->shape.rank; i++) {
        Size dim = x->shape.dims[order.axes[i]], stride = strides->strides[order.axes[i]];
        Size is_unit = size_equal(dim, one);
        Size fits = size_or(is_unit, size_equal(stride, span));
        if (node->op == OP_RESHAPE)
            fits = size_or(fits, has_boundary(&node->results[0]->shape, inner));
        holds = size_and(holds, fits);
        span = size_select(is_unit, span, size_mul(dim, stride));
        inner = size_mul(inner, dim);
    }
    return size_and(holds, size_less(size_constant(program->context, 0), inner));
}

Map strides_locate(Program *program, Value *root, Size position)
{
    Context *context = program->context;
    value_strides(program, root);
    Order order = own_order(root);
    if (!is_dense_in(context, root, order))
        fail(context, "as_strided needs a tensor whose elements fill its storage; "
                      "call .contiguous() on it first");
    Map map = {.rank = root->shape.rank};
    for (int i = 0; i < map.rank; i++) {
        Size dim = root->shape.dims[order.axes[i]];
        map.index[order.axes[i]] = i == map.rank - 1 ? position : size_mod(position, dim);
        position = size_div(position, dim);
    }
    return map;
}
