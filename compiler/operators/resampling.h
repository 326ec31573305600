/* Upsampling along a stream's endless axis, where no float could hold a position. With a whole
 * number of outputs for each input, a position is an index formula over twice that number. */
#ifndef INGOT_OPERATORS_RESAMPLING_H
#define INGOT_OPERATORS_RESAMPLING_H

#include "ir/builder.h"

typedef struct ExactPosition {
    int axis;
    Size numerator; /* of the index in slot 0, whose extent is `outputs` */
    int64_t denominator;
    Size outputs;
} ExactPosition;

/* Output k lies at (2 * k + offset) / (2 * count). False unless the axis is endless, and `outputs`
 * is `count` times as long, with a count of at least 2. */
bool exact_position(const Value *x, int axis, Size outputs, double count, int64_t offset,
                    ExactPosition *position);
/* A vector of how far each position is past a whole one. */
Value *exact_fraction(Builder *b, const ExactPosition *position, DType dtype);
/* The samples `tap` on from the whole positions, held within the axis. */
Value *exact_samples(Builder *b, const ExactPosition *position, Value *x, int64_t tap);

#endif
