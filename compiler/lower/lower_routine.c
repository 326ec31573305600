/* Lowers the primitives that work on whole rows or matrices: sort, fft and factor. Each row
 * or matrix is a task. */
#include "cost/estimate.h"
#include "ir/fixed_fft.h"
#include "ir/text/words.h"
#include "kernels/kernels.h"
#include "lower/row.h"
#include "schedule/fft_stage.h"

#include <math.h>

static Instruction *index_value(Row *row, Size size)
{
    return loop_size(&row->b, row->b.module->index_dtype, size);
}

static Instruction *flag(Row *row, int value)
{
    return loop_integer(&row->b, loop_type(DTYPE_I32, 1), value);
}

static Instruction *fft_table(KernelBuilder *k, const Node *node)
{
    Lowering *l = k->lowering;
    DType dtype = node->results[0]->dtype;
    FftKind kind = node->attributes.fft;
    int64_t n = max_int(fft_length(node)->value, 1);
    if (dtype == DTYPE_I32) {
        int16_t *fixed = NEW_ARRAY(l->context, int16_t, FIXED_FFT_TABLE_ROOM(n));
        int64_t bytes = fixed_fft_prepare(fixed, n, kind) * (int64_t)sizeof *fixed;
        k->step.weight_bytes += bytes;
        return kernel_pointer(k, (Address){.weight_offset = weights_add(l, NULL, fixed, bytes)});
    }
    bool is_in_place = fft_runs_in_place(l->target, node);
    bool has_rows = fft_row_axis(l->schedule, node) != NO_AXIS;
    int64_t bytes = dtype_bytes(dtype) * (has_rows      ? ingot_fft_rows_table_count(n, kind)
                                          : is_in_place ? ingot_fft_in_place_table_count(n, kind)
                                                        : ingot_fft_table_count(n, kind));
    void *table = allocate(l->context, (size_t)bytes, 1);
    void *work = allocate(l->context, (size_t)fft_work_bytes(l->schedule, node), 1);
    if (has_rows)
        ingot_fft_rows_prepare_f32(table, n, kind);
    else if (is_in_place)
        ingot_fft_in_place_prepare_f32(table, n, kind);
    else if (dtype == DTYPE_F32)
        ingot_fft_prepare_f32(table, work, n, kind);
    else
        ingot_fft_prepare_f64(table, work, n, kind);
    k->step.weight_bytes += bytes;
    return kernel_pointer(k, (Address){.weight_offset = weights_add(l, NULL, table, bytes)});
}

/* A length known only at run time gets its table from each worker, in the scratch's upper half. */
static Instruction *prepare_fft(KernelBuilder *k, const Node *node)
{
    if (size_is_constant(fft_length(node)))
        return fft_table(k, node);
    Row row = {.kernel = k, .b = k->body};
    Size half = size_constant(row.b.context, k->step.scratch_bytes / 2);
    Instruction *table = loop_offset(&row.b, k->scratch, half);
    Instruction *arguments[] = {table, k->scratch,
                                index_value(&row, size_max_int(fft_length(node), 1)),
                                flag(&row, node->attributes.fft)};
    loop_call_named(
        &row.b, loop_void_type(),
        format_string(row.b.context, "ingot_fft_prepare_%s", dtype_name(node->results[0]->dtype)),
        COUNT_OF(arguments), arguments);
    return table;
}

static void emit_fft(Row *row, Instruction *table, Instruction *work, FftRows rows)
{
    Size none = size_constant(row->b.context, 0);
    Instruction *arguments[] = {row->out,
                                row->in,
                                table,
                                work,
                                index_value(row, row->length),
                                flag(row, row->node->attributes.fft),
                                NULL,
                                NULL,
                                NULL};
    int count = 6;
    if (rows.count) {
        arguments[count++] = index_value(row, size_min_int(rows.count, INGOT_FFT_ROWS));
        arguments[count++] = index_value(row, rows.out_stride);
        arguments[count++] = index_value(row, rows.in_stride);
    }
    LoopBuilder b = loop_if(&row->b, size_less(none, row->length), NULL);
    bool is_in_place = fft_runs_in_place(row->kernel->lowering->target, row->node);
    loop_call_named(&b, loop_void_type(),
                    format_string(b.context, "ingot_fft_%s%s",
                                  rows.count    ? "rows_"
                                  : is_in_place ? "in_place_"
                                                : "",
                                  dtype_name(row->node->results[0]->dtype)),
                    count, arguments);
}

