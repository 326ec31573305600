/* Lowers a kernel of formulas: for each band, the nest of each stage in turn, and then the
 * slide of each ring. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "kernels/kernels.h"
#include "lower/lower_nest.h"
#include "schedule/fft_stage.h"
#include "schedule/strides.h"

static int64_t largest_bytes(const Value *value)
{
    return (int64_t)shape_largest_count(&value->shape) * dtype_bytes(value->dtype);
}

static void describe(KernelBuilder *k, const Kernel *kernel)
{
    Context *context = k->lowering->context;
    Step *step = &k->step;
    Table *seen = table_new(context);
    double heaviest = 0;
    step->bytes_moved = largest_bytes(kernel->stages[0].formula->domain);
    for (int i = kernel->stage_count - 1; i >= 0; i--) {
        const Formula *formula = kernel->stages[i].formula;
        Box whole = box_whole(context, &formula->domain->shape),
            inside = box_inside(formula, &whole);
        Shape computed = shape_of(inside.rank, inside.extent);
        double points = shape_largest_count(&computed), summed = 1;
        double cost = shape_typical_count(&formula->domain->shape) * formula_cost(formula);
        for (int s = 0; s < formula->summed.count; s++)
            summed *= (double)size_largest(formula->summed.items[s]->operands[0]);
        if (formula->runs)
            summed = formula_summed_count(formula);
        if (fft_own_axes(formula->root))
            step->flops += fft_flops(formula->root->node);
        for (int t = 0; t < formula->terms.count; t++) {
            const Term *term = formula->terms.items[t];
            bool only_unpacks =
                formula->block_sum && term->is_summed && term != formula->block_sum->operands[0];
            if (!only_unpacks && ((term->kind == TERM_ELEMENT && term->element != ELEMENT_CAST) ||
                                  term->kind == TERM_SUM))
                step->flops +=
                    (int64_t)(points * (term->is_summed || term == formula->sum ? summed : 1));
            if (term->source && term->source->placement.storage == STORAGE_BUFFER &&
                !table_get_pointer(seen, term->source)) {
                table_set_pointer(seen, term->source, term);
                step->bytes_moved += min_int(largest_bytes(term->source),
                                             (int64_t)(points * summed) * dtype_bytes(term->dtype));
            }
        }
        for (int s = 0; s < formula->sources.count; s++) {
            const Location *location = formula->sources.items[s];
            if (table_get_pointer(seen, location))
                continue;
            table_set_pointer(seen, location, location);
            PUSH(context, step->sources, location);
            if (s == 0 && cost > heaviest) {
                step->sources.items[step->sources.count - 1] = step->sources.items[0];
                step->sources.items[0] = location;
                heaviest = cost;
            }
        }
    }
}

/* Constants are left to nest_place_constants(). */
static Instruction *pointer_to(KernelBuilder *k, const Kernel *kernel, const Value *value)
{
    const KernelStage *band = kernel_band_of(kernel, value);
    if (band)
        return loop_offset(&k->prologue, k->scratch,
                           size_constant(k->lowering->context, band->offset_bytes));
    return value_array(value) ? NULL : kernel_pointer(k, address_of(k->lowering, value));
}

/* Enters the loop over the rows of a banded constant. */
static LoopBuilder begin_run(KernelBuilder *k, LoopBuilder *b, Nest *nest)
{
    const Formula *formula = nest->formula;
    const NonzeroRuns *runs = formula->runs;
    int64_t bytes = runs->total * dtype_bytes(formula->banded->dtype);
    int64_t table_bytes = runs->count * (int64_t)sizeof *runs->rows;
    const char *name = formula->banded->source->node->attributes.constant->name;
    k->step.weight_bytes += bytes + table_bytes;
    nest->accesses[formula->banded->id].pointer =
        kernel_pointer(k, (Address){.weight_offset = weights_add(k->lowering, name, runs->elements,
                                                                 max_int(bytes, 1))});
    Instruction *table = kernel_pointer(
        k, (Address){.weight_offset = weights_add(k->lowering, NULL, runs->rows, table_bytes)});

    Size counter;
    LoopBuilder body = repeat(b, nest->run.count, &counter);
    loop_bind_symbol(&body, nest->run.row,
                     loop_size(&body, b->module->index_dtype, size_add(nest->run.first, counter)));
    for (int i = 0; i < 3; i++)
        loop_bind_symbol(&body, nest->run.entry[i],
                         loop_load(&body, loop_type(DTYPE_I32, 1), table,
                                   size_add_int(size_mul_int(nest->run.row, 3), i)));
    return body;
}

/* Moves what is the same throughout the nest from an access's offset to its pointer, so that stages
 * which differ only there share their code. */
