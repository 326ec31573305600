/* The loop IR: structured code over explicit vectors, which LLVM and the C printer both consume.
 *
 * An instruction is also its result, which is visible to the rest of its block and to blocks nested
 * there. What must change, or outlive a block, goes in a VARIABLE. Addresses, bounds and branch
 * conditions are Sizes over the symbols that FOR and BIND define. A back end evaluates them in a
 * signed integer as wide as a pointer. */
#ifndef INGOT_LOOPS_LOOP_H
#define INGOT_LOOPS_LOOP_H

#include "ir/element.h"
#include "ir/size.h"

typedef struct Instruction Instruction;

typedef enum { LOOP_VOID, LOOP_NUMBER, LOOP_POINTER } LoopTypeKind;

/* A pointer-wide integer is the i32 or i64 that LoopModule.index_dtype names. */
typedef struct {
    LoopTypeKind kind;
    DType dtype;
    int lanes; /* 1 for a scalar, else a power of two, which may span several registers */
} LoopType;

#define LOOP_OPS(X)                                                                                \
    X(PARAMETER, "parameter")     /* in LoopFunction.parameters, not in a block */                 \
    X(CONSTANT, "constant")       /* `scalar` in every lane, or the null pointer */                \
    X(SIZE, "size")               /* `size` as a scalar of any integer type, or as a bool */       \
    X(BIND, "bind")               /* (x): defines `symbol` as that integer scalar */               \
    X(ELEMENT, "element")         /* `element` of operands with the result's lanes. EQ, NE and */  \
                                  /* SELECT also take pointers. SELECT's first may be a scalar. */ \
    X(REINTERPRET, "reinterpret") /* (x): its bytes, little-endian, as other lanes; no bools */    \
    X(SPLAT, "splat")             /* (scalar) */                                                   \
    X(RAMP, "ramp")               /* 0, 1, 2, ... */                                               \
    X(SHUFFLE, "shuffle") /* (x, y): lane k is lane picks[k] of x followed by y. The result */     \
                          /* may have any number of lanes, one included. */                        \
    X(INSERT, "insert")   /* (vector, scalar): with lane `number` replaced */                      \
    X(REDUCE, "reduce")   /* (vector): `element` over its lanes, in any fixed order */             \
    /* (sums, x, y): lane k of the i32 `sums` plus the products of lanes k * g to k * g + g - 1 */ \
    /* of x and y, which hold integers of 8 or 16 bits. Only the sum wraps. `number` is a */       \
    /* DotPromise. `sums` may instead be i16, with two lanes for every four bytes. Each takes */   \
    /* two of their products, and the back end chooses which. */                                   \
    X(DOT, "dot")                                                                                  \
    /* (sums, x, y): lane 2i + j of four plus the products of half i of x and half j of y, which   \
     */                                                                                            \
    /* each hold 16 i8. Only for a target whose dot `has_blocks`. */                               \
    X(BLOCK_DOT, "block_dot")                                                                      \
    /* (pointer[, mask]): consecutive elements from element `size` on, with element alignment. */  \
    /* Only lanes below `active` (NULL: all) whose mask is true are touched, and the others are */ \
    /* 0. `active` is in [0, lanes]. A mask is a bool vector, or a scalar for all lanes. */        \
    /* `number`, unless it is 0, promises an address aligned to so many bytes. */                  \
    X(LOAD, "load")                                                                                \
    X(STORE, "store")       /* (pointer, x[, mask]): likewise */                                   \
    X(GATHER, "gather")     /* (pointer, offsets[, mask]): lane k is element size + offsets[k] */  \
    X(PREFETCH, "prefetch") /* (pointer): hints at a read `size` bytes on; never faults */         \
    X(OFFSET, "offset")     /* (pointer): `size` bytes on */                                       \
    X(LOCAL, "local")       /* a pointer to `number` bytes of stack, aligned for any scalar */     \
    X(ADDRESS, "address")   /* of `function`, of `data`, or of the outside symbol `name` */        \
    X(VARIABLE, "variable") /* (first value): used only by GET and SET */                          \
    X(GET, "get")           /* (variable) */                                                       \
    X(SET, "set")           /* (variable, x) */                                                    \
    /* Runs blocks[0] with `symbol` = size, size + number, ... while it is below `end`. A back */  \
    /* end does not unroll it. */                                                                  \
    X(FOR, "for")                                                                                  \
    X(IF, "if")         /* blocks[0] if `size` is not 0, else blocks[1] */                         \
    X(BREAK, "break")   /* leaves the innermost FOR; last in its block */                          \
    X(RETURN, "return") /* () or (x); last in its block */                                         \
    /* (arguments...): calls `function`, or `name`, which is in kernels/, in runtime/, is */       \
    /* memcpy, memmove or memset, or is the user's. */                                             \
    X(CALL, "call")

