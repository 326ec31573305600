/* The graph IR. A program is several functions that share constants, a function is a region, and a
 * region is a list of nodes in execution order. A nested region may use any earlier value or symbol
 * of the regions around it. Everything lives in the program's context. */
#ifndef INGOT_IR_GRAPH_H
#define INGOT_IR_GRAPH_H

#include "ir/element.h"
#include "ir/size.h"

typedef struct Node Node;
typedef struct Region Region;
typedef struct Value Value;

typedef enum {
    STAGE_CALLS,     /* as imported: calls, constants and untyped values */
    STAGE_PRIMITIVE, /* primitives, views and writes */
    STAGE_STRIDED,   /* every alias is decided: only views, `fresh` and writes remain */
    STAGE_PURE,      /* values never change; effects are commits at the end */
    STAGE_FUSED,     /* each value has a layout and a storage class */
    STAGE_PLANNED,   /* each stored value has an address */
} Stage;

typedef struct Shape {
    int rank;
    Size dims[MAX_RANK];
} Shape;

/* Takes a point of some index space to an element of a tensor. `index` has one size for each axis
 * of that tensor, in terms of size_index(slot, extent). Where `condition` is 0 there is no element,
 * and `index` may be out of range. Everywhere else its author guarantees that it is in range. */
typedef struct Map {
    int rank;
    Size index[MAX_RANK];
    Size condition; /* NULL means always */
} Map;

/* A weight, a buffer or a folded result. */
typedef struct Constant {
    const char *name; /* as in the state_dict; NULL if the compiler made it */
    Array array;
    const int64_t *strides; /* those that eager observes; NULL if contiguous */
    bool is_state;          /* some function writes it, so `array` is only its first value */
    bool is_packed;         /* in a narrow type on purpose, so nothing that uses it is folded */
    bool is_sparse; /* a small transform matrix, whose zeros are terms to leave out of a sum */
    bool is_placed; /* in the block of state, at `state_offset` */
    int64_t state_offset;
} Constant;

/* Why a run can fail a `check`. The runtime gives each a status. */
typedef enum {
    CHECK_SIZE_BOUND,
    CHECK_SIZE_MISMATCH,
    CHECK_INDEX,
    CHECK_DIVISION,
    CHECK_PATH,        /* no example took this path */
    CHECK_ASSERTION,   /* the model's own, or an operator's precondition */
    CHECK_CAPACITY,    /* an output does not fit the caller's buffer */
    CHECK_CANCELLED,   /* by the caller's hook */
    CHECK_EXTERNAL,    /* a custom operator reported failure */
    CHECK_STATE_BOUND, /* as SIZE_BOUND, for state that would outgrow its room and must stay whole
                        */
} CheckKind;

/* How `fresh` and `contiguous` order the strides that eager would observe. */
typedef enum {
    FORMAT_CONTIGUOUS,
    FORMAT_CHANNELS_LAST,
    FORMAT_POINTWISE, /* as TensorIterator would for operands 1.., broadcast from the right */
    FORMAT_PRESERVE,  /* as clone() of operand 1 */
    FORMAT_SUGGESTED, /* channels last if any of operands 1.. looks so, as in convolution */
    FORMAT_EXPLICIT,  /* `sizes` are the strides */
} Format;

typedef enum { FFT_FORWARD, FFT_INVERSE, FFT_REAL_FORWARD } FftKind;
typedef enum { FACTOR_QR, FACTOR_EIGEN, FACTOR_SINGULAR } FactorKind;

/* What calls take and give. */
typedef enum {
    ARGUMENT_NONE,
    ARGUMENT_VALUE,   /* value: an untyped result of an earlier node; only before decomposition */
    ARGUMENT_TENSOR,  /* value: only during decomposition */
    ARGUMENT_COMPLEX, /* value: as TENSOR, with a last axis of (real, imaginary) */
    ARGUMENT_INT,     /* size */
    ARGUMENT_BOOL,    /* size, 0 or 1 */
    ARGUMENT_FLOAT,   /* real, or an f64 scalar in `value` if it is known only at run time */
    ARGUMENT_COMPLEX_NUMBER, /* real, imaginary */
    ARGUMENT_STRING,         /* string; also a dtype ("float32", "complex64"), a memory format
                                ("channels_last"), a layout ("strided") or a device ("cpu") */
    ARGUMENT_LIST,           /* items */
    ARGUMENT_REGION,         /* region */
    ARGUMENT_UNUSED,         /* what a branch or a loop gives for a value that no run reads */
} ArgumentKind;

