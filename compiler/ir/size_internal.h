/* What the files that implement size.h share. */
#ifndef INGOT_IR_SIZE_INTERNAL_H
#define INGOT_IR_SIZE_INTERNAL_H

#include "ir/size.h"
#include "support/table.h"

typedef struct SizeTable {
    Table *nodes, *symbols, *name_counts;
    LIST(const char *) named; /* the keys of `symbols`, oldest first */
    int count;
    int epoch; /* moves on when a range narrows */
    int64_t visit_stamp;
    /* While a proof is being tried, an overflow abandons it instead of failing. */
    int proof_depth, proof_steps;
    bool overflowed;
} SizeTable;

/* Negative, 0 or positive: the order of operands, with parts before wholes. It depends on when
 * symbols were made but on nothing else, so a program that is read back compiles as it did. */
int size_order(Size a, Size b);

Size size_intern(Context *context, SizeKind kind, int64_t value, int count, const Size *operands,
                 const int64_t *coefficients);

/* Any size, seen as offset + the sum of coefficient * term. */
int64_t size_offset(Size size);
int size_term_count(Size size);
Size size_term(Size size, int i);
int64_t size_term_coefficient(Size size, int i);

/* A term, seen as a product of atoms. */
int size_factor_count(Size term);
Size size_factor(Size term, int i);
/* term / divisor for two terms, or NULL unless every factor of the divisor is there. */
Size size_divide_term(Size term, Size divisor);
/* Splits size into coefficient * atom + rest, looking no deeper than its terms' factors. */
void size_split(Size size, Size atom, Size *coefficient, Size *rest);

/* Rejoins quotients and remainders in a sum: b * (x / b) + x % b is x. */
Size size_recombine(Size sum);
bool size_proves_nonnegative(Size size);

int64_t floor_divide(int64_t a, int64_t b);
int64_t floor_remainder(int64_t a, int64_t b);
int64_t greatest_common_divisor(int64_t a, int64_t b);

char *size_identifier(Context *context, const char *name);
/* Makes `identifier`, with a number if it is taken, the symbol's name. Earlier ones still find it.
 */
void size_add_name(Size symbol, const char *identifier);

#endif
