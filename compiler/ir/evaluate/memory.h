/* What the evaluator's files share: the values of sizes, scratch memory, and each primitive. */
#ifndef INGOT_IR_EVALUATE_MEMORY_H
#define INGOT_IR_EVALUATE_MEMORY_H

#include "ir/graph.h"
#include "support/table.h"

/* Tensors come from malloc, not from the context, so that they can be freed as they die. */
typedef struct Memory {
    Context *context;
    Table *symbols; /* to int64_t */
    Table *slots;   /* by value */
    LIST(struct Slot *) all_slots;
    LIST(void *) scratch;
    uint64_t seed;
} Memory;

/* Where a value's elements are while it lives. */
typedef struct Slot {
    void *data;
    bool is_owned;
    const Region *region; /* that defines it */
    const Node *last_use; /* in that region; NULL keeps it to the region's end */
} Slot;

/* Its memory is released with the context. */
Memory *memory_new(Context *context);
void memory_release(Memory *m); /* every tensor */
Slot *memory_slot(Memory *m, const Value *value);
void memory_free(Memory *m, const Value *value);
void memory_bind(Memory *m, Size symbol, int64_t value);
int64_t memory_size(Memory *m, Size size); /* any index counts as 0 */
Array memory_array(Memory *m, const Value *value);
Array memory_allocate(Memory *m, const Value *value); /* zeroed */
/* Zeroed, and valid until the end of the node. */
void *memory_scratch(Memory *m, int64_t count, size_t element_bytes);
void memory_free_scratch(Memory *m);

/* Computes the result of a node that has no regions and defines no size. */
void evaluate_primitive(Memory *m, const Node *node);
void evaluate_indexing(Memory *m, const Node *node);
void evaluate_contract(Memory *m, const Node *node);
void evaluate_fft(Memory *m, const Node *node);
void evaluate_factor(Memory *m, const Node *node);

enum { MAX_SLOTS = 2 * MAX_RANK, WALK_CHUNK = 256 };

/* Runs over some of a map's slots in row-major order, and tells where the map leads. */
typedef struct Walk Walk;

/* `order` lists the slots to run over, outermost first. Any other slot is 0, or if `columns` has an
 * array for it, that array's next element. No extent may be 0. Without a `source`, the offsets are
 * the values of the map's one index. */
Walk *walk_new(Memory *m, const Map *map, const Array *source, int count, const int *order,
               const int64_t *extents, const int64_t *const *columns);
/* The offsets into `source` of the next points, at most WALK_CHUNK; -1 where the condition fails.
 */
const int64_t *walk_next(Walk *walk, int count);

#endif
