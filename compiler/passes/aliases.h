/* Finds where it matters whether two tensors share storage.
 *
 * Some nodes give a result that may or may not be an alias, depending on the run: `if`, `loop`, and
 * a `reshape` or `contiguous` of dynamic size. Treating it as a copy is right unless one of the two
 * tensors is written while the other is still needed. */
#ifndef INGOT_PASSES_ALIASES_H
#define INGOT_PASSES_ALIASES_H

#include "ir/graph.h"

typedef struct Hazard {
    Node *node;        /* whose result may be an alias */
    const Node *write; /* that could show it */
} Hazard;

typedef LIST(Hazard) HazardList;

/* Every `reshape` and `contiguous` that is left counts as undecided. A node may be listed twice. */
HazardList find_alias_hazards(Program *program, const Function *function);

/* Such as "the branch at model.py:12". */
const char *control_flow_text(Context *context, const Node *node);

/* The value that owns the storage of a chain of views. */
Value *view_root(Value *value);

#endif
