/* What the files of the quantizer share. The float program stays as it is while integer values are
 * built beside it, and its uses are redirected only at the end. */
#ifndef INGOT_QUANTIZE_QUANTIZER_H
#define INGOT_QUANTIZE_QUANTIZER_H

#include "ir/integer.h"
#include "passes/weight_layout.h"
#include "quantize/quantize.h"
#include "quantize/rounding.h"
#include "support/table.h"

/* The real number that an integer stands for is (integer - zero) * scale. A grid of bytes is i8. A
 * wider one is i16 or i32, has no zero point, and has a power of two as its scale. */
typedef struct Grid {
    double scale;
    int zero;
    int bits; /* |integer - zero| is below 2 to this power */
} Grid;

enum { BYTE_BITS = 8, HALF_BITS = 15, WORD_BITS = 29 };

/* A value of the float program in integers. */
typedef struct Form {
    Value *integers; /* NULL until something has asked for it */
    Grid grid;
} Form;

/* Integers times 2^exponent, where that is an i32 that broadcasts. */
typedef struct Block {
    Value *integers, *exponent;
} Block;

/* Layers read bytes. Other arithmetic reads a value's own form, which is wide if it is fine. */
typedef enum { FORM_BYTES, FORM_WIDE } Width;

/* What calibration saw of a value. */
typedef struct Statistics Statistics;

/* About a value of the float program. */
typedef struct Note {
    int uses;
    Region *region; /* that defines it */
    bool is_output;
    bool is_kept;     /* in float, by --keep-float */
    bool is_delicate; /* a contraction that int8 would ruin */
    bool is_halved;   /* a contraction that gets float16 operands */
    bool is_integral; /* it follows from integers by steps that integers can take */
    Statistics *statistics;
    bool is_passing;   /* it gets no grid, and has the statistics of the one step that reads it */
    Constant *balance; /* factors that even out its channels before a dynamic layer */
    float *powers;     /* of each term of that layer's input in the samples; on the layer's note */

    /* A curve is a value that is a nonlinear function of one other, element by element. */
    Value *parent;  /* the latest value of which it is any such function, or NULL */
    Value *source;  /* of a curve: where that function starts; else NULL */
    int inner_uses; /* by the next steps of the same curve */

    bool is_fine; /* bytes are too coarse for it */
    bool is_gate; /* it is part of a recurrent cell, where 16 bits do */
    bool is_read_in_loop;

    Form forms[2];
    Grid byte_grid; /* if it has a scale, in place of the calibrated one */
    Node *last;     /* of those that were put after its own */
    /* A quantized contraction is (sums - zero) * scale. The last two are constants that broadcast.
     */
    Value *sums, *zero, *scale;
    double sum_bound;          /* of |sums - zero| */
    struct Spectrum *spectrum; /* if it is a function of an FFT's bins */
    Block block;               /* of an FFT */
    Value *replacement;
} Note;

typedef struct Quantizer {
    Program *program;
    const QuantizeOptions *options;
    int note_count;
    Note *notes;      /* by value id */
    Table *weights;   /* what has been made of each, for the layers that share it */
    Table *balances;  /* from factors to the constant that holds them */
    ValueList tables; /* the float matrices that are looked up */
    Table *halved;    /* the arrays of the weights that become float16 operands */
    bool has_blocks;  /* its dynamic layers have, where they can */
    LayerList layers;
    LIST(Node *) nodes; /* in order, each after those of its regions */
} Quantizer;

static inline Note *note_of(const Quantizer *q, const Value *value)
{
    ASSERT(value->id < q->note_count);
    return &q->notes[value->id];
}

/* calibrate.c */
void calibrate(Quantizer *q);
Statistics *statistics_joined(Context *context, Statistics *a, Statistics *b); /* or NULLs */
bool statistics_are_finite(const Statistics *statistics);
bool statistics_are_constant(const Statistics *statistics);
/* Whether it is not a few huge numbers, as a mask adds, beside which a grid would lose the rest. */
bool statistics_fit_a_grid(const Statistics *statistics);

typedef struct Extent {
    double low, high, peak, root_mean_square;
} Extent;

Extent extent_of(const Statistics *statistics);
Grid byte_grid_between(double low, double high);
Grid choose_byte_grid(const Statistics *statistics);
Grid wide_grid_to(double largest, int bits);
/* With room for several times the largest that was seen. */
Grid choose_wide_grid(const Statistics *statistics, int bits);
double headroom_of(int bits);

