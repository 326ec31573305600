/* Rounds one output channel's weights to int8. */
#ifndef INGOT_QUANTIZE_ROUNDING_H
#define INGOT_QUANTIZE_ROUNDING_H

#include "passes/weight_layout.h"

/* A row is [outer, inputs, inner], and what lies around its input channels is their taps. Zeroed,
 * it asks for each weight's nearest integer. */
typedef struct RowForm {
    int64_t outer, inputs, inner;
    int group; /* of inputs whose products must add up in 16 bits (cost/byte_pairs.h), or 0 */
} RowForm;

/* For a layer whose activations have one grid. `side` is that of its weights. */
RowForm row_form_of(const Node *contract, int side, const WeightLayout *layout, bool wants_groups);
/* Narrows the form's group to the largest that these rows can afford. */
void limit_group(RowForm *form, const float *rows, int64_t count);
/* Gives the step. */
float round_row(const RowForm *form, const float *x, int64_t depth, int8_t *integers);

#endif
