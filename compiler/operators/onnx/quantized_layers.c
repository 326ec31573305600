/* The operators that ONNX Runtime's quantizer and optimizer add to the standard ones. Each hands
 * its operands, as reals, to the float operator that it stands for. */
#include "operators/onnx/quantized.h"

/* That operator on other inputs, which may be NULL, with the attributes that are still unread. */
static Argument hand_on(Call *call, const char *name, int count, Value *const *inputs,
                        Argument more)
{
    Builder *b = call->builder;
    Argument *items = NEW_ARRAY(b->context, Argument, count);
    for (int i = 0; i < count; i++)
        items[i] = inputs[i] ? argument_tensor(inputs[i]) : (Argument){.kind = ARGUMENT_NONE};
    LIST(Argument) arguments = {0};
    PUSH(b->context, arguments, argument_named("inputs", argument_list(b, count, items)));
    if (more.name)
        PUSH(b->context, arguments, more);
    for (int i = 0; i < call->count; i++)
        if (!call->was_read[i])
            PUSH(b->context, arguments, arg_at(call, i));
    return call_operator(call, name, arguments.count, arguments.items);
}

static Value *standard(Call *call, const char *name, int64_t opset, int count, Value *const *inputs)
{
    name = format_string(call->builder->context, "onnx.%s.v%lld", name, (long long)opset);
    Argument result = hand_on(call, name, count, inputs, (Argument){0});
    return (result.kind == ARGUMENT_LIST ? result.items[0] : result).value;
}

/* The row's data names the float operator, and its variant counts the operands. */
static Value *quantized_operator(Builder *b, Call *call)
{
    (void)b;
    int count = call->row->variant;
    Value *operands[2];
    for (int i = 0; i < count; i++)
        operands[i] = onnx_channels_first(call, onnx_dequantize_at(call, 3 * i, 1));
    int64_t opset = min_int(arg_int_or(call, "opset", ONNX_NEWEST_OPSET), ONNX_NEWEST_OPSET);
    Value *y = standard(call, call->row->data, max_int(opset, 1), count, operands);
    y = onnx_quantize_at(call, y, 3 * count, 1, onnx_input(call, 0)->dtype);
    return onnx_channels_as_given(call, y);
}

static Value *quantized_concat(Builder *b, Call *call)
{
    ValueList parts = {0};
    for (int i = 2; i < arg_list(call, "inputs").count; i += 3)
        PUSH(b->context, parts, onnx_dequantize_at(call, i, 1));
    Value *y = standard(call, "Concat", ONNX_NEWEST_OPSET, parts.count, parts.items);
    return onnx_quantize_at(call, y, 0, 1, onnx_input(call, 2)->dtype);
}

static Value *quantized_where(Builder *b, Call *call)
{
    Value *sides[2];
    for (int i = 0; i < 2; i++)
        sides[i] = onnx_quantize_at(call, onnx_dequantize_at(call, 1 + 3 * i, 1), 7, 1,
                                    onnx_input(call, 1)->dtype);
    return ir_select(b, onnx_input(call, 0), sides[0], sides[1]);
}

static Value *channels_last_pool(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 3, MAX_RANK);
    int last = x->shape.rank - 1;
    x = ir_move_axis(b, x, last, 1);
    return ir_move_axis(b, standard(call, "MaxPool", ONNX_NEWEST_OPSET, 1, &x), 1, last);
}

static Value *quantized_gemm(Builder *b, Call *call)
{
    enum { LEFT = 0, RIGHT = 3, BIAS = 6, RESULT };
    bool swaps_left = arg_int_or(call, "transA", 0), swaps_right = arg_int_or(call, "transB", 0);
    onnx_input_of_rank(call, LEFT, 2, 2);
    onnx_input_of_rank(call, RIGHT, 2, 2);
    Value *x = ir_move_axis(b, onnx_dequantize_at(call, LEFT, swaps_left), 0, swaps_left);
    Value *w = ir_move_axis(b, onnx_dequantize_at(call, RIGHT, !swaps_right), 0, swaps_right);
    Value *y = matrix_product(b, x, w), *bias = onnx_input_or_null(call, BIAS);
    Value *step = ir_mul(b, onnx_input(call, LEFT + 1), onnx_input(call, RIGHT + 1));
    y = times_arg(call, bias ? ir_add(b, y, from_levels(b, bias, step, NULL)) : y, "alpha");
    return onnx_input_or_null(call, RESULT)
               ? onnx_quantize_at(call, y, RESULT, 1, onnx_input(call, LEFT)->dtype)
               : y;
}

static Value *biased_product(Builder *b, Value *x, Value *weights, Value *bias)
{
    Value *y = matrix_product(b, x, weights);
    return bias ? ir_add(b, y, bias) : y;
}

