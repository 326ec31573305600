/* Calls the routines of kernels/sort.c for one row of a sort. */
#include "cost/sorts.h"
#include "lower/row.h"

static void call(const Row *row, LoopBuilder *b, const char *routine, int count,
                 Instruction *const *leading)
{
    Instruction *arguments[6];
    for (int i = 0; i < count; i++)
        arguments[i] = leading[i];
    arguments[count] = loop_size(b, b->module->index_dtype, row->length);
    arguments[count + 1] =
        loop_integer(b, loop_type(DTYPE_I32, 1), row->node->attributes.descending);
    loop_call_named(b, loop_void_type(),
                    format_string(b->context, "ingot_%s_%s", routine,
                                  dtype_name(row->node->operands[0]->dtype)),
                    count + 2, arguments);
}

static void select_ranks(Row *row, Size count, Instruction *ranks)
{
    Size i;
    LoopBuilder any = loop_if(&row->b, size_nonnegative(size_add_int(row->length, -1)), NULL);
    LoopBuilder b = repeat(&any, count, &i);
    Instruction *rank = loop_load(&b, loop_type(DTYPE_I64, 1), ranks, i);
    Instruction *arguments[] = {loop_offset(&b, row->out, size_mul_int(i, sizeof(int64_t))),
                                row->in, row->kernel->scratch,
                                loop_cast(&b, rank, b.module->index_dtype)};
    call(row, &b, "sort_select", COUNT_OF(arguments), arguments);
}

static void sort_all(const Row *row, LoopBuilder *b, Size kept)
{
    Instruction *all = row->out, *work = row->kernel->scratch;
    if (kept != row->length) {
        all = work;
        work = loop_offset(b, all, size_mul_int(row->length, sizeof(int64_t)));
    }
    bool uses_radix = sort_uses_radix(row->kernel->lowering->schedule, row->node);
    call(row, b, uses_radix ? "sort_radix" : "sort", 3, (Instruction *[]){all, row->in, work});
    if (all == row->out)
        return;
    Size i;
    LoopBuilder copy = repeat(b, size_min(kept, row->length), &i);
    loop_store(&copy, row->out, i, loop_load(&copy, loop_type(DTYPE_I64, 1), all, i));
}

void emit_sort(Row *row, Instruction *ranks)
{
    const Shape *shape = &row->node->results[0]->shape;
    Size kept = shape->dims[shape->rank - 1];
    if (ranks) {
        select_ranks(row, kept, ranks);
        return;
    }
    Size uses_heap = sort_uses_heap(row->kernel->lowering->schedule, row->node);
    Truth truth = size_truth(uses_heap);
    LoopBuilder few = row->b, many = row->b;
    if (truth == UNKNOWN)
        few = loop_if(&row->b, uses_heap, &many);
    if (truth != REFUTED) {
        Instruction *count = loop_size(&few, few.module->index_dtype, size_min(kept, row->length));
        call(row, &few, "sort_first", 3, (Instruction *[]){row->out, row->in, count});
    }
    if (truth != PROVED)
        sort_all(row, &many, kept);
}
