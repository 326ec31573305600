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
#include "schedule/fft_stage.h"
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

/* Time counts stages here, and so runs backwards. A ring is live throughout. */
static int64_t plan_scratch(Planner *p, Kernel *kernel)
{
    BufferList bands = {0};
    int count = kernel->stage_count;
    Buffer *results = NEW_ARRAY(p->context, Buffer, 2 * count), *works = results + count;
    for (int i = 1; i < count; i++) {
        const KernelStage *stage = &kernel->stages[i];
        const Value *value = stage->formula->root;
        results[i] = (Buffer){.bytes = bytes_of(p, value, stage->capacity, false, NULL),
                              .first = stage->is_ring ? 0 : kernel_last_reader(kernel, value),
                              .last = stage->is_ring ? count : i,
                              .id = i};
        PUSH(p->context, bands, &results[i]);
        int64_t work = fft_own_axes(value) ? fft_work_bytes(p->schedule, value->node) : 0;
        works[i] = (Buffer){
            .bytes = round_up(work, BUFFER_ALIGNMENT), .first = i, .last = i, .id = count + i};
        if (work)
            PUSH(p->context, bands, &works[i]);
    }
    int64_t bytes = pack_buffers(p->context, &bands);
    for (int i = 1; i < count; i++) {
        kernel->stages[i].offset_bytes = results[i].offset;
        kernel->stages[i].work_offset_bytes = works[i].offset;
    }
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
    Size length = node->op == OP_FFT ? fft_length(node) : x->shape.dims[x->shape.rank - 1];
    int64_t bound = plan_for_bound(p->plan, length), bytes;
    if (node->op == OP_SORT)
        bytes = sort_scratch_bytes(p->schedule, node, bound);
    else
        bytes = size_is_constant(length) ? fft_work_bytes(p->schedule, node)
                                         : 2 * INGOT_FFT_COUNT_BOUND(bound) * dtype_bytes(x->dtype);
    return round_up(bytes, BUFFER_ALIGNMENT);
}

static void count_traffic(const Planner *p, const Value *value, double accesses)
{
    if (value && buffer_of(p, value))
        buffer_of(p, value)->traffic += accesses;
}

static void count_kernel_traffic(const Planner *p, const Kernel *kernel)
{
    for (int i = 0; i < kernel->stage_count; i++) {
        const Formula *formula = kernel->stages[i].formula;
        double points = shape_typical_count(&formula->domain->shape);
        for (int k = 0; k < formula->terms.count; k++) {
            const Term *term = formula->terms.items[k];
            count_traffic(p, term->source,
                          points * (term->is_summed ? formula_summed_count(formula) : 1));
        }
    }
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
        if (plan->kernel)
            count_kernel_traffic(p, plan->kernel);
        count_traffic(p, result, shape_typical_count(&result->shape));
        plan->time = time;
        plan->scratch_bytes =
            plan->kernel ? plan_scratch(p, plan->kernel) : routine_scratch(p, node);
        p->scratch_at[time] = plan->scratch_bytes;
        p->plan->scratch_bytes = max_int(p->plan->scratch_bytes, plan->scratch_bytes);
    }
    for (int i = 0; !op_is_formula(node->op) && i < node->operand_count; i++) {
        count_traffic(p, node->operands[i], shape_typical_count(&node->operands[i]->shape));
        if (buffer_of(p, node->operands[i]))
            buffer_of(p, node->operands[i])->is_dense = true;
    }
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

/* Lets a new buffer lie over the largest that its kernel is the last to read. */
static void allow_overwriting(const Planner *p, Buffer *buffer)
{
    const ValuePlan *plan = &p->plan->values[buffer->values.items[0]->id];
    const Kernel *kernel = plan->time == buffer->first ? plan->kernel : NULL;
    const Value *old = NULL;
    for (int i = 0; kernel && i < kernel->stage_count; i++) {
        for (int k = 0; k < kernel->stages[i].formula->terms.count; k++) {
            const Value *source = kernel->stages[i].formula->terms.items[k]->source;
            const Buffer *read = source ? buffer_of(p, source) : NULL;
            if (read && read != buffer && read->space == SPACE_ARENA && read->last == plan->time &&
                (!old || read->bytes > buffer_of(p, old)->bytes))
                old = source;
        }
    }
    if (!old)
        return;
    buffer->lead_bytes = overwriting_lead(p->schedule->target, kernel, kernel->stage_count, old,
                                          buffer_of(p, old)->is_dense, buffer->is_dense);
    if (buffer->lead_bytes >= 0 && buffer->lead_bytes < buffer->bytes)
        buffer->overwrites = buffer_of(p, old);
}

static int64_t overwritten_bytes(const Buffer *buffer)
{
    const Buffer *old = buffer->overwrites;
    if (!old || old->arena != buffer->arena || old->offset < buffer->offset)
        return 0;
    return max_int(min_int(buffer->offset + buffer->bytes - old->offset, old->bytes), 0);
}

/* The most that one arena needs at any time, without the room of the largest scratch. */
static int64_t measure_height(const Planner *p, const Arena *arena, int number)
{
    bool has_scratch = number == p->plan->scratch_arena;
    int64_t height = 0;
    for (int i = 0; i < arena->buffers.count; i++) {
        const Buffer *buffer = arena->buffers.items[i];
        if (buffer->arena == number)
            height = max_int(height, buffer->offset + buffer->bytes + buffer->headroom -
                                         (has_scratch ? p->plan->scratch_bytes : 0));
    }
    return height;
}