static void pass_to_part(KernelBuilder *part, LoopBuilder *b, Access *access, DType dtype)
{
    Size offset = access->offset, start = offset;
    if (!access->pointer)
        return;
    if (offset->has_index)
        start = size_constant(b->context, offset->kind == SIZE_SUM ? offset->value : 0);
    for (int i = 0; offset->has_index && offset->kind == SIZE_SUM && i < offset->count; i++)
        if (!offset->operands[i]->has_index)
            start = size_add(start, size_mul_int(offset->operands[i], offset->coefficients[i]));
    Size bytes = size_mul_int(start, dtype_bytes(dtype));
    if (access->guard || !size_is(size_mod_int(bytes, 4), 0)) /* it may lie outside, or askew */
        start = bytes = size_constant(b->context, 0);
    access->offset = size_sub(offset, start);
    access->pointer =
        kernel_pointer(part, (Address){.given = loop_offset(b, access->pointer, bytes)});
}

/* In one function with all the others, a sum would lose its registers to their addresses. */
static void emit_as_part(KernelBuilder *k, LoopBuilder *b, Nest *nest)
{
    const Formula *formula = nest->formula;
    KernelBuilder *part = kernel_begin(k->lowering, 0);
    for (int i = 0; i < formula->terms.count; i++)
        pass_to_part(part, b, &nest->accesses[i], term_at(nest, i)->dtype);
    pass_to_part(part, b, nest->store, formula->root->dtype);
    nest_place_constants(part, nest);
    nest_emit(part, nest, &part->body);
    Kernel alone = {.stage_count = 1, .stages = &(KernelStage){.formula = (Formula *)formula}};
    kernel_call_part(k, b, part,
                     format_string(b->context, "%s_stage", kernel_name(b->context, &alone)));
}

static void lower_nest(KernelBuilder *k, LoopBuilder *outside, const Kernel *kernel, Nest *nest)
{
    LoopBuilder b = nest->condition ? loop_if(outside, nest->condition, NULL) : *outside;
    for (int i = 0; i < nest->edges.count; i++)
        loop_bind_symbol(&b, nest->edges.items[i].symbol,
                         loop_size(&b, b.module->index_dtype, nest->edges.items[i].value));
    for (int i = 0; i < nest->formula->terms.count; i++)
        if (term_at(nest, i)->source)
            nest->accesses[i].pointer = pointer_to(k, kernel, term_at(nest, i)->source);
    nest->store->pointer = pointer_to(k, kernel, nest->formula->root);
    if (nest->formula->is_contraction && !nest->formula->runs && kernel->counters.count &&
        kernel->stage_count > 1 && (kernel->is_serial || k->lowering->target->has_scarce_ram)) {
        emit_as_part(k, &b, nest);
        return;
    }
    if (nest->formula->runs)
        b = begin_run(k, &b, nest);
    nest_place_constants(k, nest);
    nest_emit(k, nest, &b);
}

static Instruction *row_pointer(KernelBuilder *k, LoopBuilder *b, const Kernel *kernel,
                                const Value *value, const Size *index)
{
    Size offset = kernel_offset(b->context, k->lowering->target, kernel, value, index);
    return loop_offset(b, pointer_to(k, kernel, value),
                       size_mul_int(offset, dtype_bytes(value->dtype)));
}

static Size row_stride(const KernelBuilder *k, const Kernel *kernel, const Value *value,
                       const Size *index, int axis)
{
    const Lowering *l = k->lowering;
    Size next[MAX_RANK];
    for (int i = 0; i < value->shape.rank; i++)
        next[i] = size_add_int(index[i], i == axis);
    return size_sub(kernel_offset(l->context, l->target, kernel, value, next),
                    kernel_offset(l->context, l->target, kernel, value, index));
}

static void lower_fft_stage(KernelBuilder *k, LoopBuilder b, const Kernel *kernel,
                            const KernelStage *stage)
{
    const Value *result = stage->formula->root, *x = result->node->operands[0];
    int row_axis = fft_row_axis(k->lowering->schedule, result->node);
    FftRows rows = {0};
    Size index[MAX_RANK];
    for (int axis = 0; axis < result->shape.rank; axis++) {
        int together = axis == row_axis ? INGOT_FFT_ROWS : 1;
        index[axis] = size_constant(b.context, 0);
        if (axis < result->shape.rank - fft_own_axes(result))
            b = repeat(&b, size_div_up_int(stage->box.extent[axis], together), &index[axis]);
        index[axis] = size_mul_int(index[axis], together);
        if (axis == row_axis)
            rows.count = size_sub(stage->box.extent[axis], index[axis]);
        index[axis] = size_add(index[axis], stage->box.low[axis]);
    }
    if (rows.count) {
        rows.out_stride = row_stride(k, kernel, result, index, row_axis);
        rows.in_stride = row_stride(k, kernel, x, index, row_axis);
    }
    Instruction *out = row_pointer(k, &b, kernel, result, index);
    Instruction *in = row_pointer(k, &b, kernel, x, index);
    Size work = size_constant(b.context, stage->work_offset_bytes);
    lower_fft_row(k, &b, result->node, out, in, loop_offset(&b, k->scratch, work), rows);
}

