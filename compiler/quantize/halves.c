/* --precision f16: gives layers with constant weights two float16 operands, which a target with
 * half-precision arithmetic then multiplies and sums as they are.
 *
 * Nothing else is narrowed. A layer's result is float32 until the next such layer rounds it, so
 * norms, softmax, masks and attention's scores never meet float16's limits. A layer stays float32
 * where eleven bits would show, and where its numbers are too large or too small. Samples can only
 * keep more layers in float32: no scale is fitted to them. */
#include "quantize/quantizer.h"

#include "ir/value_facts.h"

#include <math.h>

enum {
    SHALLOWEST = 8, /* a shorter sum gains less than its conversions cost */
    REACH = 12,     /* elementwise steps */
};

/* An eighth of the largest float16, and four times the smallest that has all its bits. */
#define LARGEST_SAFE 0x1p13
#define SMALLEST_SAFE 0x1p-12

typedef struct {
    double peak, squares, count;
} Magnitude;

static void add_floats(Magnitude *m, const Array *array)
{
    const float *x = array->data;
    int64_t count = array_count(array);
    for (int64_t i = 0; i < count; i++) {
        m->peak = fabsf(x[i]) > m->peak ? fabsf(x[i]) : m->peak;
        m->squares += (double)x[i] * x[i];
    }
    m->count += (double)count;
}

static double typical(Magnitude m)
{
    return m.count > 0 ? sqrt(m.squares / m.count) : 0;
}

static bool passes_elements_on(const Node *node)
{
    return node && (node->op == OP_ELEMENTWISE || node->op == OP_MAP);
}

/* A spectrum, a power or an exponential spans more than float16 does, until something bounds it. */
static bool has_wide_range(const Value *x, int budget)
{
    const Node *node = x->node;
    if (value_is(x, OP_FFT) || value_is_element(x, ELEMENT_EXP) ||
        value_is_element(x, ELEMENT_POW) ||
        (value_is_element(x, ELEMENT_MUL) && node->operands[0] == node->operands[1]))
        return true;
    static const ElementOp bounding[] = {ELEMENT_LOG, ELEMENT_LOG1P, ELEMENT_TANH, ELEMENT_ERF,
                                         ELEMENT_SIN, ELEMENT_COS,   ELEMENT_ATAN, ELEMENT_DIV};
    for (size_t i = 0; i < COUNT_OF(bounding); i++)
        if (value_is_element(x, bounding[i]))
            return false;
    for (int i = 0; budget && passes_elements_on(node) && i < node->operand_count; i++)
        if (node->operands[i]->dtype == x->dtype && has_wide_range(node->operands[i], budget - 1))
            return true;
    return false;
}

/* An angle or a rounding depends on the last bits of a large number. */
static bool magnifies(const Value *value)
{
    static const ElementOp ops[] = {ELEMENT_SIN,   ELEMENT_COS,  ELEMENT_REM,  ELEMENT_FLOOR,
                                    ELEMENT_ROUND, ELEMENT_CEIL, ELEMENT_TRUNC};
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        if (value_is_element(value, ops[i]))
            return true;
    return value_is_element(value, ELEMENT_CAST) && dtype_is_integer(value->dtype);
}

static void spare_sources(Quantizer *q, const Value *value, int budget)
{
    note_of(q, value)->is_halved = false;
    for (int i = 0; budget && passes_elements_on(value->node) && i < value->node->operand_count;
         i++)
        if (dtype_is_float(value->node->operands[i]->dtype))
            spare_sources(q, value->node->operands[i], budget - 1);
}

static double depth_of(const Node *node)
{
    double depth = 1;
    for (int i = 0; i < node->attributes.size_count; i++)
        depth *= (double)size_range(node->attributes.sizes[i]).high;
    return depth;
}

/* Eager counts exactly with coarse weights, such as a box filter's ones. */
static bool may_be_halved(const Quantizer *q, const Node *node)
{
    int side = weight_side(node);
    if (side < 0 || note_of(q, node->results[0])->is_kept ||
        note_of(q, node->results[0])->is_delicate || depth_of(node) < SHALLOWEST)
        return false;
    const Array *weights = value_array(node->operands[side]);
    return !has_wide_range(node->operands[!side], REACH) &&
           !floats_are_coarse(weights->data, array_count(weights));
}

static void observe(const Value *value, const Array *array, void *magnitudes)
{
    add_floats((Magnitude *)magnitudes + value->id, array);
}

typedef struct {
    Quantizer *q;
    Watch watch;
} Observation;

static void run_observation(void *data)
{
    const Observation *o = data;
    o->q->options->run_samples(o->q->options->runner_options, o->q->program, &o->watch);
}