typedef enum {
#define X(id, name) LOOP_##id,
    LOOP_OPS(X)
#undef X
        LOOP_OP_COUNT
} LoopOp;

typedef enum {
    DOT_PROMISES_NOTHING,
    DOT_LACKS_LOWEST,   /* no lane of y holds the lowest value of its type */
    DOT_HAS_SAFE_PAIRS, /* of u8 by i8 in fours: products 0 and 1 add up within an i16, as 2 and 3
                           do */
    DOT_JOINS_PAIRS,    /* `sums` is such a DOT, and those sums of the two add up within one too */
} DotPromise;

typedef LIST(Instruction *) Block;

struct Instruction {
    LoopOp op;
    int id; /* unique in its function, and below its `instruction_count` */
    LoopType type;
    int operand_count;
    Instruction **operands;
    ElementOp element;
    Scalar scalar;
    int64_t number;
    Size size, end, active, symbol;
    const int *picks;
    const char *name;
    struct LoopFunction *function;
    struct LoopData *data;
    Block *blocks[2];
};

typedef struct LoopFunction {
    const char *name; /* a C identifier, without the library's prefix unless it is exported */
    bool is_exported;
    bool is_cold; /* optimise for size */
    /* If not NULL, how a C header declares the result and then each parameter. */
    const char *const *c_types;
    LoopType result;
    Block parameters;
    Block body;
    int instruction_count;
} LoopFunction;

/* Read-only bytes without pointers. */
typedef struct LoopData {
    const char *name;
    bool is_exported;
    int alignment;
    size_t bytes;
    const void *contents;
} LoopData;

typedef struct LoopModule {
    Context *context;
    DType index_dtype;
    LIST(LoopFunction *) functions; /* callees first */
    LIST(LoopData *) data;
} LoopModule;

typedef struct LoopBuilder {
    Context *context;
    LoopModule *module;
    LoopFunction *function;
    Block *block; /* appended to */
} LoopBuilder;

LoopType loop_type(DType dtype, int lanes);
LoopType loop_pointer_type(void);
LoopType loop_void_type(void);
LoopType loop_index_type(const LoopBuilder *b);

LoopModule *loop_module_new(Context *context, int pointer_bytes);
/* The function joins the module only through loop_function_add(). */
LoopBuilder loop_function_begin(LoopModule *module, const char *name, LoopType result);
void loop_function_add(LoopModule *module, LoopFunction *function);
LoopData *loop_data_add(LoopModule *module, const char *name, const void *contents, size_t bytes,
                        int alignment);

