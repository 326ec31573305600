/* What the forms of fused attention are built from. */
#ifndef INGOT_RESTRUCTURE_ATTENTION_PARTS_H
#define INGOT_RESTRUCTURE_ATTENTION_PARTS_H

#include "cost/schedule_options.h"
#include "restructure/attention_form.h"

/* attention_parts.c */
Shape block_result_shape(const Attention *a, const Block *block);
/* `rows` has the axes of the scores, with one key. This repeats it along the result's columns. */
Value *spread_rows(Builder *b, const Attention *a, Value *rows, Shape shape);
Value *decay_from(Builder *b, Value *peak, Value *x); /* exp(x - peak), for an x up to the peak */
/* The product of `powers`, which are the block's, and the values. */
Value *weigh_values(Builder *b, const Attention *a, const Block *block, Value *powers);
Value *scale_rows(Builder *b, const Attention *a, Value *sums, Value *scale);

/* These make a product read copies that are laid out for its tiles. `at` takes the axes of the
 * scores to those of the product. */
void pack_keys(const Builder *b, const Attention *a, Node *product, const Map *at,
               const Target *target);
void pack_values(const Builder *b, Node *product, const Target *target);

/* attention_online.c */
/* How many keys an online softmax should take at a time, or 0 if it should not be used. */
int64_t keys_in_round(const Attention *a, const Target *target);
/* If it `packs`, each round does that to its own keys and values. */
Value *attend_online(Builder *b, const Attention *a, const Block *block, const Target *target,
                     bool packs);

#endif
