/* What the files of the pass `adopt` share. */
#ifndef INGOT_QUANTIZE_ADOPT_ADOPTER_H
#define INGOT_QUANTIZE_ADOPT_ADOPTER_H

#include "ir/integer.h"
#include "quantize/quantize.h"

/* source[map] at each point of another tensor. The map has no condition, and shows along which
 * axes a scale varies, and in what blocks. */
typedef struct Spread {
    Value *source;
    Map map;
} Spread;

/* (integers - zero) * scale. The zero point is an i32 and the scale an f32. Where the integers have
 * 16 bits or fewer, their type could hold the zero point. */
typedef struct Term {
    Value *integers;
    Spread zero, scale;
} Term;

enum { MAX_TERMS = 4 };

/* A value as the sum of some terms and a constant. */
typedef struct Linear {
    int count;
    Term terms[MAX_TERMS];
    Spread offset;
    DType cast_from; /* if the value is just a cast of integers, their type; else DTYPE_COUNT */
} Linear;

typedef struct Known {
    const Linear *linear;
    enum { UNASKED, FIXED, VARIES } constancy;
} Known;

/* Why a quantized layer runs in float. */
typedef enum { EXCUSE_BLOCKS, EXCUSE_NIBBLES, EXCUSE_GRID, EXCUSE_COUNT } Excuse;

typedef struct Adopter {
    const QuantizeOptions *options;
    bool is_integer_only;
    bool has_changed, rounds_activations;
    LIST(Known) known; /* by value id */
    struct {
        int count;
        const Location *first;
    } left_in_float[EXCUSE_COUNT];
    Context *context;
} Adopter;

/* spreads.c */
bool is_fixed(Adopter *a, const Value *value); /* it follows from constants alone */
Spread spread_of(Builder *b, Value *value);
Spread spread_number(Builder *b, DType dtype, double number);
bool spread_is(const Spread *spread, double number);
/* Its number, if it has only one and that is known. */
bool spread_is_number(const Spread *spread, double *number);
/* As seen through `map`, whose condition is dropped. False if it might then be out of range. */
bool spread_through(Builder *b, const Spread *spread, const Map *map, Spread *seen);
/* False if the result would be larger than both. `shape` is that of the other tensor. */
bool spread_combine(Builder *b, ElementOp op, const Spread *x, const Spread *y, const Shape *shape,
                    Spread *result);
/* A value that broadcasts to `shape`, and is 1 long where it does not vary. */
Value *spread_value(Builder *b, const Spread *spread, Shape shape);

typedef struct {
    double low, high;
} Limits;

/* Of a fixed value's elements; both are NaN if any is. */
Limits limits_of(const Value *value);

/* linear.c */
const Linear *linear_of(Adopter *a, const Value *value); /* or NULL */
/* Whether it has one term, whose integers have 16 bits or fewer. */
bool is_narrow(Adopter *a, const Value *value);
/* That term if there is no offset either, else NULL. */
const Term *grid_of(Adopter *a, const Value *value);
void note_linear(Adopter *a, Builder *b, const Value *value, const Linear *linear);
void find_linear(Adopter *a, Builder *b, Value *value);
Term term_of_integers(Adopter *a, Builder *b, Value *integers);
Value *term_steps(Builder *b, const Term *term); /* integers - zero, in 32 bits or more */
Value *linear_value(Builder *b, const Linear *linear);

/* layers.c and weights.c. Each gives what replaces the node, or NULL. */
Value *adopt_layer(Adopter *a, Builder *b, const Node *contraction);
Value *adopt_weights(Adopter *a, Builder *b, const Node *contraction, int side,
                     const Term *integer_input);
Value *adopt_table(Adopter *a, Builder *b, const Node *gather);
Value *fold_total(Adopter *a, Builder *b, const Node *reduction);
bool fits_nibbles(const Value *integers);
Value *narrow_zero(Builder *b, Value *zero, DType dtype); /* stored in as few bytes as hold it */

/* blocks.c. A layer in blocks, for 4-bit weights; or NULL. */
Value *adopt_blocks(Adopter *a, Builder *b, const Node *contraction, int side);

/* rounding.c */
Value *adopt_rounding(Adopter *a, Builder *b, const Value *integers);

/* rescale.c. The integers of `range` nearest to gain * linear, or NULL. */
Value *rescale_linear(Adopter *a, Builder *b, const Linear *linear, double gain,
                      IntegerRange range);
Value *round_float(Builder *b, Value *steps, IntegerRange range);

#endif
