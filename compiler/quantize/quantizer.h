/* What the files of the quantizer share. The float program stays as it is while integer values are
 * built beside it, and its uses are redirected only at the end. */
#ifndef INGOT_QUANTIZE_QUANTIZER_H
#define INGOT_QUANTIZE_QUANTIZER_H

#include "passes/weight_layout.h"
#include "quantize/quantize.h"
#include "support/table.h"

/* The real number that an i8 stands for is (i8 - zero) * scale. */
typedef struct Grid {
    float scale;
    int zero;
} Grid;

/* What calibration saw of a value. */
typedef struct Statistics Statistics;

/* About a value of the float program. */
typedef struct Note {
    int uses;
    Region *region; /* that defines it */
    bool is_output;
    bool is_delicate; /* a contraction that int8 would ruin */
    bool is_integral; /* it follows from integer sums by steps that integers can take */
    Statistics *statistics;
    Constant *balance; /* factors that even out its channels before a dynamic layer */

    Value *quantized; /* in i8, once something has asked for that */
    Grid grid;
    /* A quantized contraction is (sums - zero) * scale. The last two are constants that broadcast.
     */
    Value *sums, *zero, *scale;
    Value *replacement;
} Note;

typedef struct Quantizer {
    Program *program;
    const QuantizeOptions *options;
    int note_count;
    Note *notes;    /* by value id */
    Table *weights; /* what has been made of each, for the layers that share it */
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
Grid choose_grid(const Statistics *statistics);

/* weights.c. A constant of the value's contents, which later folding leaves alone. */
Constant *pack_constant(Builder *b, const Value *value);
Constant *plain_constant(Builder *b, const Value *value); /* which it need not */
bool array_is_within(const Array *array, double limit);   /* of f32; NaN never is */
/* False unless the weights vary along every summed axis, and an i32 cannot overflow. */
bool integer_layout_of(Context *context, const Node *node, int side, WeightLayout *layout);

/* Symmetric int8 weights in their layout, and for each channel a scale and the sum of its row. */
typedef struct IntegerWeights {
    Constant *integers, *scales, *totals;
} IntegerWeights;

/* What the weights are divided by first, if `numbers` is not NULL. `map` reads it from the layout.
 */
typedef struct Divisor {
    Constant *numbers;
    Map map;
} Divisor;

IntegerWeights quantize_weights(Quantizer *q, Builder *b, Value *weights,
                                const WeightLayout *layout, const Divisor *divisor);
/* What has been made of these weights in this layout, zeroed if nothing has. */
IntegerWeights *cached_weights(Quantizer *q, const Value *weights, const WeightLayout *layout,
                               WeightFormat format, const Constant *divisors);
Value *laid_out(Builder *b, Value *weights, const WeightLayout *layout);
uint32_t row_axes(const WeightLayout *layout);
#define LEAST_STEP 1e-20 /* of integer weights, so that a product of two steps is still a float */
/* The step that takes the largest magnitude along `axes` to `steps`. */
Constant *symmetric_scales(Builder *b, Value *x, uint32_t axes, double steps, double least);
Value *rounded(Builder *b, Value *x, Constant *scales);
/* A constant with one element for each channel, shaped to broadcast against the result. */
Value *per_channel(Builder *b, Value *channels, const WeightLayout *layout, int result_rank);
Value *sum_rows(Builder *b, Value *integers, const WeightLayout *layout);

/* narrow.c. The node with its weights in the options' narrow format, or NULL. */
Value *narrow_weights(Quantizer *q, Builder *b, const Node *node);

/* activations.c */
void note_integrality(Quantizer *q, const Node *node);
/* The note of a calibrated value, with its i8 form built. */
const Note *quantize_activation(Quantizer *q, Value *value);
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
Value *requantize(Quantizer *q, Builder *b, Value *value, Grid grid);

/* layers.c and dynamic.c. Each gives the float value that replaces a contraction, or NULL. */
Value *quantize_static(Quantizer *q, Builder *b, const Node *node);
Value *quantize_dynamic(Quantizer *q, Builder *b, const Node *node);
Value *adopt_quantized(Builder *b, const Node *node);
/* Which operand of an f32 contraction is its only constant, or -1. */
int weight_side(const Node *node);
bool has_integer_weights(Builder *b, const Node *node, int side, WeightLayout *layout);

#endif
