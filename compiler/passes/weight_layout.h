/* An operand of a contraction, laid out anew with one axis for each slot that its map uses. The
 * result's axes come first, so each row of that layout is one output channel. */
#ifndef INGOT_PASSES_WEIGHT_LAYOUT_H
#define INGOT_PASSES_WEIGHT_LAYOUT_H

#include "ir/builder.h"

typedef struct WeightLayout {
    Shape shape;
    int channel_rank;         /* how many of its axes are the result's */
    Size point[2 * MAX_RANK]; /* each of the contraction's slots, in terms of the new axes */
    Map source;               /* from the new axes to the old operand */
    Map map;                  /* from the contraction's slots to the new axes */
} WeightLayout;

/* False if it would have a dynamic shape, or more than `growth` times the elements. */
bool weight_layout_of(Context *context, const Node *contract, int side, int growth,
                      WeightLayout *layout);

/* The same sum as `contract`, with `weights` on that side and `x` on the other. */
Value *contract_again(Builder *b, const Node *contract, DType dtype, int side, Value *weights,
                      const Map *weight_map, Value *x, const Map *x_map);

#endif
