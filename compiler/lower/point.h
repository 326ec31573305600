/* Evaluates a nest's terms at one place in its tile. */
#ifndef INGOT_LOWER_POINT_H
#define INGOT_LOWER_POINT_H

#include "lower/lower_nest.h"

typedef struct {
    Nest *nest;
    LoopBuilder *b;
    Table *known;      /* what this block has computed already */
    Size at[MAX_AXES]; /* the value of each axis; that of the vector axis includes `lane` */
    Size lane;
    Size active; /* lanes, or NULL for all */
    int row, rows;
    int step, steps; /* along the unrolled axis */
    Instruction *sum;
} Point;

/* Starts straight-line code in `b`, which shares what it computes. */
void point_enter(Point *p, LoopBuilder *b);
/* Places the vector axis at `first` and onwards. */
void point_set_vector(Point *p, Size first, Size active);

/* A vector, or a scalar where the term is the same in every lane. */
Instruction *point_term(Point *p, const Term *term);
void point_set_term(Point *p, const Term *term, Instruction *value);
Size point_size(Point *p, Size size);
void point_store(Point *p, Instruction *value);

/* These take a size from point_size(), which may vary by lane. A `dtype` of DTYPE_COUNT asks for
 * the narrowest that serves as an offset. */
Instruction *point_integer(Point *p, Size size, DType dtype);
Instruction *point_condition(Point *p, Size condition);
Instruction *point_load(Point *p, const Term *term);
/* `count` consecutive elements from the point's own on, repeated to fill the lanes' groups. */
Instruction *point_load_group(Point *p, const Term *term, int count);

/* A term rounded to float16, in a nest that sums halves. */
Instruction *point_half(Point *p, const Term *term);

/* The operation that computes an element term, which may take in a product, and its operands. */
ElementOp fused_operands(const Term *term, const Term *operands[3]);
/* Splats whichever operands need it. */
Instruction *lanewise(LoopBuilder *b, ElementOp op, DType result, Instruction *x, Instruction *y,
                      Instruction *z);

Instruction *point_recall(const Point *p, int kind, const void *first, const void *second);
Instruction *point_remember(Point *p, int kind, const void *first, const void *second,
                            Instruction *value);

#endif
