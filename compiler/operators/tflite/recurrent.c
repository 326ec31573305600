/* The fused LSTM and SVDF. Each keeps its state in variable tensors, from one call to the next. */
#include "operators/tflite/fixed_point.h"

#include "ir/evaluate.h"

/* The LSTM's inputs. Each group has the input, forget, cell and output gates in that order. */
enum { FROM_INPUT = 1, FROM_HIDDEN = 5, PEEPHOLES = 9, BIASES = 12, PROJECTION = 16 };
enum { HIDDEN = 18, CELL, NORMS, INPUT_COUNT = 24 };
enum { INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE, GATES };

typedef struct {
    Tensor x, hidden, cell;
    Tensor from_input, from_hidden; /* the four gates' weights, one under the other */
    Value *bias;
    bool is_integer;
    float clip; /* of the cell, or 0 */
} Lstm;

/* Constants are joined now, and in the type in which they are stored. */
static Value *joined(Builder *b, Value *const *parts)
{
    Value *stored[GATES];
    bool are_narrow = true;
    for (int i = 0; i < GATES; i++) {
        stored[i] =
            value_is_element(parts[i], ELEMENT_CAST) ? parts[i]->node->operands[0] : parts[i];
        are_narrow &= value_array(stored[i]) && stored[i]->dtype == stored[0]->dtype;
    }
    if (!are_narrow)
        return ir_concat(b, GATES, parts, 0);
    const Array *array = evaluate_constant(b->program, ir_concat(b, GATES, stored, 0));
    if (!array)
        fail(b->context, "out of memory while joining its weights");
    Constant *constant = NEW(b->context, Constant);
    *constant =
        (Constant){.array = *array, .is_packed = array->rank == 2 && dtype_bytes(array->dtype) < 4};
    return ir_cast(b, ir_constant(b, constant), parts[0]->dtype);
}

/* The gates' scales become those of channels. */
static Tensor joined_gates(const Layer *l, int first, int rank, int64_t units)
{
    Builder *b = l->builder;
    Value *parts[GATES];
    for (int i = 0; i < GATES; i++) {
        parts[i] = layer_input_of_rank(l, first + i, rank, rank).value;
        ir_require_equal(b, parts[i]->shape.dims[0], ir_size(b, units),
                         "the sizes of the gates and of the state");
    }
    Tensor all = layer_input(l, first);
    all.value = joined(b, parts);
    if (!is_quantized(all) || rank == 1)
        return all;
    Array *arrays = NEW_ARRAY(b->context, Array, 2);
    arrays[0] = array_new(b->context, DTYPE_F32, 1, (int64_t[]){GATES * units});
    arrays[1] = array_new(b->context, DTYPE_I32, 1, arrays[0].dims);
    for (int64_t i = 0; i < GATES * units; i++) {
        Tensor gate = layer_input(l, first + (int)(i / units));
        if (gate.scales)
            layer_refuse_type(l, gate);
        ((float *)arrays[0].data)[i] = (float)gate.scale;
        ((int32_t *)arrays[1].data)[i] = gate.zero;
    }
    all.scales = &arrays[0];
    all.zeros = &arrays[1];
    all.axis = 0;
    return all;
}

static void refuse_variants(const Layer *l)
{
    static const struct {
        int first, end;
        const char *name;
    } variants[] = {{PEEPHOLES, BIASES, "peepholes"},
                    {PROJECTION, HIDDEN, "a projection"},
                    {NORMS, INPUT_COUNT, "layer normalization"}};
    Context *context = l->builder->context;
    for (size_t v = 0; v < COUNT_OF(variants); v++)
        for (int i = variants[v].first; i < variants[v].end; i++)
            if (layer_optional(l, i).value)
                fail(context, "an LSTM with %s is not supported", variants[v].name);
    if (!layer_optional(l, FROM_INPUT).value ||
        arg_int_or(l->call, "diagonal_recurrent_tensors", 0))
        fail(context, "an LSTM without an input gate, or with diagonal weights, is not supported");
    if (arg_int_or(l->call, "activation", ACTIVATION_NONE) != ACTIVATION_TANH)
        fail(context, "an LSTM's activation must be tanh");
}

/* One side's share of the gates: floats, or integers in steps of 2^-12. */
static Value *share_of(Builder *b, const Lstm *m, Tensor x, Tensor weights, Value *bias)
{
    Product p = product_with_rows(b, x, weights);
    if (!m->is_integer)
        return float_sums(b, &p, x, weights, bias);
    Value *sums =
        integer_sums(b, &p, x.dtype == DTYPE_I16 ? DTYPE_I64 : DTYPE_I32, x, weights, bias);
    Value *scales = times(b, ir_cast(b, ir_array(b, *weights.scales), DTYPE_F64), x.scale);
    return ir_requantize(b, sums, times(b, scales, 0x1p12), ROUND_AS_GEMMLOWP,
                         integer_range(DTYPE_I16, 0));
}

