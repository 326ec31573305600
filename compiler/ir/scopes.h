/* Questions about sizes that a branch or a loop defines inside it. A NULL `scope` stands for the
 * whole function. */
#ifndef INGOT_IR_SCOPES_H
#define INGOT_IR_SCOPES_H

#include "ir/graph.h"

bool region_is_inside(const Region *region, const Node *scope);
/* A loop's counter is inside it, and the symbols that an `if` defines are not. */
bool size_is_inside(Size size, const Node *scope);

/* An upper bound that can be computed before `scope`, or NULL. With `uses_caps` it may rest on the
 * caps of symbols, which are then enforced. */
Size size_bound_outside(Size size, const Node *scope, bool uses_caps);

/* The conditions of the branches around a region, all together. */
Size region_condition(Context *context, const Region *region);

/* A question that is asked for each way through the branches inside `scope`. */
typedef struct {
    const Node *scope;
    Size given;         /* only the ways on which this may hold count */
    Size symbol, value; /* if not NULL, that symbol has that value */
} Cases;

/* Whether `claim` is proved on each way. */
bool cases_prove(Cases cases, Size claim);
/* `size` on the first way, or NULL if there is none. */
Size cases_sample(Cases cases, Size size);

/* Adds, once each, the comparisons that `size` depends on, through branches too. */
void size_list_comparisons(Size size, const Node *scope, SizeList *comparisons);

#endif