typedef struct Argument {
    ArgumentKind kind;
    const char *name; /* of the parameter, as in the operator's schema */
    Value *value;
    Size size;
    double real, imaginary;
    const char *string;
    int count;
    struct Argument *items;
    Region *region;
} Argument;

/* id, name, first stage, last stage, whether it stays when its results are unused.
 * Unless a line says otherwise, a map's slots are the axes of the result. */
#define OPS(X)                                                                                     \
    /* The operator `name` on `arguments`. It has a result for each that its schema returns, and   \
     */                                                                                            \
    /* a returned list is one result or as many as its items. Where a result is read from data, */ \
    /* `sizes` may hold its value in the first example and the largest that its line produced. */  \
    X(CALL, "call", CALLS, CALLS, false)                                                           \
    X(CONSTANT, "constant", CALLS, PLANNED, false)       /* `constant` */                          \
    X(FILL, "fill", PRIMITIVE, PLANNED, false)           /* `scalar` everywhere */                 \
    X(UNDEFINED, "undefined", PRIMITIVE, PLANNED, false) /* to be covered by scatters */           \
    X(IOTA, "iota", PRIMITIVE, PLANNED, false)           /* `size` at each index, as an i64 */     \
    /* `element` of operands that all have the result's shape. */                                  \
    X(ELEMENTWISE, "elementwise", PRIMITIVE, PLANNED, false)                                       \
    /* (x) or, with a condition, (x, otherwise): x[maps[0]]. `otherwise` has the result's shape.   \
     */                                                                                            \
    X(MAP, "map", PRIMITIVE, PLANNED, false)                                                       \
    /* (x, indices...): x[maps[0]], with no condition. Each of `indices` is i64 and has the */     \
    /* result's shape. The element of indices[k] is slot rank + k, with extent sizes[k], and an */ \
    /* earlier check guarantees that it is within it. */                                           \
    X(GATHER, "gather", PRIMITIVE, PLANNED, false)                                                 \
    /* (base, updates, indices...): base with base[maps[0]] replaced by, or if `combines` */       \
    /* combined through `element` with, each of `updates` in row-major order. Slots are the */     \
    /* axes of `updates`, then `indices` as for gather. Updates that fail the condition are */     \
    /* dropped. With no indices and no combining, no two updates may meet. */                      \
    X(SCATTER, "scatter", PRIMITIVE, PLANNED, false)                                               \
    /* (x): `element` (ADD, MUL, MIN or MAX) over the `axes` bit mask, which the result keeps */   \
    /* with size 1. */                                                                             \
    X(REDUCE, "reduce", PRIMITIVE, PLANNED, false)                                                 \
    /* (a, b): the sum of a[maps[0]] * b[maps[1]], in the result's type, which may be wider. */    \
    /* Slots are the result's axes, then the summed axes, whose extents are `sizes`. An element */ \
    /* that fails its condition is 0. With two f16 operands, short parts may be summed in f16. */  \
    X(CONTRACT, "contract", PRIMITIVE, PLANNED, false)                                             \
    /* (x): inclusive `element` along the last axis or, from restructure on, the one in `axes`. */ \
    X(SCAN, "scan", PRIMITIVE, PLANNED, false)                                                     \
    /* (x): the i64 positions that sort the last axis upwards, or down if `descending`. Stable, */ \
    /* and NaN is largest. A shorter result has the first of them. (x, ranks) has those at the */  \
    /* i64 `ranks`, which are in range and have the result's shape. */                             \
    X(SORT, "sort", PRIMITIVE, PLANNED, false)                                                     \
    /* (mask[n]): the i64 positions of the true elements. It defines their count, symbols[0]. */   \
    X(COMPACT, "compact", PRIMITIVE, PLANNED, false)                                               \
    /* (x): unnormalised `fft`, [..., n, 2] to [..., n, 2], or if real [..., n] to */              \
    /* [..., n/2 + 1, 2]. n may be known only at run time. For i32 see ir/fixed_fft.h. */          \
    X(FFT, "fft", PRIMITIVE, PLANNED, false)                                                       \
    /* (x[..., rows, columns, parts]): the `factors` of each matrix, in one row that is laid */    \
    /* out as kernels/kernels.h says. `sizes` are the numbers of left and right vectors. */        \
    X(FACTOR, "factor", PRIMITIVE, PLANNED, false)                                                 \
    /* Uniform in [0, 1), from the context's seed, which it advances. Never merged or folded. */   \
    X(RANDOM, "random", PRIMITIVE, PLANNED, false)                                                 \
    /* (x), an i64 scalar: defines symbols[0], and fails the run if it is outside its range. */    \
    X(READ, "read", PRIMITIVE, PLANNED, false)                                                     \
    /* Fails the run with `check` and the text `name` unless `size` is 1. */                       \
    X(CHECK, "check", PRIMITIVE, PLANNED, true)                                                    \
    /* Runs regions[0] if `size` is 1, else regions[1]. The region's yields become the results, */ \
    /* and its `sizes` the `symbols`, which the results' shapes may use. */                        \
    X(IF, "if", PRIMITIVE, PLANNED, false)                                                         \
    /* (go, carried...): runs regions[0] at most `size` times (NULL: no limit) while the bool */   \
    /* scalar `go` holds. symbols[0] counts from 0 inside it. The region's parameters are the */   \
    /* carried values, and it yields (go, carried...). The results are the last carried values. */ \
    /* Their shapes do not change. */                                                              \
    X(LOOP, "loop", PRIMITIVE, PLANNED, false)                                                     \
    /* Calls the user's C function `name` on contiguous operands and results. `arguments` holds */ \
    /* its constant scalar arguments. */                                                           \
    X(EXTERNAL, "external", PRIMITIVE, PLANNED, false)                                             \
    /* (x): as map without a condition, but an alias of x. */                                      \
    X(VIEW, "view", PRIMITIVE, STRIDED, false)                                                     \
    /* (x): an alias of x's bytes in the result's type, whose width changes the last axis. */      \
    X(REINTERPRET, "reinterpret", PRIMITIVE, STRIDED, false)                                       \
    /* (x): x in the result's shape; an alias where eager's would be. */                           \
    X(RESHAPE, "reshape", PRIMITIVE, PRIMITIVE, false)                                             \
    /* (x): x itself if its strides are in `format` already, else a copy. */                       \
    X(CONTIGUOUS, "contiguous", PRIMITIVE, PRIMITIVE, false)                                       \
    /* (x): an alias of x's storage with strides `sizes` and offset `size` (NULL: that of x). */   \
    X(AS_STRIDED, "as_strided", PRIMITIVE, PRIMITIVE, false)                                       \
    /* (x, like...): a copy of x in storage of its own, with strides by `format`. */               \
    X(FRESH, "fresh", PRIMITIVE, STRIDED, false)                                                   \
    /* (room): its first elements along each axis. For aliasing it is what was placed there. */    \
    X(CORNER, "corner", PRIMITIVE, STRIDED, false)                                                 \
    /* (x, room): the room's shape, with x in its corner and anything elsewhere. Fails the run */  \
    /* with the text `name` if x does not fit. */                                                  \
    X(PLACE, "place", PRIMITIVE, STRIDED, false)                                                   \
    /* (target, x): copies x, read in full first, into target and so into all its aliases. */      \
    X(WRITE, "write", PRIMITIVE, STRIDED, true)                                                    \
    /* (target, x): x is what the input or state `target` holds after the call. Commits come */    \
    /* last in a function, and act together: every use of `target` sees its old value. */          \
    X(COMMIT, "commit", PURE, PLANNED, true)                                                       \
    /* (x): x again, in a buffer and a layout of its own. */                                       \
    X(CLONE, "clone", PURE, PLANNED, false)

