/* Gives every stored value an address: in the caller's tensors, in the state, or in one arena whose
 * bytes are reused as values die. Everything is planned at the bounds of the dynamic sizes.
 *
 * Each worker's scratch follows the arena, and a kernel uses the top of it. The first worker's
 * therefore doubles as room for buffers while kernels with less scratch run. */
#include "cost/estimate.h"
#include "cost/sorts.h"
#include "ir/value_facts.h"
#include "kernels/kernels.h"
#include "memory/lifetimes.h"
#include "memory/plan.h"
#include "passes/passes.h"
#include "schedule/strides.h"

#include <inttypes.h>

typedef struct {
    const Schedule *schedule;
    Context *context;
    Plan *plan;
    const Function *function;
    Lifetimes lifetimes;
    BufferList buffers;
    int64_t *scratch_at; /* by time */
} Planner;

static bool is_input_size(const Planner *p, Size leaf)
{
    for (int i = 0; i < p->function->symbols.count; i++)
        if (p->function->symbols.items[i] == leaf)
            return true;
    return false;
}

typedef struct {
    const Planner *planner;
    bool is_known;
} EntryQuestion;

static void ask_if_known_at_entry(Size leaf, void *data)
{
    EntryQuestion *question = data;
    question->is_known &= is_input_size(question->planner, leaf);
}

/* The bytes of a value at the bounds, and in `varying` as a function of the inputs' sizes. */
static int64_t bytes_of(Planner *p, const Value *value, Shape shape, bool is_dense, Size *varying)
{
    const Target *target = p->schedule->target;
    p->context->location = value->node ? value->node->location : NULL;
    Shape largest = shape;
    double estimate = dtype_bytes(value->dtype);
    for (int i = 0; i < shape.rank; i++) {
        EntryQuestion question = {p, true};
        size_visit_leaves(shape.dims[i], ask_if_known_at_entry, &question);
        int64_t bound = plan_for_bound(p->plan, shape.dims[i]);
        estimate *= (double)bound;
        /* A size that varies keeps a symbol, so that its rows get the same spacing. */
        largest.dims[i] =
            size_is_constant(shape.dims[i])
                ? shape.dims[i]
                : size_index(i, size_constant(p->context, bound + (bound < INT64_MAX)));
        if (!question.is_known)
            shape.dims[i] = NULL;
    }
    if (estimate > (target->pointer_bytes == 4 ? 0x1p31 - 0x1p20 : 0x1p46)) {
        refuse_missing_bounds(p->context, p->plan);
        fail(p->context,
             "a tensor of shape %s could take %.3g bytes, more than %s can address: lower the "
             "bounds of its sizes with --max",
             shape_text(p->context, &value->shape), estimate, target->label);
    }

    Size strides[MAX_RANK];
    int64_t element = dtype_bytes(value->dtype);
    int64_t bytes = round_up(
        element *
            size_range(layout_strides(target, p->context, value, &largest, is_dense, strides)).high,
        BUFFER_ALIGNMENT);
    if (varying) {
        for (int i = 0; i < shape.rank; i++)
            shape.dims[i] = shape.dims[i] ? shape.dims[i] : largest.dims[i];
        Size count =
            size_highest(layout_strides(target, p->context, value, &shape, is_dense, strides));
        *varying = count ? size_mul_int(size_div_up_int(count, BUFFER_ALIGNMENT / element),
                                        BUFFER_ALIGNMENT)
                         : size_constant(p->context, bytes);
    }
    return bytes;
}

static void join(Planner *p, Buffer *buffer, Value *value)
{
    p->plan->values[value->id].buffer = buffer;
    PUSH(p->context, buffer->values, value);
    Lifetime lifetime = p->lifetimes.of_value[value->id];
    buffer->first = (int)min_int(buffer->first, lifetime.defined);
    buffer->last = (int)max_int(buffer->last, lifetime.last_read);
}

static Buffer *new_buffer(Planner *p, Space space, int64_t offset)
{
    Buffer *buffer = NEW(p->context, Buffer);
    *buffer = (Buffer){.space = space,
                       .offset = offset,
                       .first = INT32_MAX,
                       .is_dense = space != SPACE_ARENA,
                       .id = p->buffers.count};
    PUSH(p->context, p->buffers, buffer);
    return buffer;
}

static Buffer *buffer_of(const Planner *p, const Value *value)
{
    return p->plan->values[value->id].buffer;
}

static void merge(Planner *p, Buffer *into, Buffer *from)
{
    into->is_dense = true;
    if (into == from)
        return;
    for (int i = 0; i < from->values.count; i++)
        join(p, into, from->values.items[i]);
    into->first = (int)min_int(into->first, from->first);
    from->values.count = 0;
}

static void place_constant(Planner *p, Value *value)
{
    const Constant *constant = value->node->attributes.constant;
    if (!constant->is_state)
        return;
    ASSERT(value_is_contiguous(value)); /* as in the blocks that users have saved */
    join(p, new_buffer(p, SPACE_STATE, constant->state_offset), value);
}

