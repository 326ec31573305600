/* A nest is a formula over a box, turned into loops around one register tile.
 *
 * The same generator serves matmul, every convolution, pooling, reductions, transposes and plain
 * elementwise loops. They differ only in which loads vary along which axes: a load that does not
 * vary along the tile's rows is shared by them, and one that does not vary along its vectors is a
 * broadcast. */
#ifndef INGOT_SCHEDULE_NEST_H
#define INGOT_SCHEDULE_NEST_H

#include "schedule/kernel.h"
#include "target/target.h"

enum { MAX_AXES = 64, MAX_TILE_ROWS = 16, MAX_TILE_VECTORS = 8, MAX_LEAVES = 24 };

/* What the nest knows of one term, or of its store. */
typedef struct {
    Size offset;     /* in elements; or the value of a TERM_SIZE */
    Size guard;      /* may be NULL */
    uint64_t axes;   /* along which it varies, as a mask */
    bool is_turned;  /* a constant laid out along the vectors, since it cannot be packed */
    bool is_banded;  /* a constant of which only the runs are stored */
    bool is_aligned; /* its start is, to 8 bytes, as the caller's tensors need not be */
    /* Lowering fills these in. */
    struct Instruction *pointer;
    bool is_packed; /* and so has whole vectors even at the edge */
} Access;

/* What is done to a vector of packed weights before a dot product takes it. */
typedef enum {
    UNPACK_NOTHING,
    UNPACK_NIBBLES, /* the last summed axis but one picks the low or the high bits */
    UNPACK_SIGN,    /* 128 is added, to make them unsigned */
} Unpacking;

/* A choice, and what follows from it. */
typedef struct {
#define X(name, otherwise) int name;
    TILE_FIELDS(X)
#undef X
    int slide; /* a row reads what the one before reads so many steps on; 0 if none does */
    bool multiplies_lanes; /* broadcasts come from lanes of a vector loaded for `unroll` steps */
    int group;             /* products that one DOT adds to a lane, or 0 without DOT */
    DotOrder order;        /* of the packed weights */
    int lanes_in_pass;     /* whose sums a scalar DOT computes together; 0 if they are vectors */
    bool unrolls_sum;      /* it is short, and gets no loop at all */
    bool adds_pairs;       /* of products in 16 bits: see cost/byte_pairs.h */
    bool pairs_rows;       /* BLOCK_DOT takes two rows at a time */
    bool has_short_sums;   /* those of a block fit 16 bits, two to a lane */
    Unpacking unpacking;
} Tile;

/* A symbol that stands for a clipped edge of a box. */
typedef struct {
    Size symbol, value;
} Edge;

/* The nest of a banded contraction covers one row of the constant, inside a loop over `count` rows
 * from `first` on. The rest are symbols: that row, and its entry in NonzeroRuns.rows. */
typedef struct {
    Size first, count;
    Size row, entry[3];
} RunLoop;

/* Memory to prefetch: from the byte at `start` on, `step` bytes for each tile. */
typedef struct {
    struct Instruction *pointer;
    Size start;
    int64_t step;
} Prefetch;

typedef struct {
    Context *context;
    const Target *target;
    const Formula *formula;
    int border;         /* as in TileChoice */
    Size condition;     /* for running it at all; may be NULL */
    LIST(Edge) edges;   /* to be bound before the loops */
    RunLoop run;        /* with a banded constant */
    bool may_be_shared; /* between threads */

    /* Each axis is an index with a slot of its own. The summed ones come last, and each group is in
     * loop order. */
    Size axes[MAX_AXES];
    int axis_count, parallel_count;
    int block_axes; /* the last of them, over which the formula's `block_sum` runs */
    int slot_count;

    Access *accesses; /* by term id, and the store last */
    Access *store;
    Size sum_guard; /* the summand matters only where this holds; may be NULL */
    Tile tile;
    const Term *biased; /* the sum plus a load that the sum can start from, or NULL */
    /* Lowering fills these in. */
    const Term *streamed; /* the packed operand that is worth prefetching, or NULL */
    Size panel_bytes;     /* of it, for one tile's vectors */
    LIST(Prefetch) ahead; /* for the kernel's other stages */
    struct {
        struct Instruction *starts, *places, *weights;
    } extra; /* the steps for weights that were set aside, if any were */
} Nest;

typedef LIST(Nest *) NestList;

/* The nests of a planned kernel in the order in which they run, without their tiles. An FFT has
 * none. */
NestList kernel_nests(Context *context, const Target *target, const Kernel *kernel);
Nest *nest_new(Context *context, const Target *target, const Kernel *kernel, const Formula *formula,
               const Box *box, const RunLoop *run);
/* The elements from the start of a value's buffer, or of its scratch, to one of its points. */
Size kernel_offset(Context *context, const Target *target, const Kernel *kernel, const Value *value,
                   const Size *index);

static inline const Term *term_at(const Nest *nest, int i)
{
    return nest->formula->terms.items[i];
}

static inline bool is_summed_axis(const Nest *nest, int axis)
{
    return axis >= nest->parallel_count;
}

static inline int first_block_axis(const Nest *nest)
{
    return nest->axis_count - nest->block_axes;
}

static inline Size nest_extent(const Nest *nest, int axis)
{
    return nest->axes[axis]->operands[0];
}

static inline bool varies_along(const Access *access, int axis)
{
    return axis != NO_AXIS && access->axes >> axis & 1;
}

int64_t typical_extent(const Nest *nest, int axis); /* 1 for NO_AXIS */
/* Elements for each step along an axis, or NULL if that is not one amount. */
Size nest_stride(const Nest *nest, const Access *access, int axis);
bool nest_has_unit_stride(const Nest *nest, const Access *access, int axis);
/* The symbols and axes in an access. Gives their number, or -1 if there are over MAX_LEAVES. */
int access_leaves(const Access *access, Size *leaves);
/* Whether a constant can be rearranged into the order in which the nest reads it. */
bool nest_can_pack(const Nest *nest, const Term *term);
/* The strides of a constant whose access is turned. */
void nest_turned_strides(const Nest *nest, const Term *term, Size *strides);
#endif