/* weights.c. A constant of the value's contents, which later folding leaves alone. */
Constant *pack_constant(Builder *b, const Value *value);
Constant *plain_constant(Builder *b, const Value *value); /* which it need not */
bool array_is_within(const Array *array, double limit);   /* of f32; NaN never is */
/* False unless the weights vary along every summed axis, and an i32 cannot overflow. */
bool integer_layout_of(Context *context, const Node *node, int side, WeightLayout *layout);

/* Symmetric int8 weights in their layout, and for each channel a scale and the sum of its row. */
typedef struct IntegerWeights {
    Constant *integers, *scales, *totals;
    Constant *balance; /* in blocks: what each term of the input is multiplied by, or NULL */
    int64_t largest_magnitude; /* of the sums of each row's magnitudes */
} IntegerWeights;

/* What the weights are divided by first, if `numbers` is not NULL. `map` reads it from the layout.
 */
typedef struct Divisor {
    Constant *numbers;
    Map map;
    int mixed_length; /* they then undo mixed() of so many terms, unless this is 0 */
} Divisor;

IntegerWeights quantize_weights(Quantizer *q, Builder *b, Value *weights,
                                const WeightLayout *layout, const Divisor *divisor, RowForm form);
/* What has been made of these weights in this layout, zeroed if nothing has. */
IntegerWeights *cached_weights(Quantizer *q, const Value *weights, const WeightLayout *layout,
                               WeightFormat format, const Constant *divisors);
Value *laid_out(Builder *b, Value *weights, const WeightLayout *layout);
/* Shows `use` the weights in their layout's order, though perhaps not in its shape. */
void evaluate_in_order(Builder *b, Value *weights, const WeightLayout *layout,
                       void (*use)(const Array *array, void *data), void *data);
/* Zeros in a packed constant of that shape, but `last` long along its last axis. */
Constant *blocks_constant(Context *context, DType dtype, const Shape *shape, int64_t last);
WeightLayout plain_layout(const Value *weights, int channel_rank);
uint32_t row_axes(const WeightLayout *layout);
#define LEAST_STEP 1e-20 /* of integer weights, so that a product of two steps is still a float */
/* The step that takes the largest magnitude along `axes` to `steps`. */
Constant *symmetric_scales(Builder *b, Value *x, uint32_t axes, double steps, double least);
/* A constant with one element for each channel, shaped to broadcast against the result. */
Value *per_channel(Builder *b, Value *channels, const WeightLayout *layout, int result_rank);

/* narrow.c. The node with its weights in the options' narrow format, or NULL. */
Value *narrow_weights(Quantizer *q, Builder *b, const Node *node);
Value *gather_from(Builder *b, const Node *gather, Value *table, const Map *map); /* as f32 */

/* powers.c */
void measure_powers(Quantizer *q);
/* A constant that broadcasts against x, if that is the result of a norm over `axes`; else NULL. */
Value *powers_of_norm(Builder *b, const Value *x, uint32_t axes);
/* How large each of the `count` terms of a layer's input tends to be. The usual is 1. */
float *input_sizes(Quantizer *q, Builder *b, const Node *node, int side, int64_t count);

/* block_layers.c. The first two give NULL where they do not apply. */
Value *quantize_in_blocks(Quantizer *q, Builder *b, const Node *node);
Value *look_up_in_blocks(Quantizer *q, Builder *b, const Node *node); /* in a layer's weights */
bool is_table_lookup(const Node *node);
/* Whether it gives a number for each row of some table, as a language model's head does. */
bool scores_vocabulary(const Quantizer *q, const Node *node);

/* halves.c, for --precision f16. The second gives the value that replaces the node's, or NULL. */
void choose_half_layers(Quantizer *q);
Value *halve_layer(Quantizer *q, Builder *b, const Node *node);

/* logistic.c */
void roughen_logistic(Quantizer *q, const Node *node);

/* curves.c */
void find_curves(Quantizer *q);
Value *first_ancestor(const Quantizer *q, Value *value); /* through `parent` */
/* Whether it is a curve that something other than its own next steps reads. */
bool is_curve_end(const Quantizer *q, const Value *value);

