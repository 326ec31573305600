/* ONNX computes shapes with tensors: Shape, Gather, Concat, Mul. This follows one element of such
 * a tensor back through the primitives that made it and gives it as a size, so that a Reshape sees
 * "2*tokens" and not a number that is read at run time. */
#include "ir/evaluate.h"
#include "operators/onnx/size_trace.h"

#include <string.h>

enum { MAX_ELEMENTS = 4096, MAX_STEPS = 4096 };

static int64_t small_count(Builder *b, const Shape *shape)
{
    Size count = shape_count(b->context, shape);
    return shape_is_static(shape) && count->value <= MAX_ELEMENTS ? count->value : -1;
}

static void unravel(Builder *b, const Shape *shape, int64_t position, Size *index)
{
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        index[axis] = ir_size(b, position % shape->dims[axis]->value);
        position /= shape->dims[axis]->value;
    }
}

bool traced_constant(Walk *walk, Element element, Scalar *value)
{
    const Value *x = element.tensor;
    if (!x)
        return false;
    if (value_is(x, OP_FILL)) {
        *value = x->node->attributes.scalar;
        return true;
    }
    bool is_cheap = value_array(x) || small_count(walk->b, &x->shape) >= 0;
    const Array *array = is_cheap ? evaluate_constant(walk->b->program, x) : NULL;
    if (!array)
        return false;
    int64_t position = 0;
    for (int axis = 0; axis < array->rank; axis++)
        position = position * array->dims[axis] + element.index[axis]->value;
    *value = scalar_load(array->dtype, array->data, position);
    return true;
}

/* Truncating division, where it agrees with that of sizes. */
static bool divides_alike(Size x, Size y)
{
    return size_range(x).low >= 0 && size_range(y).low >= 0 && !size_is(y, 0);
}

static Size apply(ElementOp op, DType result, const Size *x)
{
    bool is_bool = result == DTYPE_BOOL;
    switch (op) {
    case ELEMENT_CAST:
        return is_bool ? size_not(size_equal(x[0], size_constant(x[0]->context, 0))) : x[0];
    case ELEMENT_NEG:
        return size_mul_int(x[0], -1);
    case ELEMENT_ABS:
        return size_max(x[0], size_mul_int(x[0], -1));
    case ELEMENT_NOT:
        return is_bool ? size_not(x[0]) : NULL;
    case ELEMENT_ADD:
        return is_bool ? size_or(x[0], x[1]) : size_add(x[0], x[1]);
    case ELEMENT_SUB:
        return size_sub(x[0], x[1]);
    case ELEMENT_MUL:
        return size_mul(x[0], x[1]);
    case ELEMENT_DIV:
        return divides_alike(x[0], x[1]) ? size_div(x[0], x[1]) : NULL;
    case ELEMENT_REM:
        return divides_alike(x[0], x[1]) ? size_mod(x[0], x[1]) : NULL;
    case ELEMENT_MIN:
        return size_min(x[0], x[1]);
    case ELEMENT_MAX:
        return size_max(x[0], x[1]);
    case ELEMENT_AND:
        return is_bool ? size_and(x[0], x[1]) : NULL;
    case ELEMENT_OR:
        return is_bool ? size_or(x[0], x[1]) : NULL;
    case ELEMENT_EQ:
        return size_equal(x[0], x[1]);
    case ELEMENT_NE:
        return size_not(size_equal(x[0], x[1]));
    case ELEMENT_LT:
        return size_less(x[0], x[1]);
    case ELEMENT_LE:
        return size_less_equal(x[0], x[1]);
    case ELEMENT_SELECT:
        return size_select(x[0], x[1], x[2]);
    default:
        return NULL;
    }
}

static Size from_elementwise(Walk *walk, const Node *node, const Size *index)
{
    DType result = node->results[0]->dtype, last = node->operands[node->operand_count - 1]->dtype;
    ElementOp op = node->attributes.element;
    bool may_wrap = result != DTYPE_BOOL && result != DTYPE_I32 && result != DTYPE_I64;
    if (op == ELEMENT_CAST && dtype_is_float(last))
        return may_wrap || result == DTYPE_BOOL ? NULL : traced_whole(walk, node, index);
    Size operands[3] = {0};
    Scalar scalars[3] = {0};
    bool all_constant = true;
    for (int i = 0; i < node->operand_count; i++) {
        operands[i] = traced_size(walk, node->operands[i], index);
        if (!operands[i])
            return NULL;
        all_constant &= size_is_constant(operands[i]);
        scalars[i].integer = operands[i]->value;
    }
    if (all_constant)
        return ir_size(walk->b, element_apply(op, result, last, scalars).integer);
    return may_wrap ? NULL : apply(op, result, operands);
}