void lower_fft_row(KernelBuilder *k, LoopBuilder *b, const Node *node, Instruction *out,
                   Instruction *in, Instruction *work, FftRows rows)
{
    emit_fft(
        &(Row){
            .kernel = k, .b = *b, .node = node, .length = fft_length(node), .in = in, .out = out},
        fft_table(k, node), work, rows);
}

/* 5 n log2(n) for n pairs. */
int64_t fft_flops(const Node *node)
{
    double length = (double)max_int(size_largest(fft_length(node)), 1);
    return (int64_t)(2.5 * shape_largest_count(&node->operands[0]->shape) * log2(length));
}

/* Gives roughly the operations for each row of the matrix. */
static double emit_factor(Row *row)
{
    const Attributes *a = &row->node->attributes;
    const Value *x = row->node->operands[0];
    Size columns = x->shape.dims[x->shape.rank - 2];
    int parts = (int)x->shape.dims[x->shape.rank - 1]->value;
    Instruction *arguments[] = {row->out,
                                row->in,
                                row->kernel->scratch,
                                index_value(row, row->length),
                                index_value(row, columns),
                                index_value(row, a->sizes[0]),
                                index_value(row, a->sizes[1]),
                                flag(row, parts)};
    loop_call_named(&row->b, loop_void_type(),
                    format_string(row->b.context, "ingot_factor_%s_%s", factor_words[a->factors],
                                  dtype_name(x->dtype)),
                    COUNT_OF(arguments), arguments);
    /* Golub and Van Loan's counts for a square matrix and its vectors, over the cube of its order.
     */
    static const double cubes[] = {
        [FACTOR_QR] = 8.0 / 3, [FACTOR_EIGEN] = 9, [FACTOR_SINGULAR] = 21};
    double order = (double)size_largest(size_min(row->length, columns));
    return cubes[a->factors] * parts * parts * order * (double)size_largest(columns);
}

static Size row_elements(const Row *row, const Value *value, int leading_rank)
{
    Shape trailing = shape_of(value->shape.rank - leading_rank, value->shape.dims + leading_rank);
    return shape_count(row->b.context, &trailing);
}

static Instruction *row_of(Row *row, const Value *value, int leading_rank, Size number)
{
    KernelBuilder *k = row->kernel;
    Size bytes = size_mul_int(row_elements(row, value, leading_rank), dtype_bytes(value->dtype));
    k->step.bytes_moved += (int64_t)shape_largest_count(&value->shape) * dtype_bytes(value->dtype);
    return loop_offset(&row->b, kernel_pointer(k, address_of(k->lowering, value)),
                       size_mul(number, bytes));
}

KernelBuilder *lower_routine(Lowering *l, const Node *node)
{
    const Value *x = node->operands[0], *result = node->results[0];
    KernelBuilder *k = kernel_begin(l, l->plan->values[result->id].scratch_bytes);
    bool has_pairs = node->op == OP_FFT && node->attributes.fft != FFT_REAL_FORWARD;
    int own_axes = node->op == OP_FACTOR ? 3 : 1 + has_pairs;
    Shape rows = shape_of(x->shape.rank - own_axes, x->shape.dims);
    Row row = {.kernel = k, .node = node, .length = x->shape.dims[rows.rank]};
    Instruction *table = node->op == OP_FFT ? prepare_fft(k, node) : NULL;

    Size count = shape_count(l->context, &rows), number = NULL;
    int together = table && fft_row_axis(l->schedule, node) != NO_AXIS ? INGOT_FFT_ROWS : 1;
    Size tasks = size_div_up_int(count, together);
    row.b = kernel_tasks(k, 1, &tasks, &number);
    number = size_mul_int(number, together);
    row.in = row_of(&row, x, rows.rank, number);
    row.out = row_of(&row, result, rows.rank, number);
    double length = (double)max_int(size_largest(row.length), 1), each = 1;
    if (node->op == OP_SORT) {
        const Value *ranks = node->operand_count > 1 ? node->operands[1] : NULL;
        emit_sort(&row, ranks ? row_of(&row, ranks, rows.rank, number) : NULL);
    } else if (node->op == OP_FACTOR) {
        each = emit_factor(&row);
    } else {
        FftRows group = {size_sub(count, number), row_elements(&row, result, rows.rank),
                         row_elements(&row, x, rows.rank)};
        emit_fft(&row, table, k->scratch, together > 1 ? group : (FftRows){0});
    }
    k->step.flops = table ? fft_flops(node) : (int64_t)(shape_largest_count(&rows) * length * each);
    if (node->location)
        PUSH(l->context, k->step.sources, node->location);
    kernel_finish(k, format_string(l->context, "%s_%s", op_info(node->op)->name,
                                   size_is_constant(row.length) ? size_text(row.length) : "N"));
    return k;
}