static Value *saturated_sum(Builder *b, Value *x, Value *y)
{
    Value *sum = ir_add(b, ir_cast(b, x, DTYPE_I32), ir_cast(b, y, DTYPE_I32));
    return ir_saturate(b, sum, integer_range(DTYPE_I16, 0));
}

static void step_in_floats(Builder *b, Lstm *m, Value *const *gates)
{
    Value *cell = ir_add(b, ir_mul(b, sigmoid(b, gates[FORGET_GATE]), m->cell.value),
                         ir_mul(b, sigmoid(b, gates[INPUT_GATE]), ir_tanh(b, gates[CELL_GATE])));
    m->cell.value = m->clip > 0 ? clamped(b, cell, -m->clip, m->clip) : cell;
    m->hidden.value = ir_mul(b, ir_tanh(b, m->cell.value), sigmoid(b, gates[OUTPUT_GATE]));
}

/* The cell's scale counts as the nearest power of two where it enters tanh. */
static void step_in_integers(Builder *b, Lstm *m, Value *const *sums)
{
    Value *gates[GATES];
    for (int i = 0; i < GATES; i++)
        gates[i] = (i == CELL_GATE ? short_tanh
                                   : short_sigmoid)(b, times(b, ir_cast(b, sums[i], DTYPE_I32), 3));
    IntegerRange shorts = integer_range(DTYPE_I16, 0);
    Value *kept = ir_mul(b, gates[FORGET_GATE], ir_cast(b, m->cell.value, DTYPE_I32));
    Value *added = ir_mul(b, gates[INPUT_GATE], gates[CELL_GATE]);
    Value *cell = saturated_sum(b, requantized(b, kept, 0x1p-15, shorts),
                                requantized(b, added, 0x1p-30 / m->cell.scale, shorts));
    double clip = trunc(fmin((double)m->clip / m->cell.scale, INT16_MAX));
    m->cell.value = m->clip > 0 ? clamped(b, cell, -clip, clip) : cell;

    double shift = fmin(fmax(12 + round(log2(m->cell.scale)), -31), 14);
    Value *steps = times(b, ir_cast(b, m->cell.value, DTYPE_I32), 3);
    steps = ir_binary_number(b, ELEMENT_SHL_ROUND, steps, shift);
    m->hidden.value = requantized(b, ir_mul(b, short_tanh(b, steps), gates[OUTPUT_GATE]),
                                  0x1p-30 / m->hidden.scale, whole_range(m->hidden));
}

static void advance(Builder *b, Lstm *m, Value *input)
{
    Tensor x = m->x;
    x.value = input;
    Value *first = share_of(b, m, x, m->from_input, m->bias);
    Value *second = share_of(b, m, m->hidden, m->from_hidden, NULL);
    Value *sums = m->is_integer ? saturated_sum(b, first, second) : ir_add(b, first, second);
    Value *gates[GATES];
    Size units = dim(m->hidden, 1);
    for (int i = 0; i < GATES; i++)
        gates[i] = ir_slice(b, sums, 1, size_mul_int(units, i), units, 1);
    (m->is_integer ? step_in_integers : step_in_floats)(b, m, gates);
}

static Lstm read_lstm(const Layer *l, Size batch)
{
    Builder *b = l->builder;
    refuse_variants(l);
    int64_t units = layer_known(l, dim(layer_input_of_rank(l, FROM_INPUT, 2, 2), 0), "its width");
    Lstm m = {.x = layer_input(l, 0),
              .hidden = layer_state(l, HIDDEN),
              .cell = layer_state(l, CELL),
              .clip = (float)arg_float_or(l->call, "cell_clip", 0)};
    Shape shape = shape_of(2, (Size[]){batch, ir_size(b, units)});
    m.hidden.value = ir_reshape(b, ir_fresh(b, m.hidden.value, FORMAT_CONTIGUOUS, 0, NULL), shape);
    m.cell.value = ir_reshape(b, ir_fresh(b, m.cell.value, FORMAT_CONTIGUOUS, 0, NULL), shape);
    m.from_input = joined_gates(l, FROM_INPUT, 2, units);
    m.from_hidden = joined_gates(l, FROM_HIDDEN, 2, units);
    m.bias = joined_gates(l, BIASES, 1, units).value;
    m.is_integer = layer_is_quantized(l, m.x, m.hidden);
    if (!m.is_integer) {
        layer_floats(l, m.x);
        layer_floats(l, m.hidden);
    } else if (!is_quantized(m.cell) || m.cell.dtype != DTYPE_I16) {
        layer_refuse_type(l, m.cell);
    } else if (!m.from_input.scales || !m.from_hidden.scales) {
        layer_refuse_type(l, m.from_input.scales ? m.from_hidden : m.from_input);
    }
    return m;
}

static void store(const Layer *l, int position, Value *x)
{
    Value *state = layer_state(l, position).value;
    ir_write(l->builder, state, ir_reshape(l->builder, x, state->shape));
}

