/* Scales and zero points, as they are seen from the points of the tensor that they belong to. */
#include "quantize/adopt/adopter.h"

#include "ir/evaluate.h"
#include "ir/value_facts.h"

#include <math.h>

static Known *known_of(Adopter *a, const Value *value)
{
    while (a->known.count <= value->id)
        PUSH(a->context, a->known, (Known){0});
    return &a->known.items[value->id];
}

const Linear *linear_of(Adopter *a, const Value *value)
{
    return known_of(a, value)->linear;
}

void note_linear(Adopter *a, Builder *b, const Value *value, const Linear *linear)
{
    known_of(a, value)->linear = duplicate(b->context, linear, 1, sizeof *linear);
}

bool is_fixed(Adopter *a, const Value *value)
{
    if (known_of(a, value)->constancy == UNASKED) {
        bool holds = value->node && node_is_foldable(value->node);
        for (int i = 0; holds && i < value->node->operand_count; i++)
            holds = is_fixed(a, value->node->operands[i]);
        known_of(a, value)->constancy = holds ? FIXED : VARIES;
    }
    return known_of(a, value)->constancy == FIXED;
}

Spread spread_of(Builder *b, Value *value)
{
    if (value_is(value, OP_FILL))
        return (Spread){.source =
                            ir_fill(b, value->dtype, (Shape){0}, value->node->attributes.scalar)};
    if (value_is(value, OP_MAP) && value->node->operand_count == 1)
        return (Spread){value->node->operands[0], *value->node->attributes.maps[0]};
    return (Spread){value, map_identity(&value->shape)};
}

Spread spread_number(Builder *b, DType dtype, double number)
{
    return (Spread){.source = ir_number(b, dtype, number)};
}

bool spread_is_number(const Spread *spread, double *number)
{
    const Value *x = spread->source;
    const Array *array = value_array(x);
    if (value_is(x, OP_FILL))
        *number = scalar_to_double(x->dtype, x->node->attributes.scalar);
    else if (array && array_count(array) == 1)
        *number = scalar_to_double(x->dtype, scalar_load(x->dtype, array->data, 0));
    else
        return false;
    return true;
}

bool spread_is(const Spread *spread, double number)
{
    double own;
    return spread_is_number(spread, &own) && own == number;
}

bool spread_through(Builder *b, const Spread *spread, const Map *map, Spread *seen)
{
    *seen = (Spread){spread->source, map_at(&spread->map, map->index)};
    return !map->condition ||
           size_truth(map_in_bounds(b->context, &seen->map, &seen->source->shape)) == PROVED;
}

Value *spread_value(Builder *b, const Spread *spread, Shape shape)
{
    uint32_t slots = map_slots(&spread->map);
    for (int axis = 0; axis < shape.rank; axis++)
        if (!(slots >> axis & 1))
            shape.dims[axis] = ir_size(b, 1);
    return ir_map(b, spread->source, shape, &spread->map);
}

bool spread_combine(Builder *b, ElementOp op, const Spread *x, const Spread *y, const Shape *shape,
                    Spread *result)
{
    bool scales = op == ELEMENT_MUL || op == ELEMENT_DIV;
    if (spread_is(y, scales) || (scales && spread_is(x, 0))) {
        *result = *x;
        return true;
    }
    if (spread_is(x, scales) && (op == ELEMENT_MUL || op == ELEMENT_ADD)) {
        *result = *y;
        return true;
    }
    /* Working on the sources keeps their blocks in sight. */
    bool are_alike = map_same(&x->map, &y->map) && shape_same(&x->source->shape, &y->source->shape);
    if (are_alike || !x->map.rank || !y->map.rank) {
        *result = (Spread){ir_binary(b, op, x->source, y->source), x->map.rank ? x->map : y->map};
        return true;
    }
    uint32_t first = map_slots(&x->map), second = map_slots(&y->map);
    if (first & ~second && second & ~first)
        return false;
    Value *both = ir_binary(b, op, spread_value(b, x, *shape), spread_value(b, y, *shape));
    *result = (Spread){both, map_identity(&both->shape)};
    return true;
}

static void find_limits(const Array *array, void *data)
{
    Limits *limits = data;
    int64_t count = array_count(array);
    if (array->dtype == DTYPE_I8 || array->dtype == DTYPE_U8) { /* whole matrices of weights */
        const uint8_t *bytes = array->data, flip = array->dtype == DTYPE_I8 ? 0x80 : 0;
        int low = UINT8_MAX, high = 0;
        for (int64_t i = 0; i < count; i++) {
            low = (int)min_int(low, bytes[i] ^ flip);
            high = (int)max_int(high, bytes[i] ^ flip);
        }
        *limits = (Limits){low - flip, high - flip};
        return;
    }
    *limits = (Limits){INFINITY, -INFINITY};
    for (int64_t i = 0; i < count && !isnan(limits->low); i++) {
        double x = scalar_to_double(array->dtype, scalar_load(array->dtype, array->data, i));
        *limits = isnan(x) ? (Limits){x, x} : (Limits){fmin(limits->low, x), fmax(limits->high, x)};
    }
}

Limits limits_of(const Value *value)
{
    Limits limits = {NAN, NAN};
    evaluate_briefly(value, find_limits, &limits);
    return limits;
}