typedef enum {
#define X(id, ...) OP_##id,
    OPS(X)
#undef X
        OP_COUNT
} Op;

typedef struct {
    const char *name;
    Stage first_stage, last_stage;
    bool has_effect;
} OpInfo;

const OpInfo *op_info(Op op);

typedef enum {
    STORAGE_UNDECIDED,
    STORAGE_INLINE, /* computed where it is used */
    STORAGE_BAND,   /* computed a band at a time, in the scratch of the kernel that uses it */
    STORAGE_BUFFER, /* whole, in memory */
} Storage;

typedef enum { SPACE_NONE, SPACE_ARENA, SPACE_INPUT, SPACE_OUTPUT, SPACE_STATE } Space;

enum { NO_AXIS = -1 };

/* What is chosen of a nest's tile and loops, each with the value that it has unless it is written.
 * An axis is one of the nest's: see schedule/nest.h. */
#define TILE_FIELDS(X)                                                              \
    X(vector_axis, NO_AXIS) /* may be the last summed axis */                       \
    X(lanes, 1)                                                                     \
    X(vectors, 1)                                                                   \
    X(row_axis, NO_AXIS)                                                            \
    X(rows, 1)                                                                      \
    X(lone_vectors, 0)   /* in place of `vectors`, if there is just one row */      \
    X(unroll, 1)         /* of the last summed axis */                              \
    X(panels_outside, 0) /* the loop over vectors is outside the loops over rows */ \
    X(task_depth, 0)     /* how many of the outer loops threads share */            \
    X(halves_rows, 0)    /* and they split the next one, over the rows, in two */

