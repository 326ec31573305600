/* Finds where it matters whether two tensors share storage.
 *
 * Some nodes give a result that may or may not be an alias, depending on the run: `if`, `loop`, and
 * a `reshape` or `contiguous` of dynamic size. Treating it as a copy is right unless one of the two
 * tensors is written while the other is still needed. */
#ifndef INGOT_PASSES_ALIASES_H
#define INGOT_PASSES_ALIASES_H

#include "ir/graph.h"

typedef struct Store Store;

typedef struct Link {
    Store *other;
    Node *node;
    bool is_part; /* through a view that is not the whole as it stands */
} Link;

typedef struct {
    int time;
    const Region *region;
    Node *node; /* of a write */
} Access;

/* The storage of a value that is no view. */
struct Store {
    Value *value;
    int made;
    bool outlives_call;
    LIST(Access) reads, writes;
    /* What it may be: each side's yield, a carried value's first and next, or the one operand. */
    LIST(Link) origins, heirs;
    const Store *visitor[2]; /* the last search to pass, towards origins and heirs */
    bool found[2];           /* and its answer */
};

/* A write, and another storage that it may change and that is needed afterwards. */
typedef struct Hazard {
    Node *write;
    Store *written, *other;
} Hazard;

typedef struct Aliases {
    Context *context;
    LIST(Hazard) hazards;
    struct Table *deciders; /* the nodes on which some hazard depends */
    struct Table *apart;    /* pairs of stores that are never one */
} Aliases;

/* Every `reshape` and `contiguous` that is left counts as undecided. */
Aliases find_aliases(Program *program, const Function *function);

/* Whether two storages can be one in any run. */
bool stores_may_meet(Aliases *aliases, Store *x, Store *y);
/* The question one step earlier: puts the later of two stores first, and gives for each of its
 * origins what must be one for them to be. */
int stores_step_back(Store **x, Store **y, Link pairs[2][2]);

/* Repeats each write that is a hazard on the other storage, in the runs in which the two are one.
 * Fails where one may be only a part of the other. */
void write_to_aliases(Program *program, const Function *function);

/* Such as "the branch at model.py:12". */
const char *control_flow_text(Context *context, const Node *node);

/* The value that owns the storage of a chain of views. */
Value *view_root(Value *value);

#endif
