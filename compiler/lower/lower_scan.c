/* Lowers a scan. Each step waits for the one before, so a task runs several scans side by side:
 * neighbouring columns in the lanes of a vector, or a few rows. Each adds in eager's order. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "lower/lowering.h"

enum { MOST_ROWS = 4, COLUMN_VECTORS = 4 };

typedef struct {
    ElementOp op;
    DType dtype, wide; /* of the elements, and of the total */
    Instruction *in, *out;
    Size length, columns;
    int lanes;
} Scan;

/* Eager carries a float32 total in float64, and long sums such as a phase rely on that. A
 * microcontroller may have to emulate float64, so it is spared that for short ones. */
static DType total_type(const Scan *s, const Target *target)
{
    enum { LONGEST_FLOAT32_SCAN = 64 };
    bool is_spared =
        s->op == ELEMENT_MIN || s->op == ELEMENT_MAX ||
        (target->has_slow_floats && size_range(s->length).high <= LONGEST_FLOAT32_SCAN);
    return s->dtype == DTYPE_F32 && !is_spared ? DTYPE_F64 : s->dtype;
}

/* `rows` consecutive scans, of which the first starts at the element `first`. */
static void emit_scans(const Scan *s, LoopBuilder *b, Size first, int rows, Size active)
{
    Instruction *totals[MOST_ROWS];
    for (int row = 0; row < rows; row++)
        totals[row] = loop_variable(
            b, loop_constant(b, loop_type(s->wide, s->lanes), element_identity(s->op, s->wide)));
    Size i;
    LoopBuilder body = repeat(b, s->length, &i);
    for (int row = 0; row < rows; row++) {
        Size at = size_add(first, size_mul(size_add(size_mul_int(s->length, row), i), s->columns));
        Instruction *x =
            loop_load_masked(&body, loop_type(s->dtype, s->lanes), s->in, at, active, NULL);
        x = loop_binary(&body, s->op, loop_get(&body, totals[row]), loop_cast(&body, x, s->wide));
        loop_set(&body, totals[row], x);
        loop_store_masked(&body, s->out, at, loop_cast(&body, x, s->dtype), active, NULL);
    }
}

static void scan_rows(KernelBuilder *k, const Scan *s, Size count, int together)
{
    Size groups = size_div_int(count, together), task = NULL;
    Size tasks = size_add(groups, size_mod_int(count, together));
    LoopBuilder b = kernel_tasks(k, 1, &tasks, &task), single = b, grouped = b;
    Size first = size_mul(task, size_mul_int(s->length, together));
    if (tasks != groups && !size_is(groups, 0))
        grouped = loop_if(&b, size_less(task, groups), &single);
    if (!size_is(groups, 0))
        emit_scans(s, &grouped, first, together, NULL);
    if (tasks != groups)
        emit_scans(s, &single,
                   size_mul(size_add(task, size_mul_int(groups, together - 1)), s->length), 1,
                   NULL);
}

static void scan_columns(KernelBuilder *k, const Scan *s, Size count)
{
    Size counts[] = {count, size_div_up_int(s->columns, s->lanes)}, at[2] = {0};
    LoopBuilder b = kernel_tasks(k, 2, counts, at), whole = b, ragged = b;
    Size start = size_mul_int(at[1], s->lanes), rest = size_mod_int(s->columns, s->lanes);
    Size first = size_add(size_mul(at[0], size_mul(s->length, s->columns)), start);
    Size is_whole = size_less(at[1], size_div_int(s->columns, s->lanes));
    Truth truth = size_is(rest, 0) ? PROVED : size_truth(is_whole);
    if (truth == UNKNOWN)
        whole = loop_if(&b, is_whole, &ragged);
    if (truth != REFUTED)
        emit_scans(s, &whole, first, 1, NULL);
    if (truth != PROVED)
        emit_scans(s, &ragged, first, 1, rest);
}

/* Takes one vector of totals down so many rows. */
static void step_in_strip(const Scan *s, LoopBuilder *b, Instruction *totals, Size first,
                          Size column, int rows, Size active)
{
    Instruction *total = loop_load(b, loop_type(s->wide, s->lanes), totals, column), *x[MOST_ROWS];
    Size at[MOST_ROWS];
    for (int row = 0; row < rows; row++) {
        at[row] = size_add(size_add(first, column), size_mul_int(s->columns, row));
        x[row] = loop_load_masked(b, loop_type(s->dtype, s->lanes), s->in, at[row], active, NULL);
    }
    for (int row = 0; row < rows; row++) {
        total = loop_binary(b, s->op, total, loop_cast(b, x[row], s->wide));
        loop_store_masked(b, s->out, at[row], loop_cast(b, total, s->dtype), active, NULL);
    }
    loop_store(b, totals, column, total);
}