static int64_t plan_scratch(Planner *p, Kernel *kernel)
{
    BufferList bands = {0};
    Buffer *by_stage = NEW_ARRAY(p->context, Buffer, kernel->stage_count);
    for (int i = 1; i < kernel->stage_count; i++) {
        const KernelStage *stage = &kernel->stages[i];
        by_stage[i] =
            (Buffer){.bytes = bytes_of(p, stage->formula->root, stage->capacity, false, NULL),
                     .first = i,
                     .last = i,
                     .id = i};
        for (int reader = i - 1; reader >= 0; reader--)
            for (int k = 0; k < kernel->stages[reader].formula->terms.count; k++)
                if (kernel->stages[reader].formula->terms.items[k]->source == stage->formula->root)
                    by_stage[i].first = reader;
        PUSH(p->context, bands, &by_stage[i]);
    }
    int64_t bytes = pack_buffers(p->context, &bands);
    for (int i = 1; i < kernel->stage_count; i++)
        kernel->stages[i].offset_bytes = by_stage[i].offset;
    return bytes;
}

static int64_t factor_scratch(Planner *p, const Value *x)
{
    const Size *matrix = x->shape.dims + x->shape.rank - 3;
    int64_t rows = plan_for_bound(p->plan, matrix[0]), columns = plan_for_bound(p->plan, matrix[1]);
    int64_t count = INGOT_FACTOR_WORK_COUNT(rows, columns, matrix[2]->value);
    return round_up(count * dtype_bytes(x->dtype), BUFFER_ALIGNMENT);
}

static int64_t routine_scratch(Planner *p, const Node *node)
{
    if (node->op == OP_FACTOR)
        return factor_scratch(p, node->operands[0]);
    if (node->op != OP_SORT && node->op != OP_FFT)
        return 0;
    const Value *x = node->operands[0];
    bool has_pairs = node->op == OP_FFT && node->attributes.fft != FFT_REAL_FORWARD;
    Size length = x->shape.dims[x->shape.rank - 1 - has_pairs];
    int64_t bound = plan_for_bound(p->plan, length), bytes;
    if (node->op == OP_SORT)
        bytes = sort_scratch_bytes(p->schedule, node, bound);
    else
        bytes = dtype_bytes(x->dtype) *
                (size_is_constant(length)
                     ? ingot_fft_work_count(max_int(bound, 1), node->attributes.fft)
                     : 2 * INGOT_FFT_COUNT_BOUND(bound));
    return round_up(bytes, BUFFER_ALIGNMENT);
}

static void assign_region(Planner *p, const Region *region);

static void assign_regions(Planner *p, const Node *node)
{
    for (int r = 0; r < node->region_count; r++) {
        const Region *region = node->regions[r];
        for (int i = 0; i < region->parameters.count; i++)
            join(p, buffer_of(p, node->results[i]), region->parameters.items[i]);
        assign_region(p, region);
        for (int i = 0; i < region->yields.count; i++) {
            Buffer *yielded = buffer_of(p, region->yields.items[i]);
            if (node->op == OP_IF)
                merge(p, buffer_of(p, node->results[i]), yielded);
            else if (yielded)
                yielded->is_dense = true;
        }
    }
}

static void assign_node(Planner *p, const Node *node)
{
    int time = lifetime_of_node(&p->lifetimes, node).defined;
    for (int i = 0; i < node->result_count; i++) {
        Value *result = node->results[i], *shared = result->placement.shares;
        join(p, shared ? buffer_of(p, shared) : new_buffer(p, SPACE_ARENA, 0), result);
        buffer_of(p, result)->is_dense |= !op_is_formula(node->op);
        ValuePlan *plan = &p->plan->values[result->id];
        p->context->location = node->location;
        if (op_is_formula(node->op))
            plan->kernel = kernel_of(p->context, result);
        plan->time = time;
        plan->scratch_bytes =
            plan->kernel ? plan_scratch(p, plan->kernel) : routine_scratch(p, node);
        p->scratch_at[time] = plan->scratch_bytes;
        p->plan->scratch_bytes = max_int(p->plan->scratch_bytes, plan->scratch_bytes);
    }
    for (int i = 0; !op_is_formula(node->op) && i < node->operand_count; i++)
        if (buffer_of(p, node->operands[i]))
            buffer_of(p, node->operands[i])->is_dense = true;
    assign_regions(p, node);
}

static void assign_region(Planner *p, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        if (node->op == OP_CONSTANT)
            place_constant(p, node->results[0]);
        else if (node_runs(node))
            assign_node(p, node);
    }
}

static void measure_buffer(Planner *p, Buffer *buffer)
{
    for (int i = 0; i < buffer->values.count; i++) {
        const Value *value = buffer->values.items[i];
        Size varying;
        /* A compaction writes before it knows how long its result is. */
        Shape shape = value_is(value, OP_COMPACT) ? value->node->operands[0]->shape : value->shape;
        if (value_is(value, OP_IF))
            continue; /* its branches' yields are in the same buffer */
        buffer->bytes =
            max_int(buffer->bytes, bytes_of(p, value, shape, buffer->is_dense, &varying));
        buffer->varying_bytes =
            buffer->varying_bytes ? size_max(buffer->varying_bytes, varying) : varying;
    }
}

