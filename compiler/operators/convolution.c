/* Convolution in one to three dimensions, as one contraction of the input with the weight. Padding
 * is a condition of the input's map. The result's axes are the batch, the channels (two axes if
 * grouped) and the positions, and the summed axes are the input channels and the taps. */
#include "operators/pairs.h"

enum { MAX_SPATIAL = 3, TRANSPOSED = 4 };

typedef struct {
    Value *x, *weight; /* x has a batch axis */
    int spatial;
    bool is_transposed;
    int64_t groups;
    int64_t stride[MAX_SPATIAL], dilation[MAX_SPATIAL];
    Size before[MAX_SPATIAL]; /* the padding at the start */
    Size outputs[MAX_SPATIAL];
} Convolution;

/* A contraction being put together. `shape` is complete before `summed` begins. */
typedef struct {
    Shape shape, summed;
    Map x, weight;
} Contraction;

static Size result_axis(Contraction *k, Size size)
{
    shape_append(&k->shape, size);
    return size_index(k->shape.rank - 1, size);
}

static Size summed_axis(Contraction *k, Size size)
{
    shape_append(&k->summed, size);
    return size_index(k->shape.rank + k->summed.rank - 1, size);
}

/* The distance from the first tap to the last. */
static Size reach(const Convolution *c, int axis)
{
    return size_mul_int(size_add_int(c->weight->shape.dims[2 + axis], -1), c->dilation[axis]);
}

static void read_geometry(Builder *b, Call *call, Convolution *c)
{
    static const char *const named[] = {"valid", "same", NULL};
    int64_t padding[MAX_SPATIAL] = {0};
    int64_t extra[MAX_SPATIAL];
    bool is_same = false;
    if (arg(call, "padding").kind == ARGUMENT_STRING)
        is_same = arg_choice(call, "padding", named) == 1;
    else
        arg_ints_from(call, "padding", c->spatial, 0, 0, padding);
    arg_ints_from(call, "stride", c->spatial, 1, 1, c->stride);
    arg_ints_from(call, "dilation", c->spatial, 1, 1, c->dilation);
    arg_ints_from(call, "output_padding", c->spatial, 0, 0, extra);

    for (int i = 0; i < c->spatial; i++) {
        Size last = size_add_int(c->x->shape.dims[2 + i], -1);
        Size total = is_same ? reach(c, i) : ir_size(b, 2 * padding[i]);
        c->before[i] = size_div_int(total, 2);
        Size span = size_sub(reach(c, i), total);
        if (c->is_transposed)
            last = size_add_int(size_add(size_mul_int(last, c->stride[i]), span), extra[i]);
        else
            last = size_div_int(size_sub(last, span), c->stride[i]);
        ir_check(b, size_nonnegative(last), CHECK_SIZE_MISMATCH,
                 "an input of length %s is too short for a convolution of %s taps",
                 size_text(c->x->shape.dims[2 + i]), size_text(c->weight->shape.dims[2 + i]));
        c->outputs[i] = size_add_int(last, 1);
    }
}

static Size output_channels(const Convolution *c)
{
    const Size *dims = c->weight->shape.dims;
    return c->is_transposed ? size_mul_int(dims[1], c->groups) : dims[0];
}

/* Output o lies in step (o + before) / stride, at phase (o + before) % stride. */
static Size first_step(const Convolution *c, int axis)
{
    return size_div_int(c->before[axis], c->stride[axis]);
}

/* An odd padding would leave half a step unused at each end, which counts on a small plane. Then
 * the first phase moves to the end of the step before, and the two read different inputs. */
static bool staggers_phases(const Convolution *c, int axis)
{
    enum { LONGEST = 64, FEWEST_CHANNELS = 16 }; /* with fewer, a tile wants shared inputs */
    Size outputs = c->outputs[axis], channels = c->weight->shape.dims[1];
    return c->stride[axis] == 2 && size_is(size_mod_int(c->before[axis], 2), 1) &&
           size_is_constant(outputs) && outputs->value <= LONGEST && outputs->value % 2 == 0 &&
           size_range(channels).low >= FEWEST_CHANNELS;
}