/* Long rows are read a wide strip at a time, whose totals stay in memory. */
static void scan_strips(KernelBuilder *k, const Scan *s, Size count)
{
    int64_t width =
        min_int((int64_t)costs.scanned_columns, round_up(size_largest(s->columns), s->lanes));
    Instruction *totals = loop_local(&k->prologue, width * dtype_bytes(s->wide));
    Size counts[] = {count, size_div_up_int(s->columns, width)}, at[2] = {0}, i, row;
    LoopBuilder b = kernel_tasks(k, 2, counts, at);
    Size start = size_mul_int(at[1], width), rest = size_mod_int(s->columns, s->lanes);
    Size own = size_min_int(size_sub(s->columns, start), width);
    own = size_is(size_mod_int(s->columns, width), 0) ? size_constant(b.context, width) : own;
    Size whole = size_div_int(own, s->lanes);

    LoopBuilder clearing = repeat(&b, size_div_up_int(own, s->lanes), &i);
    loop_store(
        &clearing, totals, size_mul_int(i, s->lanes),
        loop_constant(&clearing, loop_type(s->wide, s->lanes), element_identity(s->op, s->wide)));
    Size groups = size_div_int(s->length, MOST_ROWS), done = size_constant(b.context, 0);
    for (int rows = MOST_ROWS; done != s->length; rows = 1) {
        LoopBuilder group = repeat(&b, groups, &row), vectors = repeat(&group, whole, &i);
        row = size_add(done, size_mul_int(row, rows));
        Size first =
            size_add(size_mul(size_add(size_mul(at[0], s->length), row), s->columns), start);
        step_in_strip(s, &vectors, totals, first, size_mul_int(i, s->lanes), rows, NULL);
        if (!size_is(rest, 0)) {
            LoopBuilder ragged =
                loop_if(&group, size_less(size_mul_int(whole, s->lanes), own), NULL);
            step_in_strip(s, &ragged, totals, first, size_mul_int(whole, s->lanes), rows, rest);
        }
        done = rows == 1 ? s->length : size_mul_int(groups, rows);
        groups = size_sub(s->length, done);
    }
}

KernelBuilder *lower_scan(Lowering *l, const Node *node)
{
    const Value *x = node->operands[0];
    int axis = scanned_axis(node);
    Shape before = shape_of(axis, x->shape.dims);
    Shape after = shape_of(x->shape.rank - axis - 1, x->shape.dims + axis + 1);
    KernelBuilder *k = kernel_begin(l, 0);
    Scan s = {.op = node->attributes.element,
              .dtype = x->dtype,
              .in = kernel_pointer(k, address_of(l, x)),
              .out = kernel_pointer(k, address_of(l, node->results[0])),
              .length = x->shape.dims[axis],
              .columns = shape_count(l->context, &after),
              .lanes = 1};
    s.wide = total_type(&s, l->target);
    Size count = shape_count(l->context, &before);
    if (size_is(s.columns, 1)) {
        bool overlaps = !l->target->is_single_issue && !l->schedule->options.optimize_size;
        scan_rows(k, &s, count, overlaps ? MOST_ROWS : 1);
    } else if (spends_memory(l->schedule) && target_lanes(l->target, s.wide) > 1 &&
               (double)size_typical(s.columns) >= costs.evicting_stride) {
        s.lanes = 2 * target_lanes(l->target, s.wide);
        scan_strips(k, &s, count);
    } else {
        int most = target_lanes(l->target, s.wide) > 1
                       ? COLUMN_VECTORS * target_lanes(l->target, DTYPE_F32)
                       : 1;
        while (s.lanes < most && s.lanes < size_largest(s.columns))
            s.lanes *= 2;
        scan_columns(k, &s, count);
    }
    k->step.flops = (int64_t)shape_largest_count(&x->shape);
    k->step.bytes_moved = 2 * k->step.flops * dtype_bytes(x->dtype);
    if (node->location)
        PUSH(l->context, k->step.sources, node->location);
    kernel_finish(k, format_string(l->context, "scan_%s",
                                   size_is_constant(s.length) ? size_text(s.length) : "N"));
    return k;
}
