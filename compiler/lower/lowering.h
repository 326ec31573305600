/* What the files of lower() share: the weights, and the kernel being built. */
#ifndef INGOT_LOWER_LOWERING_H
#define INGOT_LOWER_LOWERING_H

#include "lower/lower.h"
#include "support/table.h"

typedef struct {
    Context *context;
    const Schedule *schedule;
    const Plan *plan;
    Lowered *lowered;
    const Target *target;
    Table *plain_weights;  /* from a Constant to its Segment */
    Table *packed_weights; /* from a hash of contents to a Segment */
    Table *tables;         /* from a Constant that is looked up to its PackedTable, if any */
    Table *kernels;        /* from a kernel's text to its LoopFunction */
    Table *kernel_names;
    bool has_earlier; /* variant, among whose weights a plain constant may be */
} Lowering;

/* These give an offset into the weights, and add equal contents only once. */
int64_t weights_add_constant(Lowering *l, const Constant *constant);
int64_t weights_add(Lowering *l, const char *name, const void *data, int64_t bytes);

/* Starts from the weights of an earlier variant, so that what is equal is shared. */
void weights_continue(Lowering *l, const Lowered *earlier);
void pack_tied_weights(Lowering *l); /* fills `tables` */

/* Where a tensor starts: in `buffer`, or else at an offset into the weights. */
typedef struct {
    const Buffer *buffer;
    int64_t weight_offset;
    Instruction *given; /* instead, for a part of a kernel: a pointer that the kernel has */
} Address;

Address address_of(Lowering *l, const Value *value);

/* A kernel being built. It finds its pointers and then its symbols in a frame, so that kernels
 * which differ only in those share their code. */
typedef struct {
    Lowering *lowering;
    LoopBuilder body, prologue;
    Instruction *frame, *scratch;
    Instruction *part_frame; /* for its parts, once it has one */
    Size first_task, end_task;
    LIST(Address) addresses;
    LIST(Instruction *) pointers;
    SizeList symbols;
    Size task_count;
    Step step;
    LoopFunction *function; /* once finished */
} KernelBuilder;

KernelBuilder *kernel_begin(Lowering *l, int64_t scratch_bytes);
Instruction *kernel_pointer(KernelBuilder *k, Address address);
/* Loops over the caller's share of the tasks, one for each combination of `counts`. */
LoopBuilder kernel_tasks(KernelBuilder *k, int rank, const Size *counts, Size *counters);
/* Likewise, but each combination is two tasks, far apart in number. A caller that has both does
 * them together: the body is to do the halves from `first_half` to below `end_half`. */
LoopBuilder kernel_halved_tasks(KernelBuilder *k, int rank, const Size *counts, Size *counters,
                                Size *first_half, Size *end_half);
void kernel_finish(KernelBuilder *k, const char *name);
/* Finishes a part of `k` that was begun as a kernel without scratch or tasks, and calls it. */
void kernel_call_part(KernelBuilder *k, LoopBuilder *b, KernelBuilder *part, const char *name);

/* Counts from 0 to `count`, with no loop if that is 1. */
LoopBuilder repeat(LoopBuilder *b, Size count, Size *counter);

/* Notes that a counter stays within [0, count). */
void limit_counter(Size counter, Size count);

KernelBuilder *lower_kernel(Lowering *l, const Value *root);
KernelBuilder *lower_scan(Lowering *l, const Node *node);
/* Sort, fft and factor. */
KernelBuilder *lower_routine(Lowering *l, const Node *node);
/* The rows that are left from this one on, and the elements between them. All are NULL unless the
 * transform has an fft_row_axis(). */
typedef struct {
    Size count, out_stride, in_stride;
} FftRows;
/* One transform of a constant length. */
void lower_fft_row(KernelBuilder *k, LoopBuilder *b, const Node *node, Instruction *out,
                   Instruction *in, Instruction *work, FftRows rows);
int64_t fft_flops(const Node *node);
const char *kernel_name(Context *context, const Kernel *kernel);

#endif
