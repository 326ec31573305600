/* A band's light stages, such as a depthwise convolution or a transform, wait for memory, and its
 * product leaves memory idle. So each tile of the product fetches a few lines of the large buffers
 * that the other stages will read or write next. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "lower/nest_emitter.h"

typedef struct {
    KernelBuilder *k;
    const Kernel *kernel;
    Nest *host;
    double tiles; /* of the host, in a band */
} Planner;

static double work_of(const Nest *nest)
{
    double work = 1;
    for (int axis = 0; axis < nest->axis_count; axis++)
        work *= (double)typical_extent(nest, axis);
    return work;
}

static Nest *heaviest_product(NestList nests)
{
    Nest *host = NULL;
    for (int i = 0; i < nests.count; i++) {
        Nest *nest = nests.items[i];
        if (nest->formula->is_contraction && !nest->formula->runs &&
            (!host || work_of(nest) > work_of(host)))
            host = nest;
    }
    return host;
}

/* The box from `low` to `last` is the part of `value` that a band touches. If that `is_past`, what
 * the next band adds to it is fetched instead. */
static void add_stream(const Planner *p, const Value *value, const Size *low, const Size *last,
                       bool is_past)
{
    Lowering *l = p->k->lowering;
    int64_t element = dtype_bytes(value->dtype);
    double count = 1, l2_bytes = l->target->l2_bytes;
    for (int axis = 0; axis < value->shape.rank; axis++)
        count *= (double)size_typical(size_sub(last[axis], low[axis])) + 1;
    Size first = kernel_offset(l->context, l->target, p->kernel, value, low);
    Size end = size_add_int(kernel_offset(l->context, l->target, p->kernel, value, last), 1);
    Size counter = p->kernel->counters.items[p->kernel->counters.count - 1];
    Size next = size_substitute(first, counter, size_add_int(counter, 1));
    int64_t span = size_typical(size_sub(end, first)),
            advance = size_typical(size_sub(next, first));
    double bytes = (double)(min_int(span, advance) * element);
    if (shape_typical_count(&value->shape) * (double)element < costs.l2_usable * l2_bytes ||
        count < costs.prefetched_density * (double)span || advance <= 0 || advance > 2 * span ||
        bytes > costs.l2_usable * l2_bytes)
        return;
    int64_t step = min_int((int64_t)(bytes / p->tiles) + 1,
                           (int64_t)costs.prefetched_lines * CACHE_LINE_BYTES);
    PUSH(l->context, p->host->ahead,
         (Prefetch){kernel_pointer(p->k, address_of(l, value)),
                    size_mul_int(is_past ? end : first, element), step});
}

static void add_source(const Planner *p, const Value *source, bool is_past)
{
    Size low[MAX_RANK], last[MAX_RANK];
    for (int axis = 0; axis < source->shape.rank; axis++) {
        if (!kernel_reads(p->kernel, p->kernel->stage_count, source, axis, &low[axis], &last[axis]))
            return;
        last[axis] = size_add_int(last[axis], -1);
    }
    add_stream(p, source, low, last, is_past);
}

void plan_band_prefetch(KernelBuilder *k, const Kernel *kernel, NestList nests)
{
    const Lowering *l = k->lowering;
    Planner p = {k, kernel, heaviest_product(nests), 1};
    if (!p.host || !kernel->counters.count || kernel->is_serial || !l->target->l2_bytes ||
        !spends_memory(l->schedule))
        return;
    for (int axis = 0; axis < p.host->parallel_count; axis++)
        p.tiles *= (double)max_int(size_typical(tile_count(p.host, axis)), 1);
    Table *seen = table_new(l->context);
    bool is_past = true;
    for (int i = kernel->stage_count - 1; i >= 0; i--) {
        const Formula *formula = kernel->stages[i].formula;
        for (int t = 0; t < formula->terms.count; t++) {
            const Term *term = formula->terms.items[t];
            const Value *source = term->source;
            if (!source || value_array(source) || kernel_band_of(kernel, source) ||
                formula->lookups.count || table_get_pointer(seen, source))
                continue;
            table_set_pointer(seen, source, source);
            add_source(&p, source, is_past);
        }
        is_past &= formula != p.host->formula;
    }
    const KernelStage *root = &kernel->stages[0];
    if (root->formula->domain != root->formula->root)
        return;
    Size last[MAX_RANK];
    for (int axis = 0; axis < root->nominal.rank; axis++)
        last[axis] =
            size_add_int(size_add(root->nominal.low[axis], root->nominal.extent[axis]), -1);
    add_stream(&p, root->formula->root, root->nominal.low, last, root->formula == p.host->formula);
}

void start_streams(Emitter *e, LoopBuilder *b)
{
    const Nest *nest = e->nest;
    e->stream_places = NEW_ARRAY(b->context, Instruction *, nest->ahead.count);
    for (int i = 0; i < nest->ahead.count; i++)
        e->stream_places[i] =
            loop_variable(b, loop_size(b, b->module->index_dtype, nest->ahead.items[i].start));
}

void advance_streams(Emitter *e, LoopBuilder *b)
{
    for (int i = 0; i < e->nest->ahead.count; i++) {
        const Prefetch *stream = &e->nest->ahead.items[i];
        Instruction *place = loop_get(b, e->stream_places[i]);
        Size at = loop_bind(b, place, RANGE_ANY);
        for (int64_t byte = 0; byte < stream->step; byte += CACHE_LINE_BYTES)
            loop_prefetch(b, stream->pointer, size_add_int(at, byte));
        loop_set(b, e->stream_places[i],
                 loop_binary(b, ELEMENT_ADD, place, loop_integer(b, place->type, stream->step)));
    }
}
