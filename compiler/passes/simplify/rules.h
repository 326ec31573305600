/* What the files of the simplifier share.
 *
 * A rule looks at one node whose operands are simplified already. It gives NULL, or builds an equal
 * value before the node and gives that. What it builds is simplified next. */
#ifndef INGOT_PASSES_SIMPLIFY_RULES_H
#define INGOT_PASSES_SIMPLIFY_RULES_H

#include "ir/builder.h"
#include "support/table.h"

typedef struct Facts {
    int uses;         /* as of the start of the round, so fit only to judge what pays */
    bool is_constant; /* it can be computed now */
    /* Of those that can. */
    int64_t stored; /* about how many elements of constants it is made from */
    bool is_costly; /* to compute at run time */
    bool is_wanted, is_folded;
} Facts;

typedef struct Simplifier {
    Program *program;
    LIST(Facts) facts; /* by value id */
    Table *known;      /* nodes, by what they compute */
    Table *bindings;   /* the sizes that replace symbols; NULL while there are none */
    bool has_changed;
    bool has_narrowed; /* a symbol, so that the next round should simplify every size again */
} Simplifier;

/* Valid until the next call. */
Facts *facts_of(Simplifier *s, const Value *value);

static inline bool has_one_use(Simplifier *s, const Value *value)
{
    return facts_of(s, value)->uses <= 1;
}

/* The map of a `map` that has no condition, or NULL. */
static inline const Map *plain_map(const Value *value)
{
    bool is_plain = value_is(value, OP_MAP) && !value->node->attributes.maps[0]->condition;
    return is_plain ? value->node->attributes.maps[0] : NULL;
}

/* Whether it is a fill of exactly this number, the sign of zero included. */
bool is_fill_of(const Value *value, double number);
/* The axes, other than those of size 1, along which it is plainly the same. */
uint32_t broadcast_axes(const Value *value);

Value *simplify_elementwise(Builder *b, Node *node);
Value *simplify_reduce(Builder *b, Node *node);
Value *simplify_map(Builder *b, Node *node);
Value *simplify_gather(Builder *b, Node *node);
Value *simplify_scatter(Simplifier *s, Builder *b, Node *node);
Value *simplify_contract(Builder *b, Node *node);
Value *simplify_constant(Builder *b, Node *node);
Value *square_of_modulus(Builder *b, Value *x);
Value *centre_on_element(Builder *b, Node *node);
Value *fold_scale_after(Simplifier *s, Builder *b, Node *node);
Value *fold_scale_before(Simplifier *s, Builder *b, Node *node);
/* Work on a dynamic slice of constants, such as a table of positions, is done on the whole. */
Value *contract_before_slice(Simplifier *s, Builder *b, Node *node);
Value *compute_before_slice(Simplifier *s, Builder *b, Node *node);
/* A reduction over a few stacked tensors combines them where they lie. */
Value *reduce_before_stack(Simplifier *s, Builder *b, Node *node);
/* A sort of which only the first positions are read finds no others. */
Value *shorten_sort(Simplifier *s, Builder *b, Node *node);

/* These give true if the node has no more use, having replaced its results and symbols. */
bool simplify_control(Simplifier *s, Builder *b, Node *node);
bool merge_with_earlier(Simplifier *s, Builder *b, Node *node);

void replace_value(Simplifier *s, Value *old, Value *replacement);
/* From here on `symbol` is `size`, which is checked against the symbol's range. */
void replace_symbol(Simplifier *s, Builder *b, Size symbol, Size size);
/* Memory will be planned for the caps of a contraction's sizes, so they may as well hold now. */
void enforce_caps(Simplifier *s, const Node *node);
void apply_bindings(Simplifier *s, Builder *b, Node *node);
void apply_bindings_to_yields(Simplifier *s, Region *region);

void note_constness(Simplifier *s, const Node *node);
/* Computes the constant values that the rest of the program uses. False if there were none. */
bool fold_constants(Simplifier *s, Region *body);

#endif