static Size first_phase(const Convolution *c, int axis)
{
    return size_mod_int(c->before[axis], staggers_phases(c, axis) ? 1 : c->stride[axis]);
}

static Size step_count(const Convolution *c, int axis)
{
    return size_div_up_int(size_add(c->outputs[axis], first_phase(c, axis)), c->stride[axis]);
}

/* Each phase of a transposed convolution is a plain one over every stride-th tap, so the zeros
 * that the definition puts between inputs are never multiplied. */
static void add_phase_taps(const Convolution *c, Contraction *k, int axis, Size step, Size phase)
{
    Size taps = c->weight->shape.dims[2 + axis];
    Size tap = summed_axis(k, size_add_int(size_div_int(reach(c, axis), c->stride[axis]), 1));
    if (staggers_phases(c, axis)) {
        step = size_add(step, phase);
        phase = size_add_int(size_mul_int(phase, -1), 1);
    }
    Size offset = size_add(size_mul_int(tap, c->stride[axis]), phase);
    Size gap = size_mod_int(offset, c->dilation[axis]);
    k->x.index[2 + axis] = size_sub(size_add(step, first_step(c, axis)), tap);
    k->weight.index[2 + axis] = size_div_int(offset, c->dilation[axis]);
    map_require(&k->weight, size_within(k->weight.index[2 + axis], taps));
    map_require(&k->weight, size_nonnegative(size_mul_int(gap, -1)));
}

static void add_taps(const Convolution *c, Contraction *k, int axis, Size position)
{
    Size tap = summed_axis(k, c->weight->shape.dims[2 + axis]);
    Size offset = size_sub(size_mul_int(tap, c->dilation[axis]), c->before[axis]);
    k->x.index[2 + axis] = c->is_transposed
                               ? size_sub(position, offset)
                               : size_add(size_mul_int(position, c->stride[axis]), offset);
    k->weight.index[2 + axis] = tap;
}

static Value *contract(Builder *b, const Convolution *c)
{
    Size outputs = size_div_int(output_channels(c), c->groups);
    Size inputs = c->is_transposed ? size_div_int(c->weight->shape.dims[0], c->groups)
                                   : c->weight->shape.dims[1];
    ir_require_equal(b, c->x->shape.dims[1], size_mul_int(inputs, c->groups),
                     "the channels of the input and of the weight");
    ir_require_equal(b, c->weight->shape.dims[0],
                     size_mul_int(c->is_transposed ? inputs : outputs, c->groups),
                     "the weight's first dimension and a multiple of `groups`");
    bool is_depthwise = c->groups > 1 && size_is(inputs, 1) && size_is(outputs, 1);

    Contraction k = {.x.rank = c->spatial + 2, .weight.rank = c->spatial + 2};
    Size zero = ir_size(b, 0);
    k.x.index[0] = result_axis(&k, c->x->shape.dims[0]);
    Size group = c->groups > 1 ? result_axis(&k, ir_size(b, c->groups)) : zero;
    Size output = is_depthwise ? zero : result_axis(&k, outputs);
    Size position[MAX_SPATIAL];
    Size phase[MAX_SPATIAL] = {0};
    for (int i = 0; i < c->spatial; i++) {
        bool has_phases = c->is_transposed && c->stride[i] > 1;
        position[i] = result_axis(&k, has_phases ? step_count(c, i) : c->outputs[i]);
        if (has_phases)
            phase[i] = result_axis(&k, ir_size(b, c->stride[i]));
    }

    Size input = is_depthwise ? zero : summed_axis(&k, inputs);
    k.x.index[1] = size_add(size_mul(group, inputs), input);
    k.weight.index[0] =
        c->is_transposed ? k.x.index[1] : size_add(size_mul(group, outputs), output);
    k.weight.index[1] = c->is_transposed ? output : input;
    for (int i = 0; i < c->spatial; i++) {
        if (phase[i])
            add_phase_taps(c, &k, i, position[i], phase[i]);
        else
            add_taps(c, &k, i, position[i]);
        map_require(&k.x, size_within(k.x.index[2 + i], c->x->shape.dims[2 + i]));
    }
    return ir_contract(b, c->x->dtype, k.shape, k.summed, c->x, &k.x, c->weight, &k.weight);
}

