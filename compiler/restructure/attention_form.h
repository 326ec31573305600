/* Finds attention, however it was written: softmax(scores) times values. Computes parts of its
 * scores, and reads from their mask which keys can be seen. */
#ifndef INGOT_RESTRUCTURE_ATTENTION_FORM_H
#define INGOT_RESTRUCTURE_ATTENTION_FORM_H

#include "ir/builder.h"

enum { DEEPEST = 24 /* nodes between the scores and a product in them */ };

typedef struct {
    Node *product;
    Value *scores, *powers, *total; /* powers = exp(scores - peak), and their sum for each row */
    Value *peak;
    Value *scale; /* for each row, and so with one key */
    ElementOp scales;
    int key_axis, row_axis; /* of the scores */
    int row_slot;           /* of the result; -1 unless there are many queries */
    int64_t typical_keys;   /* of those that a mask leaves, to tune for */
    double hiding_mask;     /* a mask at or below this hides its key */
    int64_t key_multiple;   /* of the keys that are skipped; 64 holds whole panels on any target */
} Attention;

typedef struct {
    Node *node;
    Map at;
    Node *part; /* that computes node[at] */
} Product;

/* A part of the scores, and of what they are computed from. */
typedef struct {
    Builder *b;
    Shape shape;
    double large_count;
    uint32_t slots;    /* along which what was cut varies */
    bool stores_large; /* a computed value of at least `large_count` elements could not be cut */
    int budget;        /* of nodes */
    double hiding_mask;
    LIST(Product) products;
} Cut;

/* The rows and the keys that are computed together. NULL rows are all of them. */
typedef struct {
    Size first_row, rows, first_key, keys;
} Block;

/* `node` is a contraction, and `uses` is from count_uses(). */
bool match_attention(Attention *a, Node *node, const int *uses);
/* The axis of a map's source that is exactly this slot, if no other axis uses it; else -1. */
int axis_of_slot(const Map *map, int slot);

Shape block_shape(const Attention *a, const Block *block);
Map block_map(const Attention *a, const Block *block, const Shape *shape);

Cut begin_cut(Builder *b, const Attention *a, Shape shape);
/* x[at], computed from the same parts of its operands as long as they are large. */
Value *cut(Cut *c, Value *x, const Map *at);
bool holds_product(const Cut *c, const Value *x, int depth);
/* Where x[at] is hidden, whatever the product in it is. NULL if that is nowhere. */
Value *find_hidden(Cut *c, Value *x, const Map *at);
/* Narrows the block's keys to whole multiples around those that it sees. A row that sees none
 * weighs all alike, or is NaN, so it needs them all. */
void find_visible_keys(Builder *b, const Attention *a, uint32_t mask_slots, Value *may_skip,
                       Block *block);

/* `row` with `to` in place of the reduction that it is made from. */
Value *with_reduction(Builder *b, const Value *row, Value *to);
Value *over_all(Builder *b, ElementOp op, Value *x); /* a scalar */

#endif
