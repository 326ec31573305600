/* A nest is a formula over a box, turned into loops around one register tile.
 *
 * The same generator serves matmul, every convolution, pooling, reductions, transposes and plain
 * elementwise loops. They differ only in which loads vary along which axes: a load that does not
 * vary along the tile's rows is shared by them, and one that does not vary along its vectors is a
 * broadcast. */
#ifndef INGOT_LOWER_NEST_H
#define INGOT_LOWER_NEST_H

#include "lower/lowering.h"

enum { MAX_AXES = 64, MAX_TILE_ROWS = 16, MAX_TILE_VECTORS = 8, NO_AXIS = -1 };

/* What the nest knows of one term, or of its store. */
typedef struct {
    Instruction *pointer; /* NULL for a constant until it has been placed */
    Size offset;          /* in elements; or the value of a TERM_SIZE */
    Size guard;           /* may be NULL */
    uint64_t axes;        /* along which it varies, as a mask */
    bool is_packed;       /* and so has whole vectors even at the edge */
    bool is_turned;       /* a constant laid out along the vectors, since it cannot be packed */
    bool is_aligned;      /* `pointer` is, to 8 bytes, as the caller's tensors need not be */
} Access;

typedef struct {
    int lanes;
    int vector_axis; /* may be a summed axis */
    int row_axis;
    int rows, vectors;
    int unroll; /* of the innermost summed axis */
    int slide;  /* a row reads what the one before reads so many steps on; 0 if none does */
    bool multiplies_lanes; /* broadcasts come from lanes of a vector loaded for `unroll` steps */
    int group;             /* products that one DOT adds to a lane, or 0 without DOT */
    DotOrder order;        /* of the packed weights */
    bool pairs_rows;       /* BLOCK_DOT takes two rows at a time */
    bool panels_outside;   /* the loop over vectors is outside the loops over rows */
} Tile;

typedef struct {
    KernelBuilder *kernel;
    Context *context;
    const Target *target;
    const Formula *formula;

    /* Each axis is an index with a slot of its own. The summed ones come last, and each group is in
     * loop order. */
    Size axes[MAX_AXES];
    int axis_count, parallel_count;
    int slot_count;

    Access *accesses; /* by term id, and the store last */
    Access *store;
    Size sum_guard; /* the summand matters only where this holds; may be NULL */
    Tile tile;
    const Term *biased;   /* the sum plus a load that the sum can start from, or NULL */
    const Term *streamed; /* the packed operand that is worth prefetching, or NULL */
    Size panel_bytes;     /* of it, for one tile's vectors */
} Nest;

/* In order. `stages` says where the kernel's bands lie. */
Nest *nest_new(KernelBuilder *k, const Kernel *stages, const Formula *formula, const Box *box);
void nest_choose_tile(Nest *nest);
void nest_place_constants(Nest *nest);
/* With `as_tasks`, `b` must be the kernel's body, and the outer loops become its tasks. */
void nest_emit(Nest *nest, LoopBuilder *b, bool as_tasks);

static inline Size nest_extent(const Nest *nest, int axis)
{
    return nest->axes[axis]->operands[0];
}

static inline bool varies_along(const Access *access, int axis)
{
    return axis != NO_AXIS && access->axes >> axis & 1;
}

/* Rows left over at a dynamic edge are taken this many at a time, and then singly. */
int tile_tail_rows(int rows);

/* Elements for each step along an axis, or NULL if that is not one amount. */
Size nest_stride(const Nest *nest, const Access *access, int axis);
bool nest_has_unit_stride(const Nest *nest, const Access *access, int axis);
/* Whether a constant can be rearranged into the order in which the nest reads it. */
bool nest_can_pack(const Nest *nest, const Term *term);
/* The strides of a constant whose access is turned. */
void nest_turned_strides(const Nest *nest, const Term *term, Size *strides);
/* The two loads that an integer sum multiplies, if DOT can: the broadcast one first. */
bool nest_dot_operands(const Nest *nest, const Term **operands);

#endif