typedef struct TileChoice {
    int border; /* 0 for the value's own nest, and from 1 on a slab of a padding's border */
#define X(name, otherwise) int name;
    TILE_FIELDS(X)
#undef X
    const char *note;  /* printed as a comment; may be NULL */
    const char *label; /* of its value, if it was read from text; else NULL */
} TileChoice;

/* How a contraction is computed. */
typedef struct Algorithm {
    enum {
        ALGORITHM_UNDECIDED,
        ALGORITHM_DIRECT,
        ALGORITHM_BANDED,
        ALGORITHM_WINOGRAD,
        ALGORITHM_LATE_WINOGRAD, /* whose weights are transformed at run time */
        ALGORITHM_SPLIT
    } kind;
    int number; /* Winograd's results along each axis of a tile, or the parts of a split sum */
} Algorithm;

/* What the schedule decides about a value. */
typedef struct Placement {
    Algorithm algorithm; /* until restructure() has carried it out; a banded one stays */
    bool has_order;
    int8_t order[MAX_RANK]; /* the axes in memory, outermost first */
    Storage storage;
    bool is_ring; /* with STORAGE_BAND: it keeps the rows that the next band reads too */
    /* The extent of one band of its kernel along each axis of its domain; 0 for the whole axis. */
    int64_t band[MAX_RANK];
    /* Or along one of its summed axes, so that the sum is carried from band to band. */
    int64_t carry[MAX_RANK];
    LIST(TileChoice) tiles;
    Value *shares; /* the earlier value whose buffer this one takes over, or NULL */
    Space space;
    int arena;      /* which of several */
    int64_t offset; /* bytes into the arena at the bounds, or into the state; or a port's number */
    bool is_dense;  /* something outside a formula sees it, so its rows are not spaced out */
} Placement;

struct Value {
    int id;      /* unique in the program, and below its `value_count` */
    Node *node;  /* NULL for a region's parameter */
    DType dtype; /* DTYPE_COUNT for the result of a call */
    Shape shape;
    const struct Strides *strides; /* what eager would observe, once known */
    Placement placement;
    const char *name;   /* in the model's file, if it has one; sizes are named after it */
    Value *replacement; /* see value_replace() */
};

/* Each op uses the fields that its line in OPS names, and leaves the rest zero. */
typedef struct Attributes {
    const char *name;
    int argument_count;
    Argument *arguments;
    Constant *constant;
    Scalar scalar;
    ElementOp element;
    bool combines, descending;
    uint32_t axes;
    const Map *maps[2];
    Size size;
    int size_count;
    const Size *sizes;
    Format format;
    FftKind fft;
    FactorKind factors;
    CheckKind check;
} Attributes;

struct Node {
    Op op;
    const Location *location;
    Region *parent;
    Node *previous, *next;
    int operand_count, result_count, symbol_count, region_count;
    Value **operands;
    Value **results;
    Size *symbols; /* those that it defines */
    Region *regions[2];
    Attributes attributes;
};

typedef LIST(Value *) ValueList;
typedef LIST(Size) SizeList;

struct Region {
    Node *owner; /* NULL for a function's body, and for a call's region */
    Node *first, *last;
    ValueList parameters;
    ValueList yields;
    SizeList sizes;
    /* While it is built: whether a refuted check abandons that, and the check that did. */
    bool ends_at_failure;
    const Node *failure;
    bool is_attempt; /* its checks will become a condition, so each must be exactly eager's */
};

/* What a tensor of the function stands for in Python. */
typedef enum { PORT_TENSOR, PORT_COMPLEX, PORT_INT, PORT_FLOAT, PORT_BOOL } PortKind;

