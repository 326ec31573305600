/* Runs a contraction that the model itself has quantized on its integers. */
#include "quantize/quantizer.h"

#include <math.h>

/* (cast(integers) - zero) * scale, as a `dequantize` operator leaves it. */
typedef struct {
    Value *integers, *scale;
    int zero;
} Dequantized;

static bool read_dequantized(Builder *b, Value *value, Dequantized *parts)
{
    *parts = (Dequantized){.scale = ir_number(b, DTYPE_F32, 1)};
    Value *x =
        value_is_element(value, ELEMENT_MUL) ? split_constant(b, value, &parts->scale) : value;
    if (x && value_is_element(x, ELEMENT_SUB) && value_is(x->node->operands[1], OP_FILL)) {
        double zero = x->node->operands[1]->node->attributes.scalar.real;
        if (!(fabs(zero) <= UINT8_MAX) || zero != rint(zero))
            return false;
        parts->zero = (int)zero;
        x = x->node->operands[0];
    }
    if (!x || !value_is_element(x, ELEMENT_CAST))
        return false;
    parts->integers = x = x->node->operands[0];
    if (x->dtype == DTYPE_U8) {
        parts->integers = ir_cast(b, ir_binary_number(b, ELEMENT_XOR, x, -INT8_MIN), DTYPE_I8);
        parts->zero += INT8_MIN;
    }
    return parts->integers->dtype == DTYPE_I8 && parts->zero >= INT8_MIN && parts->zero <= INT8_MAX;
}

static bool casts_bytes(const Value *value, int depth)
{
    if (value_is_element(value, ELEMENT_CAST))
        return dtype_bytes(value->node->operands[0]->dtype) == 1;
    return depth && value_is(value, OP_ELEMENTWISE) &&
           casts_bytes(value->node->operands[0], depth - 1);
}

Value *adopt_quantized(Builder *b, const Node *node)
{
    Dequantized parts[2];
    if (node->op != OP_CONTRACT || node->results[0]->dtype != DTYPE_F32 ||
        !casts_bytes(node->operands[0], 2) || !casts_bytes(node->operands[1], 2) ||
        !read_dequantized(b, node->operands[0], &parts[0]) ||
        !read_dequantized(b, node->operands[1], &parts[1]))
        return NULL;
    int side = value_array(parts[1].integers) != NULL;
    const Dequantized *weights = &parts[side], *x = &parts[!side];
    WeightLayout layout;
    if (!value_array(weights->integers) || weights->zero || !value_is(x->scale, OP_FILL) ||
        !integer_layout_of(b->context, node, side, &layout))
        return NULL;

    Map broadcast = ir_broadcast_map(b, &weights->scale->shape, &weights->integers->shape);
    Map channel = map_at(&broadcast, layout.source.index);
    if (map_slots(&channel) >> layout.channel_rank)
        return NULL;
    Constant *integers = pack_constant(b, ir_map_or(b, weights->integers, layout.shape,
                                                    &layout.source, ir_integer(b, DTYPE_I8, 0)));
    const Shape *shape = &node->results[0]->shape;
    Value *sums = ir_integer_contract(
        b, DTYPE_I32, *shape, shape_of(node->attributes.size_count, node->attributes.sizes),
        (IntegerOperand){x->integers, *node->attributes.maps[!side],
                         ir_integer(b, DTYPE_I32, x->zero)},
        (IntegerOperand){ir_constant(b, integers), layout.map, NULL}, NULL);
    Map own = map_at(&broadcast, node->attributes.maps[side]->index);
    if (map_slots(&own) >> shape->rank)
        return NULL;
    Value *scales =
        ir_binary_number(b, ELEMENT_MUL, weights->scale, x->scale->node->attributes.scalar.real);
    return ir_mul(b, ir_cast(b, sums, DTYPE_F32), ir_map(b, scales, *shape, &own));
}