static void list_allocations(const Planner *p, Arena *arena)
{
    int64_t *live = NEW_ARRAY(p->context, int64_t, p->lifetimes.end + 1);
    for (int i = 0; i < arena->buffers.count; i++) {
        const Buffer *buffer = arena->buffers.items[i];
        const Value *first = buffer->values.items[0];
        for (int time = buffer->first; time <= buffer->last; time++)
            live[time] += buffer->bytes;
        live[buffer->first] -= overwritten_bytes(buffer);
        p->plan->values[first->id].overwrites = overwritten_bytes(buffer) > 0;
        PUSH(p->context, arena->allocations,
             (Allocation){first, buffer->offset, buffer->bytes, buffer->first, buffer->last,
                          buffer->arena});
    }
    for (int time = 0; time <= p->lifetimes.end; time++)
        arena->live_bytes = max_int(arena->live_bytes, live[time] + p->scratch_at[time]);
}

static void assign_function(Planner *p, Arena *arena)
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
}

static void place_function(Planner *p, Arena *arena)
{
    Plan *plan = p->plan;
    bool is_stacked = p->function->symbols.count && plan->arena_count == 1;
    for (int i = 0; i < arena->buffers.count && !is_stacked; i++)
        allow_overwriting(p, arena->buffers.items[i]);
    if (plan->arena_count > 1)
        pack_into_arenas(p->schedule, plan->scratch_arena, &arena->buffers);
    else
        pack_buffers(p->context, &arena->buffers);
    if (is_stacked)
        stack_buffers(p, &arena->buffers);
    for (int i = 0; i < p->buffers.count; i++) {
        const Buffer *buffer = p->buffers.items[i];
        for (int k = 0; k < buffer->values.count; k++) {
            Placement *placement = &buffer->values.items[k]->placement;
            placement->space = buffer->space;
            placement->arena = buffer->arena;
            placement->offset = buffer->offset;
            placement->is_dense = buffer->is_dense;
        }
    }
    list_allocations(p, arena);
    arena->bytes = measure_height(p, arena, 0);
    for (int i = 0; i < plan->arena_count; i++)
        plan->arena_bytes[i] = max_int(plan->arena_bytes[i], measure_height(p, arena, i));
}

static Plan *make_plan(const Schedule *schedule, bool is_trial)
{
    Program *program = schedule->program;
    Context *context = program->context;
    int count = program->functions.count;
    Plan *plan = NEW(context, Plan);
    *plan = (Plan){.values = NEW_ARRAY(context, ValuePlan, program->value_count),
                   .arenas = NEW_ARRAY(context, Arena, count),
                   .arena_count = (int)max_int(schedule->options.ram_count, 1),
                   .is_trial = is_trial};
    lay_out_state(program);
    for (int i = 0; i < program->state.count; i++) {
        const Constant *constant = program->state.items[i];
        PUSH(context, plan->state,
             (Segment){constant->name, constant->state_offset,
                       (int64_t)array_bytes(&constant->array), constant->array.data});
    }
    plan->state_bytes = program->state_bytes;
    Planner *planners = NEW_ARRAY(context, Planner, count);
    for (int i = 0; i < count; i++) {
        const Function *function = program->functions.items[i];
        Planner *p = &planners[i];
        *p = (Planner){schedule, context, plan, function, lifetimes_of(program, function),
                       {0},      NULL};
        p->scratch_at = NEW_ARRAY(context, int64_t, p->lifetimes.end + 1);
        assign_function(p, &plan->arenas[i]);
    }
    refuse_missing_bounds(context, plan);
    context->location = NULL;

    /* Nothing is used more than the scratch. */
    while (plan->scratch_arena + 1 < plan->arena_count &&
           schedule->options.rams[plan->scratch_arena].bytes < plan->scratch_bytes)
        plan->scratch_arena++;
    for (int i = 0; i < count; i++)
        place_function(&planners[i], &plan->arenas[i]);
    int64_t bytes = 0;
    for (int i = 0; i < plan->arena_count; i++) {
        if (plan->arena_count > 1 && !plan_arena_bytes(plan, i)) /* C has no empty arrays */
            plan->arena_bytes[i] = BUFFER_ALIGNMENT;
        bytes += plan->arena_bytes[i];
    }
    for (int i = 0; i < count && plan->arena_count > 1; i++)
        plan->arenas[i].bytes = bytes;
    if (schedule->target->pointer_bytes == 4 && bytes + plan->scratch_bytes > INT32_MAX)
        fail(context, "the model needs an arena of %" PRId64 " bytes, more than %s can address",
             bytes + plan->scratch_bytes, schedule->target->label);
    program->stage = STAGE_PLANNED;
    return plan;
}

Plan *plan_memory(const Schedule *schedule)
{
    return make_plan(schedule, false);
}

Plan *plan_memory_on_trial(const Schedule *schedule)
{
    return make_plan(schedule, true);
}

int64_t plan_arena_bytes(const Plan *plan, int arena)
{
    return plan->arena_bytes[arena] + (arena == plan->scratch_arena ? plan->scratch_bytes : 0);
}