static Value *integer_product_as_float(Builder *b, Call *call)
{
    return biased_product(b, onnx_dequantize(call, 0, 2, 4, -2), onnx_dequantize(call, 1, 3, 5, -1),
                          onnx_input_or_null(call, 6));
}

static Value *dynamic_product(Builder *b, Call *call)
{
    return biased_product(b, on_dynamic_grid(b, onnx_input(call, 0), UINT8_MAX),
                          onnx_dequantize_at(call, 1, -1), onnx_input_or_null(call, 4));
}

static Argument quantized_attention(Builder *b, Call *call)
{
    enum { X, WEIGHTS, BIAS, X_SCALE, WEIGHT_SCALE, MASK, X_ZERO, WEIGHT_ZERO, PAST };
    (void)b;
    Value *inputs[] = {onnx_dequantize(call, X, X_SCALE, X_ZERO, 1),
                       onnx_dequantize(call, WEIGHTS, WEIGHT_SCALE, WEIGHT_ZERO, -1),
                       onnx_input_or_null(call, BIAS), onnx_input_or_null(call, MASK),
                       onnx_input_or_null(call, PAST)};
    return hand_on(call, "com_microsoft.Attention", COUNT_OF(inputs), inputs, (Argument){0});
}

/* The three tables, the gain and the shift are quantized. Their scales follow the mask, and then
 * come their zero points. */
static Argument quantized_embedding(Builder *b, Call *call)
{
    enum { FIRST = 2, QUANTIZED = 5, MASK = FIRST + QUANTIZED };
    (void)b;
    Value *inputs[MASK + 1];
    for (int i = 0; i <= MASK; i++) {
        inputs[i] = onnx_input_or_null(call, i);
        if (inputs[i] && i >= FIRST && i < MASK)
            inputs[i] = onnx_dequantize(call, i, i + QUANTIZED + 1, i + 2 * QUANTIZED + 1, -1);
    }
    return hand_on(call, "com_microsoft.EmbedLayerNormalization", COUNT_OF(inputs), inputs,
                   (Argument){0});
}

/* They are stored as [direction, input, gates], with a scale for each direction or column. */
static Value *recurrent_weights(Builder *b, Call *call, int position, int scale)
{
    Value *parts[2];
    for (int i = 0; i < 2; i++) {
        parts[i] = onnx_input_of_rank(call, scale + i, 1, 2);
        parts[i] = parts[i]->shape.rank == 1 ? along_axis(b, parts[i], 0, 3)
                                             : ir_unsqueeze(b, parts[i], 1);
    }
    Value *integers = onnx_input_of_rank(call, position, 3, 3);
    return ir_move_axis(b, from_levels(b, integers, parts[0], parts[1]), 1, 2);
}

/* The whole input has one grid, and each step's hidden values have their own. */
static Argument dynamic_lstm(Builder *b, Call *call)
{
    enum { X, W, R, FLOAT_INPUTS = 8, W_SCALE = FLOAT_INPUTS, R_SCALE = W_SCALE + 2 };
    Value *inputs[FLOAT_INPUTS];
    for (int i = 0; i < FLOAT_INPUTS; i++)
        inputs[i] = onnx_input_or_null(call, i);
    inputs[X] = on_dynamic_grid(b, onnx_input(call, X), UINT8_MAX);
    inputs[W] = recurrent_weights(b, call, W, W_SCALE);
    inputs[R] = recurrent_weights(b, call, R, R_SCALE);
    return hand_on(call, "onnx.LSTM.v14", FLOAT_INPUTS, inputs,
                   INTEGER(b, "_highest_level", UINT8_MAX));
}

#define QLINEAR(name, count) \
    MICROSOFT("QLinear" name, quantized_operator, .variant = (count), .data = (name))

static const Operator rows[] = {
    QLINEAR("Add", 2),
    QLINEAR("Mul", 2),
    QLINEAR("AveragePool", 1),
    QLINEAR("GlobalAveragePool", 1),
    QLINEAR("LeakyRelu", 1),
    QLINEAR("ReduceMean", 1),
    QLINEAR("Sigmoid", 1),
    QLINEAR("Softmax", 1),
    MICROSOFT("QLinearConcat", quantized_concat),
    MICROSOFT("QLinearWhere", quantized_where),
    MICROSOFT("NhwcMaxPool", channels_last_pool),
    MICROSOFT("QGemm", quantized_gemm),
    MICROSOFT("MatMulIntegerToFloat", integer_product_as_float),
    MICROSOFT("DynamicQuantizeMatMul", dynamic_product),
    MICROSOFT_MANY("QAttention", quantized_attention),
    MICROSOFT_MANY("QEmbedLayerNormalization", quantized_embedding),
    MICROSOFT_MANY("DynamicQuantizeLSTM", dynamic_lstm),
};
OPERATOR_GROUP(onnx_quantized_layers, rows);