/* Merges groups into channels and phases into positions. */
static Value *merge_axes(Builder *b, const Convolution *c, Value *y)
{
    Shape shape = {.rank = 2, .dims = {c->x->shape.dims[0], output_channels(c)}};
    for (int i = 0; i < c->spatial; i++)
        shape_append(&shape, c->is_transposed ? size_mul_int(step_count(c, i), c->stride[i])
                                              : c->outputs[i]);
    y = ir_reshape(b, y, shape);
    for (int i = 0; c->is_transposed && i < c->spatial; i++)
        y = ir_slice(b, y, 2 + i, first_phase(c, i), c->outputs[i], 1);
    return y;
}

/* A complex bias is left to the caller. */
static Value *real_convolution(Builder *b, Call *call)
{
    static const char *const hints[] = {"benchmark", "deterministic", "allow_tf32"};
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        arg_ignore(call, hints[i]);

    Convolution c = {.weight = arg_of_rank(call, "weight", 3, 2 + MAX_SPATIAL)};
    int rank = c.weight->shape.rank;
    Value *x = arg_of_rank(call, "input", rank - 1, rank);
    bool is_batched = x->shape.rank == rank;
    c.x = is_batched ? x : ir_unsqueeze(b, x, 0);
    if (c.x->dtype != c.weight->dtype)
        fail(b->context, "the input is %s, but the weight is %s", dtype_user_name(x->dtype),
             dtype_user_name(c.weight->dtype));
    c.spatial = rank - 2;
    c.is_transposed = arg_bool_or(call, "transposed", call->row->variant == TRANSPOSED);
    arg_ints_from(call, "groups", 1, 1, 1, &c.groups);
    read_geometry(b, call, &c);

    Value *y = merge_axes(b, &c, contract(b, &c));
    if (arg_given(call, "bias") && !arg_is_complex(call, "bias"))
        y = ir_add(b, y, along_axis(b, arg_as_or(call, "bias", y->dtype, 0), 1, rank));
    /* Eager gives no channels for an input that has none. */
    Size none = ir_size(b, 0);
    if (ir_decide(b, size_equal(c.x->shape.dims[1], none), false, "whether there are no channels"))
        y = ir_slice(b, y, 1, none, none, 1);
    return is_batched ? y : ir_drop_axes(b, y, axis_bit(0));
}

static Argument decompose_convolution(Builder *b, Call *call)
{
    Argument y = apply_bilinear(b, call, real_convolution, "input", "weight");
    return plus_complex_bias(call, y, argument_shape(arg(call, "weight")).rank - 2);
}

#define CONVOLUTION(name, kind) \
    {name, .general = decompose_convolution, .variant = (kind), .format = FORMAT_SUGGESTED}

static const Operator rows[] = {
    CONVOLUTION("aten.conv1d", 0),
    CONVOLUTION("aten.conv2d", 0),
    CONVOLUTION("aten.conv3d", 0),
    CONVOLUTION("aten.convolution", 0),
    CONVOLUTION("aten._convolution", 0),
    CONVOLUTION("aten._convolution_mode", 0),
    CONVOLUTION("aten.conv_transpose1d", TRANSPOSED),
    CONVOLUTION("aten.conv_transpose2d", TRANSPOSED),
    CONVOLUTION("aten.conv_transpose3d", TRANSPOSED),
};
OPERATOR_GROUP(convolution, rows);