/* Keeps, of the lower buffers that are live with each, those that no other already lies above. */
static void stack_buffers(Planner *p, const BufferList *arena)
{
    for (int i = 0; i < arena->count; i++) {
        Buffer *buffer = arena->items[i];
        for (int k = i - 1; k >= 0; k--) {
            Buffer *lower = arena->items[k];
            bool is_needed = lower->first <= buffer->last && buffer->first <= lower->last;
            for (int j = 0; is_needed && j < buffer->below.count; j++)
                is_needed = buffer->below.items[j]->first > lower->last ||
                            lower->first > buffer->below.items[j]->last;
            if (is_needed)
                PUSH(p->context, buffer->below, lower);
        }
    }
}

/* Gives the most that is needed at any time, scratch included. */
static int64_t measure_peak(Planner *p, Arena *arena)
{
    int64_t *live = NEW_ARRAY(p->context, int64_t, p->lifetimes.end + 1);
    int64_t *top = NEW_ARRAY(p->context, int64_t, p->lifetimes.end + 1);
    for (int i = 0; i < arena->buffers.count; i++) {
        const Buffer *buffer = arena->buffers.items[i];
        for (int time = buffer->first; time <= buffer->last; time++) {
            live[time] += buffer->bytes;
            top[time] = max_int(top[time], buffer->offset + buffer->bytes);
        }
        PUSH(p->context, arena->allocations,
             (Allocation){buffer->values.items[0], buffer->offset, buffer->bytes, buffer->first,
                          buffer->last});
    }
    int64_t peak = 0;
    for (int time = 0; time <= p->lifetimes.end; time++) {
        arena->live_bytes = max_int(arena->live_bytes, live[time] + p->scratch_at[time]);
        peak = max_int(peak, top[time] + p->scratch_at[time]);
    }
    return peak;
}

static void plan_function(Planner *p, Arena *arena)
{
    const Region *body = p->function->body;
    for (int i = 0; i < body->parameters.count; i++)
        join(p, new_buffer(p, SPACE_INPUT, i), body->parameters.items[i]);
    assign_region(p, body);
    for (int i = 0; i < body->yields.count; i++) {
        Buffer *output = buffer_of(p, body->yields.items[i]);
        output->space = SPACE_OUTPUT;
        output->offset = i;
        output->is_dense = true;
    }
    for (int i = 0; i < p->buffers.count; i++) {
        Buffer *buffer = p->buffers.items[i];
        measure_buffer(p, buffer);
        for (int time = buffer->first; time <= buffer->last; time++)
            buffer->headroom = max_int(buffer->headroom, p->scratch_at[time]);
        if (buffer->space == SPACE_ARENA && buffer->bytes)
            PUSH(p->context, arena->buffers, buffer);
    }
    pack_buffers(p->context, &arena->buffers);
    if (p->function->symbols.count)
        stack_buffers(p, &arena->buffers);
    for (int i = 0; i < p->buffers.count; i++) {
        const Buffer *buffer = p->buffers.items[i];
        for (int k = 0; k < buffer->values.count; k++) {
            buffer->values.items[k]->placement.space = buffer->space;
            buffer->values.items[k]->placement.offset = buffer->offset;
            buffer->values.items[k]->placement.is_dense = buffer->is_dense;
        }
    }
    arena->bytes = measure_peak(p, arena);
}

Plan *plan_memory(const Schedule *schedule)
{
    Program *program = schedule->program;
    Context *context = program->context;
    Plan *plan = NEW(context, Plan);
    *plan = (Plan){.values = NEW_ARRAY(context, ValuePlan, program->value_count),
                   .arenas = NEW_ARRAY(context, Arena, program->functions.count)};
    lay_out_state(program);
    for (int i = 0; i < program->state.count; i++) {
        const Constant *constant = program->state.items[i];
        PUSH(context, plan->state,
             (Segment){constant->name, constant->state_offset,
                       (int64_t)array_bytes(&constant->array), constant->array.data});
    }
    plan->state_bytes = program->state_bytes;
    for (int i = 0; i < program->functions.count; i++) {
        const Function *function = program->functions.items[i];
        Planner p = {schedule, context, plan, function, lifetimes_of(program, function), {0}, NULL};
        p.scratch_at = NEW_ARRAY(context, int64_t, p.lifetimes.end + 1);
        plan_function(&p, &plan->arenas[i]);
    }
    refuse_missing_bounds(context, plan);
    context->location = NULL;
    for (int i = 0; i < program->functions.count; i++) {
        Arena *arena = &plan->arenas[i];
        if (schedule->target->pointer_bytes == 4 && arena->bytes > INT32_MAX)
            fail(context, "the model needs an arena of %" PRId64 " bytes, more than %s can address",
                 arena->bytes, schedule->target->label);
        arena->bytes = max_int(arena->bytes - plan->scratch_bytes, 0);
    }
    program->stage = STAGE_PLANNED;
    return plan;
}
