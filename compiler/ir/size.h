/* Sizes: interned integer expressions with ranges. They serve as shapes, as run-time scalars, as
 * conditions (0 or 1) and as the index arithmetic of maps and loops.
 *
 * Constructors simplify to a canonical polynomial, so equal pointers mean equal values. Unequal
 * pointers mean nothing: ask size_is_equal(), whose answer may be UNKNOWN. Division rounds down and
 * a remainder has the divisor's sign, as in Python. Dividing by zero gives an unspecified value and
 * never traps. A coefficient that overflows 64 bits is a fail(). */
#ifndef INGOT_IR_SIZE_H
#define INGOT_IR_SIZE_H

#include "support/context.h"

typedef enum { REFUTED, PROVED, UNKNOWN } Truth;

typedef enum {
    SIZE_CONSTANT,    /* value */
    SIZE_SYMBOL,      /* symbol: known at run time */
    SIZE_INDEX,       /* the variable in slot `value`, which runs over [0, operands[0]) */
    SIZE_SUM,         /* value + the sum of coefficients[i] * operands[i] */
    SIZE_PRODUCT,     /* of operands, none of them a sum, product or constant */
    SIZE_DIV,         /* operands[0] / operands[1] */
    SIZE_MOD,         /* operands[0] % operands[1] */
    SIZE_MINIMUM,     /* of two operands */
    SIZE_MAXIMUM,     /* of two operands */
    SIZE_NONNEGATIVE, /* 1 if operands[0] >= 0, else 0 */
} SizeKind;

/* Inclusive. INT64_MIN and INT64_MAX stand for no bound. */
typedef struct {
    int64_t low, high;
} Range;
#define RANGE_ANY ((Range){INT64_MIN, INT64_MAX})

typedef const struct SizeNode *Size;

typedef enum {
    CAP_PROVISIONAL, /* from the examples alone; the pass `bound` has yet to settle it */
    CAP_GUESSED,
    CAP_GIVEN, /* by the user */
} CapOrigin;

typedef struct Symbol {
    const char *name; /* unique in the context, and a C identifier */
    /* What messages and --max call it. The sizes that one line of the model reads share theirs. */
    const char *label;
    bool has_own_label;    /* from size_label() */
    struct Symbol *fellow; /* the next that has the same one */
    Range range;           /* enforced at run time where the symbol is defined */
    Size limit;            /* if not NULL, a proved upper bound in terms of other symbols */
    bool starts_as_one;    /* an axis of a loop's value or of state, which may broadcast at first */
    bool has_example;
    int64_t example; /* its value in the first example */
    bool is_typical; /* the schedule chose `example`, as the value to tune for */
    /* For a size read from data: the magnitude to plan memory for, or 0 if there is none. It is
     * enforced only if a stored tensor needs it, which sets `is_capped`. */
    int64_t cap;
    bool is_capped;
    bool is_implied; /* its range is narrower than it was read with, to spare it a cap */
    CapOrigin cap_origin;
    int64_t observed;            /* the largest magnitude in any example, or 0 */
    const Location *location;    /* where it is read from data; NULL for an input's size */
    const struct Region *region; /* where a node defines it; NULL for an input's size */
    const struct Node *node;     /* that one */
} Symbol;

typedef struct SizeNode {
    Context *context;
    SizeKind kind;
    int id;     /* in order of creation */
    int height; /* 0 for a leaf, and else above that of each operand */
    int latest; /* the highest id of a symbol in it, outside extents; or -1 */
    int64_t value;
    int count;
    const Size *operands;
    const int64_t *coefficients;
    Symbol *symbol;
    bool has_index; /* whether a SIZE_INDEX occurs in it */
    /* Private. */
    uint64_t leaf_bits; /* a Bloom filter of its symbols and indices */
    Range cached_range;
    int cached_epoch, unproved_epoch;
    int64_t visit_stamp;
    Size visit_result;
} SizeNode;

Size size_constant(Context *context, int64_t value);
/* A new symbol. A `name` that is taken or is no identifier is adjusted. */
Size size_symbol(Context *context, const char *name, Range range);
Size size_find_symbol(Context *context, const char *name); /* or NULL */
/* Names a size that is read from data after the user's own word for it. Its first name still finds
 * it, because users' flags hold those. */