static Value *lstm(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 3, 3);
    int time = !arg_int_or(l->call, "time_major", 0);
    Lstm m = read_lstm(l, dim(x, !time));
    Value *y;
    if (size_is(dim(x, time), 1)) {
        advance(b, &m, element_at(b, x.value, time, ir_size(b, 0)));
        y = ir_unsqueeze(b, m.hidden.value, time);
    } else {
        Shape shape = x.value->shape;
        shape.dims[2] = dim(m.hidden, 1);
        Value *carried[] = {m.hidden.value, m.cell.value, ir_undefined(b, m.hidden.dtype, shape)};
        Repeat r = repeat_begin(b, dim(x, time), COUNT_OF(carried), carried);
        m.hidden.value = carried[0];
        m.cell.value = carried[1];
        advance(&r.body, &m, element_at(&r.body, x.value, time, r.step));
        Map place = {.rank = 3, .index[2] = size_index(1, shape.dims[2])};
        place.index[time] = r.step;
        place.index[!time] = size_index(0, shape.dims[!time]);
        carried[0] = m.hidden.value;
        carried[1] = m.cell.value;
        carried[2] =
            ir_scatter(&r.body, carried[2], carried[0], &place, SCATTER_REPLACE, 0, NULL, NULL);
        repeat_finish(b, &r);
        m.hidden.value = carried[0];
        m.cell.value = carried[1];
        y = carried[2];
    }
    store(l, HIDDEN, m.hidden.value);
    store(l, CELL, m.cell.value);
    return y;
}

enum { SVDF_FEATURES = 1, SVDF_TIMES, SVDF_BIAS, SVDF_STATE };

/* A unit sums the memories of `rank` filters. */
static Product product_over_time(const Layer *l, Tensor memories, Tensor weights)
{
    Builder *b = l->builder;
    Size rank = ir_size(b, layer_positive(l, "rank", 0)), units = size_div(dim(weights, 0), rank);
    ir_require_equal(b, size_mul(units, rank), dim(memories, 1),
                     "the filters and a multiple of `rank`");
    Size filter = size_add(size_mul(size_index(1, units), rank), size_index(2, rank));
    Size age = size_index(3, dim(weights, 1));
    return (Product){.shape = shape_of(2, (Size[]){dim(memories, 0), units}),
                     .summed = shape_of(2, (Size[]){rank, dim(weights, 1)}),
                     .x = {.rank = 3, .index = {size_index(0, dim(memories, 0)), filter, age}},
                     .weights = {.rank = 2, .index = {filter, age}},
                     .channel_rank = 1};
}

/* In integers the activation is left to the output's range, and the newest feature gets its zero
 * point after it is clamped. */
static Value *svdf(Builder *b, Layer *l)
{
    Tensor x = layer_input_of_rank(l, 0, 2, 2), y = l->outputs[0],
           state = layer_state(l, SVDF_STATE);
    Tensor features = layer_input_of_rank(l, SVDF_FEATURES, 2, 2);
    Tensor times = layer_input_of_rank(l, SVDF_TIMES, 2, 2);
    bool is_integer = layer_is_quantized(l, x, y);
    Product p = product_with_rows(b, x, features);
    Value *newest, *bias = layer_optional(l, SVDF_BIAS).value;
    if (is_integer) {
        layer_is_quantized(l, x, state);
        layer_is_quantized(l, x, features);
        layer_is_quantized(l, x, times);
        features.zero = times.zero = 0;
        newest = requantized(b, integer_sums(b, &p, DTYPE_I32, x, features, NULL),
                             x.scale * features.scale / state.scale, integer_range(state.dtype, 0));
        newest = plus(b, newest, state.zero);
    } else {
        layer_floats(l, x);
        newest = float_sums(b, &p, x, features, NULL);
    }
    Size memory = dim(times, 1);
    ir_check(b, size_less(ir_size(b, 0), memory), CHECK_ASSERTION, "its memory is empty");
    Value *old =
        ir_reshape(b, state.value, shape_of(3, (Size[]){dim(x, 0), dim(features, 0), memory}));
    old = ir_slice(b, old, 2, ir_size(b, 1), size_max_int(size_add_int(memory, -1), 0), 1);
    state.value = ir_concat(b, 2, (Value *[]){old, ir_unsqueeze(b, newest, 2)}, 2);
    store(l, SVDF_STATE, state.value);

    p = product_over_time(l, state, times);
    if (!is_integer) {
        Value *sums = float_sums(b, &p, state, times, bias);
        bool is_tanh = arg_int_or(l->call, "activation", 0) == ACTIVATION_TANH;
        return is_tanh ? ir_tanh(b, sums) : layer_activate(l, sums);
    }
    arg_ignore(l->call, "activation");
    return requantized(b, integer_sums(b, &p, DTYPE_I32, state, times, bias),
                       state.scale * times.scale / y.scale, whole_range(y));
}

static const Operator rows[] = {
    TFLITE_ROW("tflite.UNIDIRECTIONAL_SEQUENCE_LSTM", lstm, .has_effect = true),
    TFLITE_ROW("tflite.SVDF", svdf, .has_effect = true),
};
OPERATOR_GROUP(tflite_recurrent, rows);