/* A map is a gather without indices. */
static Element from_gather(Walk *walk, const Node *node, const Size *index)
{
    int rank = node->results[0]->shape.rank;
    Size slots[2 * MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        slots[i] = index[i];
    for (int i = 1; node->op == OP_GATHER && i < node->operand_count; i++)
        if (!(slots[rank + i - 1] = traced_size(walk, node->operands[i], index)))
            return (Element){0};
    Map source = map_at(node->attributes.maps[0], slots);
    Truth inside = source.condition ? size_truth(source.condition) : PROVED;
    if (inside == REFUTED)
        return traced_origin(walk, node->operands[1], index);
    return inside == PROVED ? traced_origin(walk, node->operands[0], source.index) : (Element){0};
}

static Element from_scatter(Walk *walk, const Node *node, const Size *index)
{
    const Value *updates = node->operands[1];
    int64_t count = small_count(walk->b, &updates->shape);
    if (count < 0 || node->operand_count > 2 || node->attributes.combines ||
        node->attributes.maps[0]->condition)
        return (Element){0};
    for (int64_t position = 0; position < count; position++) {
        Size source[MAX_RANK];
        unravel(walk->b, &updates->shape, position, source);
        Map target = map_at(node->attributes.maps[0], source);
        bool hits = true;
        for (int axis = 0; axis < target.rank; axis++) {
            if (!size_is_constant(target.index[axis]))
                return (Element){0};
            hits &= target.index[axis] == index[axis];
        }
        if (hits)
            return traced_origin(walk, updates, source);
    }
    return traced_origin(walk, node->operands[0], index);
}

static Size from_reduction(Walk *walk, const Node *node)
{
    const Value *x = node->operands[0];
    int64_t count = small_count(walk->b, &x->shape);
    if (small_count(walk->b, &node->results[0]->shape) != 1)
        return NULL;
    Size total = NULL;
    for (int64_t position = 0; position < count; position++) {
        Size index[MAX_RANK];
        unravel(walk->b, &x->shape, position, index);
        Size next = traced_size(walk, x, index);
        if (!next)
            return NULL;
        total = total ? apply(node->attributes.element, x->dtype, (Size[3]){total, next}) : next;
    }
    return total;
}

Element traced_origin(Walk *walk, const Value *x, const Size *index)
{
    Element element = {.tensor = x}, earlier = {0};
    if (!x->node || ++walk->steps > MAX_STEPS)
        return earlier;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!size_is_constant(index[axis]) ||
            size_truth(size_within(index[axis], x->shape.dims[axis])) != PROVED)
            return earlier;
        element.index[axis] = index[axis];
    }
    if (value_is(x, OP_FRESH))
        earlier = traced_origin(walk, x->node->operands[0], index);
    else if (value_is(x, OP_MAP) || value_is(x, OP_GATHER))
        earlier = from_gather(walk, x->node, index);
    else if (value_is(x, OP_SCATTER))
        earlier = from_scatter(walk, x->node, index);
    return earlier.tensor ? earlier : element;
}

Size traced_size(Walk *walk, const Value *x, const Size *index)
{
    Element element = dtype_is_float(x->dtype) ? (Element){0} : traced_origin(walk, x, index);
    if (!element.tensor)
        return NULL;
    const Node *node = element.tensor->node;
    Size found = NULL;
    if (node->op == OP_IOTA)
        found = size_at(node->attributes.size, element.index);
    else if (node->op == OP_ELEMENTWISE)
        found = from_elementwise(walk, node, element.index);
    else if (node->op == OP_REDUCE && dtype_bytes(x->dtype) == 8)
        found = from_reduction(walk, node);
    Scalar known;
    return !found && traced_constant(walk, element, &known) ? ir_size(walk->b, known.integer)
                                                            : found;
}

const char *onnx_size_name(Builder *b)
{
    const Location *location = b->context->location;
    const char *name = location && location->module ? location->module : "";
    name += strspn(name, "/");
    return *name ? name : "item";
}

/* The name of `x`, or better that of the value of which it is only another form. */
static const char *first_name(const Value *x)
{
    bool is_same =
        value_is(x, OP_RESHAPE) || value_is(x, OP_FRESH) || value_is_element(x, ELEMENT_CAST);
    const char *earlier = is_same ? first_name(x->node->operands[0]) : NULL;
    return earlier ? earlier : x->name;
}

/* The size is named after the value that holds it. --max also finds it by its node's name. */
static Size read_size(Builder *b, Value *x, const Map *element, int64_t position)
{
    const char *name = first_name(x);
    Size size = ir_read_named(b, ir_map(b, x, (Shape){0}, element), RANGE_ANY, onnx_size_name(b));
    if (name)
        size_label(size, small_count(b, &x->shape) == 1
                             ? name
                             : format_string(b->context, "%s_%d", name, (int)position));
    return size;
}

SizeList onnx_elements(Builder *b, Value *x)
{
    int64_t count = small_count(b, &x->shape);
    if (count < 0 || dtype_is_float(x->dtype))
        fail(b->context, "it needs a fixed number of integers, at most %d, but is given %s%s",
             MAX_ELEMENTS, dtype_user_name(x->dtype), shape_text(b->context, &x->shape));
    SizeList sizes = {0};
    for (int64_t position = 0; position < count; position++) {
        Map source = {.rank = x->shape.rank};
        unravel(b, &x->shape, position, source.index);
        Walk walk = {.b = b};
        Size size = traced_size(&walk, x, source.index);
        if (size && walk.met_floats) /* commands for version 0.1 give --max a bound for it */
            size_symbol(b->context, onnx_size_name(b), RANGE_ANY);
        PUSH(b->context, sizes, size ? size : read_size(b, x, &source, position));
    }
    return sizes;
}

bool onnx_is_traced(Builder *b, Value *x)
{
    int64_t count = small_count(b, &x->shape);
    for (int64_t position = 0; position < count; position++) {
        Size index[MAX_RANK];
        unravel(b, &x->shape, position, index);
        if (!traced_size(&(Walk){.b = b}, x, index))
            return false;
    }
    return count >= 0;
}

Size onnx_element(Builder *b, Value *x)
{
    return onnx_elements(b, ir_reshape(b, x, (Shape){0})).items[0];
}