/* The steps from `source` to a curve. */
typedef struct Curve {
    Value *source;
    ValueList steps; /* in order */
    int source_uses;
    bool has_logarithm;
} Curve;

Curve curve_from(const Quantizer *q, Value *source, Value *end);
double curve_at(const Curve *curve, double x);

/* tables.c. Each takes the end of a curve. */
bool curve_suits_bytes(const Quantizer *q, Value *end);
bool curve_has_table(const Quantizer *q, Value *end);
/* Whether the table is of a float, and so does not need its source in integers. */
bool curve_reads_floats(const Quantizer *q, Value *end);
Form look_up_curve(Quantizer *q, Builder *b, Value *end, Width width);
/* A constant of i16 or i32 at position / 2^fraction_bits, between two entries, in i32. */
Value *interpolate(Builder *b, Value *table, Value *position, int fraction_bits);

/* precision.c */
void mark_fine_values(Quantizer *q);
bool is_product(const Quantizer *q, const Value *value); /* of two tensors that are not constant */
/* Rewrites x / broadcast(y) as x * broadcast(1 / y), before anything is noted. */
void divide_by_multiplying(Program *program);

/* integral.c */
void note_integrality(Quantizer *q, const Node *node);
/* A map whose padding, if any, is on every grid: zero, or less than anything for a max pool. */
bool is_move(const Node *node);
bool is_pick(const Node *node);     /* a minimum or maximum over axes */
bool is_choice(const Value *value); /* one of two tensors, for each element */
int64_t longest_sum(const Node *reduce);

/* carried.c. What a loop carries from step to step is started before any form is made, and
 * finished after all of them. */
void start_carrying(Quantizer *q, Node *loop);
void finish_carrying(Quantizer *q, Node *loop);
/* For a result of a loop whose steps each fill in a part: that part. Else NULL. */
Value *collected_part(const Quantizer *q, const Value *result);
Form collect_integers(Quantizer *q, const Value *result, Form part);

/* ports.c, for --integer-io */
void start_integer_ports(Quantizer *q);
void finish_integer_ports(Quantizer *q);

/* front_end.c. The float that replaces an FFT or something made of its result, or NULL. */
Value *quantize_spectrum(Quantizer *q, Builder *b, const Node *node);

/* activations.c. The forms of a calibrated value, built on demand. */
Form form_of(Quantizer *q, Value *value, Width width);
Form own_form(Quantizer *q, Value *value);
/* Makes it the value's form, and what its float uses read. */
void give_form(Quantizer *q, Value *value, Width width, Form form);
IntegerRange range_of(Grid grid);
Value *steps_of(Builder *b, Form form); /* its integers less the zero point, in i32 */
/* Adding this to a float leaves the nearest integer in its low bits. */
#define ROUNDING_BIAS 0x1.8p23
Value *low_byte_of(Builder *b, Value *x);
/* Rounds floats that are within the range of an i8 after `zero` is added. */
Value *round_to_int8(Builder *b, Value *x, int zero);

/* requantize.c */
/* For `x op constant` in either order: x, and the constant shaped to broadcast. Else NULL.
 * Without a builder it only gives x. */
Value *split_constant(Builder *b, const Value *value, Value **constant);
/* For a minimum or maximum with a number: the other operand, and the number. Else NULL. */
Value *split_clamp(const Value *value, double *limit);
/* Whether it is a constant, perhaps broadcast. If there is a builder, `constant` is made too. */
bool read_constant(Builder *b, Value *value, Value **constant);
/* For cast(integers of at most 16 bits) * number: the integers, and the number. Else NULL. */
Value *split_scaled_integers(const Value *value, double *scale);
/* The value on that grid, from its own form if it has or needs one. */
Value *requantize(Quantizer *q, Builder *b, Value *value, Grid grid);
/* The same from its operands, for making that form. */
Value *compute_on_grid(Quantizer *q, Builder *b, Value *value, Grid grid);

/* layers.c and dynamic.c. Each gives the float value that replaces a contraction, or NULL. */
Value *quantize_static(Quantizer *q, Builder *b, const Node *node);
Value *quantize_dynamic(Quantizer *q, Builder *b, const Node *node);
/* Which operand of an f32 contraction is its only constant, or -1. */
int weight_side(const Node *node);
bool has_integer_weights(Builder *b, const Node *node, int side, WeightLayout *layout);

#endif