Instruction *loop_parameter(LoopBuilder *b, LoopType type);
Instruction *loop_constant(LoopBuilder *b, LoopType type, Scalar value);
Instruction *loop_integer(LoopBuilder *b, LoopType type, int64_t value);
Instruction *loop_size(LoopBuilder *b, DType dtype, Size size);
Size loop_bind(LoopBuilder *b, Instruction *x, Range range);        /* a new symbol */
void loop_bind_symbol(LoopBuilder *b, Size symbol, Instruction *x); /* an existing one */
Instruction *loop_element(LoopBuilder *b, ElementOp op, DType result, Instruction *const *operands);
Instruction *loop_binary(LoopBuilder *b, ElementOp op, Instruction *x, Instruction *y);
Instruction *loop_select(LoopBuilder *b, Instruction *condition, Instruction *x, Instruction *y);
Instruction *loop_cast(LoopBuilder *b, Instruction *x, DType dtype);
Instruction *loop_splat(LoopBuilder *b, Instruction *x, int lanes); /* x itself if it has them */
Instruction *loop_ramp(LoopBuilder *b, LoopType type);
Instruction *loop_shuffle(LoopBuilder *b, Instruction *x, Instruction *y, int lanes,
                          const int *picks);
Instruction *loop_extract(LoopBuilder *b, Instruction *x, int lane);
Instruction *loop_insert(LoopBuilder *b, Instruction *x, int lane, Instruction *scalar);
Instruction *loop_reduce(LoopBuilder *b, ElementOp op, Instruction *x);
/* Fast for the types and the group size that Target.dot names, and right for any. */
Instruction *loop_dot(LoopBuilder *b, Instruction *sums, Instruction *x, Instruction *y);
Instruction *loop_block_dot(LoopBuilder *b, Instruction *sums, Instruction *x, Instruction *y);
/* The same bytes as another type, with as many lanes as they fill. */
Instruction *loop_reinterpret(LoopBuilder *b, Instruction *x, DType dtype);
Instruction *loop_load(LoopBuilder *b, LoopType type, Instruction *pointer, Size index);
void loop_store(LoopBuilder *b, Instruction *pointer, Size index, Instruction *x);
/* `active` and `mask` may be NULL. */
Instruction *loop_load_masked(LoopBuilder *b, LoopType type, Instruction *pointer, Size index,
                              Size active, Instruction *mask);
void loop_store_masked(LoopBuilder *b, Instruction *pointer, Size index, Instruction *x,
                       Size active, Instruction *mask);
Instruction *loop_gather(LoopBuilder *b, DType dtype, Instruction *pointer, Size index,
                         Instruction *offsets, Instruction *mask);
void loop_prefetch(LoopBuilder *b, Instruction *pointer, Size bytes);
Instruction *loop_offset(LoopBuilder *b, Instruction *pointer, Size bytes);
Instruction *loop_local(LoopBuilder *b, int64_t bytes);
Instruction *loop_function_address(LoopBuilder *b, LoopFunction *function);
Instruction *loop_data_address(LoopBuilder *b, LoopData *data);
Instruction *loop_symbol_address(LoopBuilder *b, const char *name);
Instruction *loop_variable(LoopBuilder *b, Instruction *first);
Instruction *loop_get(LoopBuilder *b, Instruction *variable);
void loop_set(LoopBuilder *b, Instruction *variable, Instruction *x);
Instruction *loop_call(LoopBuilder *b, LoopFunction *function, int count,
                       Instruction *const *arguments);
Instruction *loop_call_named(LoopBuilder *b, LoopType result, const char *name, int count,
                             Instruction *const *arguments);
void loop_break(LoopBuilder *b);
void loop_return(LoopBuilder *b, Instruction *x); /* x may be NULL */

/* These return a builder for the nested block. `otherwise` may be NULL. */
LoopBuilder loop_for(LoopBuilder *b, Size begin, Size end, int64_t step, Size *counter);
LoopBuilder loop_if(LoopBuilder *b, Size condition, LoopBuilder *otherwise);

/* Without its name, and with symbols numbered afresh: equal text means equal code. */
const char *loop_function_text(Context *context, const LoopFunction *function);
const char *loop_module_text(const LoopModule *module);
/* Reads that text. Fails unless it is a valid module. */
LoopModule *loop_module_parse(Context *context, const char *text, size_t length);

/* NULL, or what is wrong with the types, the scopes or the control flow, and where. */
const char *loop_module_verify(const LoopModule *module);
void loop_module_verify_or_abort(const LoopModule *module);

const char *loop_op_name(LoopOp op);

#endif