void size_label(Size symbol, const char *word);
/* The same, with a word from the code at its location, if there is any. */
void size_label_from_code(Size symbol);
/* Intersects a symbol's range. Its definition will check the narrower range at run time. */
void size_narrow(Size symbol, Range range);
/* Frees the names of all symbols but the first `kept`, which a trial made and nothing uses. */
int size_symbol_count(Context *context);
void size_forget_symbols(Context *context, int kept);
/* Replaces a symbol's range, to ask size_range() what would follow. Returns the old one, which must
 * be put back before any size is built. */
Range size_suppose(Size symbol, Range range);
/* The bound to tell the user of, for a symbol that `is_capped` or `is_implied`. */
int64_t size_planned_bound(Size symbol);
/* The cap to guess for a size that is expected to reach `largest`. */
int64_t size_guess_cap(double largest);
/* Slot `slot` of a map or loop nest. An extent of 1 gives the constant 0. */
Size size_index(int slot, Size extent);

Size size_add(Size a, Size b);
Size size_sub(Size a, Size b);
Size size_mul(Size a, Size b);
Size size_div(Size a, Size b);
Size size_mod(Size a, Size b);
Size size_min(Size a, Size b);
Size size_max(Size a, Size b);
Size size_div_up(Size a, Size b); /* b > 0 */
Size size_add_int(Size a, int64_t b);
Size size_mul_int(Size a, int64_t b);
Size size_div_int(Size a, int64_t b);
Size size_mod_int(Size a, int64_t b);
Size size_min_int(Size a, int64_t b);
Size size_max_int(Size a, int64_t b);
Size size_div_up_int(Size a, int64_t b);

/* Conditions are sizes that are 0 or 1. */
Size size_nonnegative(Size a);
Size size_less(Size a, Size b);
Size size_less_equal(Size a, Size b);
Size size_equal(Size a, Size b);
Size size_within(Size index, Size extent); /* 0 <= index < extent */
Size size_not(Size condition);
Size size_and(Size a, Size b);
Size size_or(Size a, Size b);
Size size_select(Size condition, Size if_true, Size if_false);

/* Until it is retracted, an assumption narrows symbols that nodes define. A size that is made
 * meanwhile has its value only where the condition holds. Retract the latest first. */
typedef struct {
    int count;
    Size symbols[8];
    Symbol before[8];
    bool narrows_inputs;
} Assumption;
Assumption size_assume(Size condition);
/* Also narrows the inputs' sizes, so nothing made meanwhile may enter the program: the arena is
 * laid out from those before any branch. */
Assumption size_assume_for_proof(Size condition);
void size_retract(const Assumption *assumption);
void size_restore(Size symbol, const Symbol *before); /* its range, limit and example */
Size size_refresh(Size size);                         /* simplified by what is known now */

Truth size_truth(Size condition);
Truth size_is_equal(Size a, Size b);
Truth size_is_less_equal(Size a, Size b);
Range size_range(Size size);
/* The range with each symbol held within its cap, where it has one. */
Range size_capped_range(Size size);
/* The value in the first example. False if a symbol has none. */
bool size_example(Size size, int64_t *value);

static inline bool size_is_constant(Size size)
{
    return size->kind == SIZE_CONSTANT;
}

static inline bool size_is(Size size, int64_t value)
{
    return size->kind == SIZE_CONSTANT && size->value == value;
}

/* Rebuilds and simplifies with each symbol or index for which `replace` returns non-NULL replaced.
 * The extent of an index that stays is rebuilt too. */
Size size_rewrite(Size size, Size (*replace)(Size leaf, void *data), void *data);
Size size_substitute(Size size, Size leaf, Size replacement);
/* Replaces the index in each slot s by indices[s]. */
Size size_at(Size size, const Size *indices);
bool size_contains(Size size, Size part);
/* Calls `visit` for each symbol and index, perhaps more than once. Extents are not entered. */
void size_visit_leaves(Size size, void (*visit)(Size leaf, void *data), void *data);
/* The c for which size == c * leaf + rest, with `leaf` in neither; NULL if there is none. */
Size size_coefficient(Size size, Size leaf);
/* Bounds over all values of the indices, in terms of symbols alone. NULL if none is found. */
Size size_lowest(Size size);
Size size_highest(Size size);

/* Arithmetic wraps. `lookup` gives the value of each symbol and index. */
int64_t size_evaluate(Size size, int64_t (*lookup)(Size leaf, void *data), void *data);

/* Such as "2*tokens + min(n, 4) - (#0 + 1)/2 + nonnegative(n%8 - 1)". #0 is the index in slot 0. */
const char *size_text(Size size);

#endif
