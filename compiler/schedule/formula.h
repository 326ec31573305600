/* What one loop nest computes: a stored value as an expression of other stored values, with
 * everything that fusion inlined expanded and all index maps composed. */
#ifndef INGOT_SCHEDULE_FORMULA_H
#define INGOT_SCHEDULE_FORMULA_H

#include "ir/map.h"
#include "restructure/banded.h"

typedef enum {
    TERM_NUMBER,  /* scalar */
    TERM_SIZE,    /* size, as an i64 or a bool */
    TERM_LOAD,    /* source[map]; 0 where the map's condition fails */
    TERM_ELEMENT, /* element of operands */
    TERM_SUM,     /* element over the summed axes of operands[0] */
} TermKind;

typedef struct Term {
    TermKind kind;
    int id; /* its place in Formula.terms */
    DType dtype;
    bool is_summed; /* evaluated inside the sum */
    Scalar scalar;
    Size size;
    Value *source;
    Map map;
    ElementOp element;
    int operand_count;
    struct Term *operands[3];
} Term;

/* An index whose value is read from a tensor. */
typedef struct {
    Size index;
    Term *term;
} Lookup;

typedef struct Formula {
    Value *root;
    const Value *domain; /* its axes are the first slots: the root, or a scatter's updates */
    SizeList summed;     /* the indices that `sum` runs over */
    LIST(Lookup) lookups;
    int slot_count;

    LIST(Term *) terms; /* operands first */
    Term *result;
    Term *sum;           /* at most one, or NULL */
    Term *block_sum;     /* a sum within its summand (ir/block_sums.h), or NULL */
    int block_indices;   /* the last of `summed`, over which that one runs instead */
    Value *sum_value;    /* that it computes */
    bool is_contraction; /* that sum is one, and not a reduction */
    Size sum_condition;  /* where this is 0 the summand changes nothing; may be NULL */
    Map store;           /* to the root */
    bool is_ordered;     /* two points may store to one element, so they must run in order */

    /* A banded contraction: the load of its constant, and where that is not zero. */
    const Term *banded;
    const NonzeroRuns *runs;

    /* A padding: `result` holds within [inside_low, inside_high), and `border` elsewhere. */
    bool is_padding;
    Size inside_low[MAX_RANK], inside_high[MAX_RANK];
    Scalar border;

    LIST(const Location *) sources; /* of the nodes in it, that of the sum first */
} Formula;

/* `root` comes from a formula op, or is an FFT that may be a stage. Values whose storage is
 * STORAGE_INLINE are expanded. */
Formula *formula_of(Context *context, Value *root);
/* Stores one number throughout `root`. */
Formula *formula_of_number(Context *context, Value *root, Scalar number);

/* Whether its summand is a float16 product. The sum itself is float32. */
static inline bool formula_sums_halves(const Formula *formula)
{
    return formula->sum && formula->sum->operands[0]->dtype == DTYPE_F16;
}

/* Vector instructions for one point of the domain, at typical sizes. */
double formula_cost(const Formula *formula);
double formula_summed_count(const Formula *formula);

#endif