typedef struct Port {
    const char *name; /* the user's text: any bytes, and perhaps not unique */
    PortKind kind;
    bool is_written; /* an input that the model mutates */
    int position;    /* an input's number in `structure`, set before any input is bound */
    /* An integer q stands for scale * (q - zero_point). The scale is 0 if it stands for itself. */
    float scale;
    int32_t zero_point;
} Port;

typedef struct Function {
    const char *name;
    Region *body;       /* its parameters are typed at every stage, and contiguous */
    LIST(Port) inputs;  /* one for each parameter */
    LIST(Port) outputs; /* one for each yield */
    SizeList symbols;   /* the sizes that the inputs' shapes decide */
    /* JSON that tells Python how the ports nest in arguments and results, or NULL. */
    const char *structure;
} Function;

/* The user's cap for a size that is read from data. */
typedef struct {
    const char *name;
    int64_t most;
} Bound;

typedef struct Program {
    Context *context;
    Stage stage;
    LIST(Function *) functions;
    int value_count;
    /* The block of state, as far as it is laid out, and the hash that stamps it. */
    LIST(Constant *) state;
    int64_t state_bytes;
    uint64_t state_hash;
    LIST(Bound) bounds;
    double growth; /* how many times as large as in the examples an input may be, along one axis */
} Program;

Program *program_new(Context *context);
void program_place_state(Program *program, Constant *constant); /* at the end of the block */
/* Caps the symbols that exist by now, before anything is derived from them. */
void program_apply_bounds(const Program *program);
Function *function_new(Program *program, const char *name);
Value *function_add_input(Program *program, Function *function, Port port, DType dtype,
                          Shape shape);
void function_add_output(Program *program, Function *function, Port port, Value *value);
Region *region_new(Program *program);
Value *region_add_parameter(Program *program, Region *region, DType dtype, Shape shape);

/* A node outside any region, with a copy of `operands` and no results yet. */
Node *node_new(Program *program, Op op, int operand_count, Value *const *operands);
Value *node_add_result(Program *program, Node *node, DType dtype, Shape shape);
void node_add_operand(Program *program, Node *node, Value *operand);
void node_add_symbol(Program *program, Node *node, Size symbol);
void node_add_region(Node *node, Region *region);
void node_insert(Node *node, Region *region, Node *before); /* before NULL: at the end */
void node_remove(Node *node);
/* Visits the sizes in a node's attributes, its results' shapes and its regions' `sizes`. */
void node_visit_sizes(const Node *node, void (*visit)(Size size, void *data), void *data);

/* The body may remove `node`, and insert before it. */
#define FOR_EACH_NODE(node, region)                                                         \
    for (Node *node = (region)->first, *node##_next; node && (node##_next = node->next, 1); \
         node = node##_next)
#define FOR_EACH_NODE_BACKWARDS(node, region)                                                  \
    for (Node *node = (region)->last, *node##_next; node && (node##_next = node->previous, 1); \
         node = node##_next)

/* Marks `old` as replaced. Uses change when node_resolve() or region_resolve() reaches them. */
void value_replace(Value *old, Value *replacement);
Value *value_resolve(Value *value);
void node_resolve(Node *node);       /* its operands */
void region_resolve(Region *region); /* every operand and yield, in nested regions too */

static inline bool value_is(const Value *value, Op op)
{
    return value->node && value->node->op == op;
}

static inline bool value_is_element(const Value *value, ElementOp element)
{
    return value_is(value, OP_ELEMENTWISE) && value->node->attributes.element == element;
}

int value_result_index(const Value *result); /* among those of its node */

/* The data of a constant that is not state, or NULL. Before STAGE_PURE a write may yet change a
 * constant that has a name. */
const Array *value_array(const Value *value);

Shape shape_of(int rank, const Size *dims);
Shape shape_from_ints(Context *context, int rank, const int64_t *dims);
void shape_append(Shape *shape, Size dim); /* fails past MAX_RANK */
Size shape_count(Context *context, const Shape *shape);
bool shape_same(const Shape *a, const Shape *b); /* identical sizes */
bool shape_is_static(const Shape *shape);
bool shape_is_empty(const Shape *shape);                      /* some size is the constant 0 */
const char *shape_text(Context *context, const Shape *shape); /* "[1, tokens, 384]" */

#endif