/* By value id. A model that cannot run here, or a layer that no sample reaches, has no counts. */
static const Magnitude *observe_layers(Quantizer *q)
{
    Context *context = q->program->context;
    Magnitude *magnitudes = NEW_ARRAY(context, Magnitude, q->program->value_count);
    bool *is_watched = NEW_ARRAY(context, bool, q->program->value_count), has_layers = false;
    for (int i = 0; i < q->nodes.count; i++) {
        const Node *node = q->nodes.items[i];
        if (node->op != OP_CONTRACT || !note_of(q, node->results[0])->is_halved)
            continue;
        is_watched[node->results[0]->id] = is_watched[node->operands[!weight_side(node)]->id] =
            true;
        has_layers = true;
    }
    if (has_layers && q->options->samples.count)
        context_try(context, run_observation,
                    &(Observation){q, {q->options->samples, is_watched, observe, magnitudes}});
    context->subject = NULL;
    return magnitudes;
}

/* Below float16's normal numbers the error of rounding no longer shrinks. That of an input is
 * multiplied by a row of weights and that of a weight by the inputs, and neither may show in the
 * result. Without samples the inputs are taken to be about 1. */
static bool is_in_range(const Node *node, const Magnitude *magnitudes)
{
    int side = weight_side(node);
    Magnitude weights = {0}, x = magnitudes[node->operands[!side]->id],
              y = magnitudes[node->results[0]->id];
    add_floats(&weights, value_array(node->operands[side]));
    double root = sqrt(depth_of(node));
    bool is_seen = y.count > 0 && y.squares != 0;
    double input = is_seen ? typical(x) : 1,
           output = is_seen ? typical(y) : typical(weights) * root;
    return fmax(fmax(weights.peak, x.peak), y.peak) <= LARGEST_SAFE && output <= LARGEST_SAFE &&
           output >= SMALLEST_SAFE * fmax(root * fmax(input, typical(weights)), SHALLOWEST);
}

static const Array *weights_of(const Node *node)
{
    return value_array(node->operands[weight_side(node)]);
}

/* Layers that share weights stay float32 together, also in entry points that no sample runs. */
static void spare_out_of_range(Quantizer *q)
{
    Context *context = q->program->context;
    const Magnitude *magnitudes = observe_layers(q);
    Table *spared = table_new(context);
    const Node *first = NULL;
    int count = 0, halved = 0;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < q->nodes.count; i++) {
            const Node *node = q->nodes.items[i];
            if (node->op != OP_CONTRACT || !note_of(q, node->results[0])->is_halved)
                continue;
            if (round == 0 && !is_in_range(node, magnitudes))
                table_set_pointer(spared, weights_of(node), node);
            if (round == 1 && table_get_pointer(spared, weights_of(node))) {
                note_of(q, node->results[0])->is_halved = false;
                first = count++ ? first : node;
            } else if (round == 1) {
                table_set_pointer(q->halved, weights_of(node), node);
                halved++;
            }
        }
    }
    context->location = first ? first->location : NULL;
    if (first)
        warn(context,
             "--precision f16 leaves %d of %d layers in float32, from this one on, since their "
             "numbers are too large or too small for float16",
             count, count + halved);
    context->location = NULL;
}

void choose_half_layers(Quantizer *q)
{
    q->halved = table_new(q->program->context);
    for (int i = 0; i < q->nodes.count; i++) {
        const Node *node = q->nodes.items[i];
        if (node->op == OP_CONTRACT)
            note_of(q, node->results[0])->is_halved = may_be_halved(q, node);
        else if (node->op == OP_ELEMENTWISE && magnifies(node->results[0]))
            spare_sources(q, node->results[0], REACH);
    }
    spare_out_of_range(q);
}

static Value *half_weights(Quantizer *q, Builder *b, Value *weights)
{
    WeightLayout plain = {.shape = weights->shape, .source = map_identity(&weights->shape)};
    IntegerWeights *made = cached_weights(q, weights, &plain, WEIGHTS_F16, NULL);
    if (!made->integers) {
        made->integers = pack_constant(b, ir_cast(b, weights, DTYPE_F16));
        made->integers->name = weights->node->attributes.constant->name;
    }
    return ir_constant(b, made->integers);
}

/* A table that is also such a layer's weights is read from those, so that it ships once. */
Value *halve_layer(Quantizer *q, Builder *b, const Node *node)
{
    const Attributes *a = &node->attributes;
    if (node->op == OP_GATHER && table_get_pointer(q->halved, value_array(node->operands[0])))
        return gather_from(b, node, half_weights(q, b, node->operands[0]), a->maps[0]);
    if (!note_of(q, node->results[0])->is_halved)
        return NULL;
    int side = weight_side(node);
    return contract_again(b, node, DTYPE_F32, side, half_weights(q, b, node->operands[side]),
                          a->maps[side], ir_cast(b, node->operands[!side], DTYPE_F16),
                          a->maps[!side]);
}