/* Copies `count` pieces, from the one at `first` on, down by `distance` elements. */
static void move_down(LoopBuilder *b, Instruction *pointer, LoopType piece, Size first, Size count,
                      Size distance)
{
    Size i;
    if (size_is(count, 0))
        return;
    LoopBuilder body = repeat(b, count, &i);
    Size at = size_add(first, size_mul_int(i, piece.lanes));
    loop_store(&body, pointer, at, loop_load(&body, piece, pointer, size_add(at, distance)));
}

/* Moves the rows that stay to the ring's start, so that every address in a nest remains a plain
 * sum. Where the ring has several lines, each also gets the start of the next in its new rows. */
static void slide_ring(KernelBuilder *k, LoopBuilder *b, const Kernel *kernel,
                       const KernelStage *ring)
{
    enum { PIECE_BYTES = 16 };
    const Target *target = k->lowering->target;
    const Value *value = ring->formula->root;
    Size strides[MAX_RANK];
    Size all = layout_strides(target, b->context, value, &ring->capacity, false, strides);
    Size distance =
        size_mul_int(strides[ring->moving_axis], ring->step * dtype_bytes(value->dtype));
    Size kept = size_sub(size_mul_int(all, dtype_bytes(value->dtype)), distance);
    DType word = DTYPE_U8;
    if (size_is(size_mod_int(distance, 4), 0) && size_is(size_mod_int(kept, 4), 0))
        word = DTYPE_U32;
    int lanes =
        (int)max_int(target->vector_bytes, word == DTYPE_U8 ? 4 : PIECE_BYTES) / dtype_bytes(word);
    distance = size_div_int(distance, dtype_bytes(word));
    kept = size_div_int(kept, dtype_bytes(word));
    Instruction *pointer = pointer_to(k, kernel, value);
    Size pieces = size_div_int(kept, lanes);
    move_down(b, pointer, loop_type(word, lanes), size_constant(b->context, 0), pieces, distance);
    move_down(b, pointer, loop_type(word, 1), size_mul_int(pieces, lanes),
              size_mod_int(kept, lanes), distance);
}

/* Bands are tasks, except those that must run in order. */
static LoopBuilder loop_over_bands(KernelBuilder *k, const Kernel *kernel, bool is_serial)
{
    int shared = kernel->counters.count - is_serial;
    LoopBuilder b = k->body;
    if (shared)
        b = kernel_tasks(k, shared, kernel->counts.items, kernel->counters.items);
    if (is_serial) {
        Size band;
        b = repeat(&b, kernel->counts.items[shared], &band);
        loop_bind_symbol(&b, kernel->counters.items[shared],
                         loop_size(&b, b.module->index_dtype, band));
    }
    return b;
}

KernelBuilder *lower_kernel(Lowering *l, const Value *root)
{
    const ValuePlan *plan = &l->plan->values[root->id];
    const Kernel *kernel = plan->kernel;
    KernelBuilder *k = kernel_begin(l, plan->scratch_bytes);
    describe(k, kernel);
    NestList nests = kernel_nests(l->context, l->target, kernel);
    bool has_tasks = false;
    for (int i = 0; i < nests.count; i++) {
        tile_obey(nests.items[i]);
        has_tasks |= nests.items[i]->tile.task_depth > 0;
    }

    plan_band_prefetch(k, kernel, nests);

    LoopBuilder b = loop_over_bands(k, kernel, kernel->is_serial || plan->overwrites);
    LoopBuilder border = b;
    if (has_tasks && nests.count > 1) /* the first task draws it */
        border =
            loop_if(&b, size_not(size_less(size_constant(l->context, 0), k->first_task)), NULL);
    for (int i = kernel->stage_count - 1, next = 0; i >= 0; i--) {
        const KernelStage *stage = &kernel->stages[i];
        if (fft_own_axes(stage->formula->root))
            lower_fft_stage(k, b, kernel, stage);
        for (; next < nests.count && nests.items[next]->formula->root == stage->formula->root;
             next++)
            lower_nest(k, nests.items[next]->border ? &border : &b, kernel, nests.items[next]);
    }
    for (int i = 1; i < kernel->stage_count; i++)
        if (kernel->stages[i].is_ring)
            slide_ring(k, &b, kernel, &kernel->stages[i]);
    kernel_finish(k, kernel_name(l->context, kernel));
    return k;
}
