/* What the files that build a stream's functions share.
 *
 * Every call of a sequence computes the same number of columns of each signal. Those before the
 * start and after the end hold values that mean nothing, which no column that exists reads, and
 * which never reach an address, a check or a carried value. */
#ifndef INGOT_STREAM_CUTTER_H
#define INGOT_STREAM_CUTTER_H

#include "ir/copy.h"
#include "stream/signals.h"

/* Some columns of a signal. */
typedef struct Cut {
    Span span;
    Value *value;
} Cut;

typedef LIST(Cut) CutList;

/* A tensor of the state, as the function that is being built has it. */
typedef struct Kept {
    Constant *constant;
    Value *old, *next;
} Kept;

typedef struct Cutter {
    Stream *stream;
    Phase phase;
    Builder b;
    Copier copier;  /* for the values that are whole, and the lengths */
    Size hops;      /* before this call, counted only until the sequence has settled */
    CutList *views; /* by signal: one for each span that is wanted */
    Table *regions; /* from a signal without a value to the node that computes it */
    Table *state;   /* Kept, by signal and role, in every phase */
    LIST(Kept *) kept;
    Table *turns; /* the symbols of the rings' positions, by name */
} Cutter;

/* cut.c */
Value *cut_signal(Cutter *c, const Signal *signal, Span span);
Size first_column(const Cutter *c, const Signal *signal, Span span);
Shape cut_shape(const Cutter *c, const Signal *signal, Span span);
/* These columns of a signal, as far as they were wanted; any others mean nothing. */
Value *columns_of(Cutter *c, const Signal *signal, Span span);
/* Has `copy` take its operand from the view of the read's signal that has `reach`. */
void redirect_read(Cutter *c, Builder *b, Node *copy, const Read *read, Span reach);
/* The check that guards an index covers only the columns that exist. Enters regions too. */
void clamp_indices(const Cutter *c, Node *copy);
/* `x`, with `outside` in those of the columns that do not exist. */
Value *mask_columns(Cutter *c, const Signal *signal, Cut x, Scalar outside);

/* carried.c */
Value *cut_scan(Cutter *c, const Signal *signal, Span span);
Value *cut_piece(Cutter *c, const Signal *signal, Value *computed);
Node *cut_recurrence(Cutter *c, const Signal *signal, Span span);
/* The hops that `hops` no longer counts, as an i64 scalar. */
Value *uncounted_hops(Cutter *c);

/* rings.c */
/* The state that has that role for a signal, or for NULL. It starts as `first`, or else as zeros.
 */
Kept *keep(Cutter *c, const Signal *signal, const char *role, DType dtype, Shape shape,
           const Array *first);
/* Moves the signal's ring on, and makes its views of that and of what this call computed. */
void make_views(Cutter *c, const Signal *signal, const CutList *computed);
Value *slice_cut(Builder *b, Cut cut, int axis, Span span);

#endif
