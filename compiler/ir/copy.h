/* Copies nodes into another place, with other operands and sizes. */
#ifndef INGOT_IR_COPY_H
#define INGOT_IR_COPY_H

#include "ir/builder.h"
#include "support/table.h"

typedef struct Copier {
    Table *values;  /* from each original to what stands for it; an operand that has none is NULL */
    Table *symbols; /* likewise; a symbol that has none stays */
    /* If `position` is not NULL, it replaces the index in `slot`. */
    int slot;
    Size position;
    /* If not NULL, the first becomes the second wherever it is an axis or an index's extent. */
    Size old_extent, new_extent;
} Copier;

Copier copier_new(Context *context);
Value *copy_of(const Copier *copier, const Value *original);
Size copy_size(const Copier *copier, Size size); /* takes NULL too */
Shape copy_shape(const Copier *copier, const Shape *shape);
Map copy_map(const Copier *copier, const Map *map);

/* With its regions, and with new symbols for those that it defines. */
Node *copy_node_apart(const Copier *copier, Builder *b, const Node *node);
/* The same, and from then on its results stand for the original's. */
Node *copy_node(const Copier *copier, Builder *b, const Node *node);

#endif
