/* For each root, gathers the producers that could join it, and then for each tiling adds them one
 * at a time, keeping count of what the kernel so far would take. */
#include "memory/spans.h"

#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "memory/lifetimes.h"
#include "memory/plan.h"
#include "schedule/bands.h"
#include "schedule/fft_stage.h"

#include <math.h>
#include <string.h>

typedef struct {
    const Node *node;
    int time;
    double live_bytes; /* with every formula a kernel of its own */
} Place;

typedef struct {
    const Schedule *schedule;
    Context *context;
    const Stored *stored;
    Lifetimes lifetimes; /* of the current function */
    double *bytes;       /* by value id; 0 outside the arena */
    int *readers, *seen; /* by value id: in the chain, if `seen` is that chain's number */
    int chain_count;
    KernelStage stages[MAX_STAGES];
    LIST(Place) row;
    SpansByEnd spans;
} Search;

/* A kernel up to one more stage, as far as it does not depend on the tiling. */
typedef struct {
    int first;
    double live_bytes;   /* of whole buffers */
    double other_cycles; /* of bystanders, and of the tail of a carried sum */
    double other_bytes;  /* the most that one of those adds */
    const Value *dying;  /* the largest buffer that it is the last to read, or NULL */
    SpanList spans;
} Link;

typedef struct {
    int count;
    Formula *formulas[MAX_STAGES];
    Link links[MAX_STAGES];
} Chain;

static double padded_bytes(DType dtype, const Shape *shape)
{
    return BUFFER_ALIGNMENT *
           ceil(dtype_bytes(dtype) * shape_largest_count(shape) / BUFFER_ALIGNMENT);
}

static const Formula *formula_at(const Search *s, const Node *node)
{
    return node->result_count ? s->stored[node->results[0]->id].formula : NULL;
}

static double whole_cycles(const Search *s, const Formula *formula)
{
    Box whole = box_whole(s->context, &formula->domain->shape);
    return box_cycles(s->schedule->target, formula, &whole);
}

static double launch_cycles(const Search *s, const Formula *root)
{
    return costs.launch_cycles + buffer_cycles(s->schedule, root->domain);
}

static double solo_cycles(const Search *s, const Node *node)
{
    const Formula *formula = formula_at(s, node);
    return formula ? launch_cycles(s, formula) + whole_cycles(s, formula) : 0;
}

static double work_bytes(const Search *s, const Node *node)
{
    return fft_may_be_stage(node) ? (double)fft_work_bytes(s->schedule->target, node) : 0;
}

static void add_span(Search *s, SpanList *spans, Span span)
{
    int kept = 0;
    for (int i = 0; i < spans->count; i++)
        if (spans->items[i].cycles <= span.cycles && spans->items[i].bytes <= span.bytes)
            return;
    for (int i = 0; i < spans->count; i++)
        if (spans->items[i].cycles < span.cycles || spans->items[i].bytes < span.bytes)
            spans->items[kept++] = spans->items[i];
    spans->count = kept;
    span.tiling = duplicate(s->context, span.tiling, 1, sizeof *span.tiling);
    PUSH(s->context, *spans, span);
}

static bool is_first_load(const Formula *formula, int term)
{
    int first = 0;
    while (formula->terms.items[first]->source != formula->terms.items[term]->source)
        first++;
    return formula->terms.items[term]->source && first == term;
}

/* What a stage reads must now last until the root runs, at `time`. */
static void add_to_chain(Search *s, Chain *chain, Formula *formula, Link link, int time)
{
    for (int i = 0; i < formula->terms.count; i++) {
        const Value *source = formula->terms.items[i]->source;
        if (!is_first_load(formula, i))
            continue;
        bool is_new = s->seen[source->id] != s->chain_count;
        s->seen[source->id] = s->chain_count;
        s->readers[source->id] = is_new ? 1 : s->readers[source->id] + 1;
        if (is_new && s->lifetimes.of_value[source->id].last_read < time)
            link.live_bytes += s->bytes[source->id];
    }
    chain->formulas[chain->count++] = formula;
    link.dying = NULL;
    for (int i = 0; i < chain->count; i++) {
        for (int k = 0; k < chain->formulas[i]->terms.count; k++) {
            const Value *source = chain->formulas[i]->terms.items[k]->source;
            if (source && s->readers[source->id] > 0 &&
                s->lifetimes.of_value[source->id].last_read <= time &&
                s->bytes[source->id] > (link.dying ? s->bytes[link.dying->id] : 0))
                link.dying = source;
        }
    }
    chain->links[chain->count - 1] = link;
}

static bool may_join(const Search *s, const Node *node)
{
    if (!formula_at(s, node) || node->op == OP_SCATTER)
        return false;
    int id = node->results[0]->id;
    return !s->stored[id].is_pinned && s->seen[id] == s->chain_count &&
           s->readers[id] == s->stored[id].readers;
}

/* `root` is that of the node at `end`, or its sum. */
static Chain *gather_chain(Search *s, int end, Formula *root)
{
    enum { MOST_BYSTANDERS = 16 };
    const Place *last = &s->row.items[end];
    Chain *chain = NEW(s->context, Chain);
    Link link = {.first = end, .live_bytes = last->live_bytes};
    if (root != formula_at(s, last->node)) {
        link.live_bytes += padded_bytes(root->root->dtype, &root->root->shape);
        link.other_cycles = costs.launch_cycles;
    }
    s->chain_count++;
    add_to_chain(s, chain, root, link, last->time);
    link = chain->links[0];
    for (int at = end - 1; at >= 0 && chain->count < MAX_STAGES && !root->is_ordered; at--) {
        const Node *node = s->row.items[at].node;
        const Formula *formula = formula_at(s, node);
        if (node->parent != last->node->parent || node->region_count)
            break;
        if (may_join(s, node)) {
            link.first = at;
            link.live_bytes -= s->bytes[formula->root->id];
            s->readers[formula->root->id] = 0;
            add_to_chain(s, chain, s->stored[formula->root->id].formula, link, last->time);
            link = chain->links[chain->count - 1];
            continue;
        }
        double bytes = formula ? formula_footprint(formula) : node->result_count ? INFINITY : 0;
        if (bytes > costs.bystander_share * link.live_bytes || link.first - at > MOST_BYSTANDERS)
            break;
        link.other_cycles += solo_cycles(s, node);
        link.other_bytes = fmax(link.other_bytes, bytes);
    }
    return chain;
}

/* What the root saves by lying over the buffer that it reads. */
static double overwritten_bytes(const Search *s, const Kernel *kernel, const Value *old)
{
    const Formula *formula = kernel->stages[0].formula;
    const Value *root = formula->root;
    if (!old || !s->bytes[root->id])
        return 0;
    bool is_in_step = value_is(root, OP_ELEMENTWISE) && old->dtype == root->dtype &&
                      shape_same(&old->shape, &root->shape) && value_same_order(old, root);
    for (int i = 0; i < kernel->stage_count && is_in_step; i++) {
        for (int k = 0; k < kernel->stages[i].formula->terms.count; k++) {
            const Term *term = kernel->stages[i].formula->terms.items[k];
            is_in_step &= term->source != old ||
                          (i == 0 && !term->is_summed && map_same(&term->map, &formula->store));
        }
    }
    int64_t lead = is_in_step ? 0
                              : overwriting_lead(s->schedule->target, kernel, kernel->stage_count,
                                                 old, false, false);
    return lead < 0 ? 0 : fmax(fmin(s->bytes[root->id] - (double)lead, s->bytes[old->id]), 0);
}

/* A ragged last band is cheaper than a full one, though not in proportion. */
static double band_count(Size dim, int64_t tile)
{
    double bands = fmax((double)size_typical(dim) / (double)tile, 1);
    return costs.ragged_band_scaled * bands + costs.ragged_band_fixed * ceil(bands);
}

/* What the stages so far take. */
typedef struct {
    double tasks, sweep; /* the root's bands along the outer counters, and along the last */
    double warm_up;
    double work, slides; /* cycles in all, and for each band */
    double moved_bytes, ring_bytes;
    double band_bytes[MAX_STAGES]; /* that are live while each stage runs */
} Tally;

static Tally tally_root(const Search *s, const Kernel *kernel)
{
    const KernelStage *root = &kernel->stages[0];
    const Box *box = &root->nominal;
    Tally t = {.tasks = 1, .sweep = 1};
    for (int axis = 0; axis < box->rank; axis++)
        if (kernel->tiling.tile[axis])
            *(axis == root->moving_axis ? &t.sweep : &t.tasks) *=
                band_count(root->formula->domain->shape.dims[axis], kernel->tiling.tile[axis]);
    t.work = t.tasks * t.sweep * box_cycles(s->schedule->target, root->formula, box);
    if (box->summed) {
        t.sweep = band_count(box->summed->operands[0], box->summed_extent->value);
        t.work += t.sweep *
                  (costs.band_start_cycles +
                   2 * costs.point_instructions * shape_typical_count(&root->formula->root->shape));
    }
    return t;
}

/* False if it would be computed far too often. */
static bool tally_stage(const Search *s, const Kernel *kernel, Tally *t)
{
    const Target *target = s->schedule->target;
    int number = kernel->stage_count - 1;
    const KernelStage *stage = &kernel->stages[number];
    const Value *value = stage->formula->root;
    double bytes = padded_bytes(value->dtype, &stage->capacity), bands = t->sweep + t->warm_up;
    if (kernel->has_rings && stage->moving_axis != NO_AXIS)
        bands = band_count(value->shape.dims[stage->moving_axis], stage->step);
    bands *= t->tasks;
    Shape box = shape_of(stage->nominal.rank, stage->nominal.extent);
    double points = bands * fmin(shape_typical_count(&box), shape_typical_count(&value->shape));
    double cycles = bands * box_cycles(target, stage->formula, &stage->nominal);
    t->work += cycles + (kernel->counters.count ? bands * costs.band_start_cycles : 0);
    t->moved_bytes += points * dtype_bytes(value->dtype);
    t->band_bytes[number] = work_bytes(s, value->node);
    if (stage->is_ring) {
        double rows = (double)stage->capacity.dims[stage->moving_axis]->value;
        bool is_outermost = true;
        for (int depth = 0; value_axis_at(value, depth) != stage->moving_axis; depth++)
            is_outermost &= size_is(stage->capacity.dims[value_axis_at(value, depth)], 1);
        t->slides += costs.slide_cycles * bytes / (double)max_int(target->vector_bytes, 4) *
                     (is_outermost ? 1 - (double)stage->step / rows : 1);
        t->warm_up = fmax(t->warm_up, (double)ring_warm_up(kernel, stage));
        t->ring_bytes += bytes;
    }
    for (int i = kernel_last_reader(kernel, value); !stage->is_ring && i <= number; i++)
        t->band_bytes[i] += bytes;
    if (!kernel->counters.count)
        return cycles < costs.small_stage_cycles && number < MAX_CANDIDATES;
    return points <= costs.most_repeats_to_fit * shape_typical_count(&value->shape) ||
           cycles < costs.small_stage_cycles;
}

static void note_kernel(Search *s, Chain *chain, const Kernel *kernel, const Tally *t)
{
    Link *link = &chain->links[kernel->stage_count - 1];
    double scratch = 0;
    for (int i = 0; i < kernel->stage_count; i++)
        scratch = fmax(scratch, t->ring_bytes + t->band_bytes[i]);
    double work = t->work + t->slides * t->tasks * (t->sweep + t->warm_up);
    double cycles = work + launch_cycles(s, chain->formulas[0]) + link->other_cycles +
                    t->moved_bytes * cycles_per_byte(s->schedule, scratch);
    if (kernel->counters.count || kernel->stage_count > 1)
        cycles +=
            uneven_cycles(s->schedule->target, work, t->tasks * (kernel->is_serial ? 1 : t->sweep));
    double bytes =
        link->live_bytes + fmax(scratch - overwritten_bytes(s, kernel, link->dying),
                                link->other_bytes
                                    ? link->other_bytes - s->bytes[chain->formulas[0]->root->id]
                                    : -INFINITY);
    Tiling tiling = kernel->tiling;
    tiling.rings = 0;
    for (int i = 1; i < kernel->stage_count; i++)
        tiling.rings |= (uint64_t)kernel->stages[i].is_ring << i;
    add_span(s, &link->spans,
             (Span){link->first, cycles, bytes, kernel->stage_count, chain->formulas, &tiling});
}

/* Gives whether some stage could be a ring. */
static bool try_tiling(Search *s, Chain *chain, const Tiling *tiling)
{
    Kernel kernel = kernel_outline(s->context, s->stages, chain->formulas[0], tiling);
    Tally tally = tally_root(s, &kernel);
    bool overlaps = false;
    note_kernel(s, chain, &kernel, &tally);
    while (kernel.stage_count < chain->count) {
        overlaps |=
            kernel_add_outline(s->context, &kernel, chain->formulas[kernel.stage_count])->overlaps;
        if (!tally_stage(s, &kernel, &tally))
            break;
        note_kernel(s, chain, &kernel, &tally);
    }
    return overlaps;
}

/* Tries multiples of `unit` for `length`, which is in `tiling`. */
static void try_lengths(Search *s, Chain *chain, Tiling *tiling, int64_t *length, Size dim,
                        int64_t unit)
{
    static const int64_t lengths[] = {1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 1024, 4096};
    for (size_t i = 0; i < COUNT_OF(lengths) && lengths[i] * unit < size_largest(dim); i++) {
        *length = lengths[i] * unit;
        tiling->rings = UINT64_MAX;
        if (try_tiling(s, chain, tiling)) {
            tiling->rings = 0;
            try_tiling(s, chain, tiling);
        }
    }
}

/* Each axis by itself, then with the outermost cut into ones, and then with all outside it. */
static void try_bands(Search *s, Chain *chain)
{
    const Value *domain = chain->formulas[0]->domain;
    Tiling outer[3] = {0};
    int outer_count = 0;
    try_tiling(s, chain, &outer[0]);
    double largest = 0;
    for (int i = 0; i < chain->count; i++)
        largest = fmax(largest, s->bytes[chain->formulas[i]->root->id]);
    if (largest <= costs.unbanded_bytes)
        return;
    for (int depth = 0; depth < domain->shape.rank && !chain->formulas[0]->is_ordered; depth++) {
        int axis = value_axis_at(domain, depth);
        if (size_is(domain->shape.dims[axis], 1))
            continue;
        for (int i = 0; i <= min_int(outer_count, 2); i++) {
            Tiling tiling = outer[i];
            try_lengths(s, chain, &tiling, &tiling.tile[axis], domain->shape.dims[axis], 1);
        }
        outer[1].tile[axis] = outer_count++ == 0;
        outer[2].tile[axis] = 1;
    }
}

static void try_carrying(Search *s, Chain *chain)
{
    const Formula *sum = chain->formulas[0];
    for (int i = 0; i < sum->summed.count && i < MAX_RANK && chain->count > 1; i++) {
        Size dim = sum->summed.items[i]->operands[0];
        int64_t unit = dtype_is_float(sum->sum->dtype)
                           ? divide_up(size_largest(dim), (int64_t)costs.most_carried_bands)
                           : 1;
        Tiling tiling = {0};
        try_lengths(s, chain, &tiling, &tiling.carry[i], dim, max_int(unit, 1));
    }
}

/* The formula of the sum alone, if it is much longer than its result and the tail, which will be a
 * kernel of its own, reads nothing that it does. */
static Formula *sum_to_carry(const Search *s, const Formula *formula)
{
    if (!formula->sum || formula->runs || formula->is_ordered || !formula->summed.count)
        return NULL;
    bool shrinks = false;
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = formula->terms.items[i];
        if (!term->source || !term->is_summed)
            continue;
        shrinks |= s->bytes[term->source->id] >
                   2 * padded_bytes(formula->sum->dtype, &formula->sum_value->shape);
        for (int k = 0; k < formula->terms.count; k++)
            if (formula->terms.items[k]->source == term->source &&
                !formula->terms.items[k]->is_summed)
                return NULL;
    }
    return shrinks ? formula_of(s->context, formula->sum_value) : NULL;
}

static void collect_spans(const Search *s, const Chain *chain, SpanList *spans)
{
    for (int i = 0; i < chain->count; i++)
        for (int k = 0; k < chain->links[i].spans.count; k++)
            PUSH(s->context, *spans, chain->links[i].spans.items[k]);
}

static SpanList spans_ending_at(Search *s, int end)
{
    const Place *place = &s->row.items[end];
    const Node *node = place->node;
    SpanList spans = {0};
    if (!node_is_kernel(node)) { /* a branch or a loop leaves the counting to its nodes */
        double bytes = node->region_count ? 0 : place->live_bytes + work_bytes(s, node);
        PUSH(s->context, spans, (Span){end, solo_cycles(s, node), bytes, 0, NULL, NULL});
        return spans;
    }
    Formula *formula = s->stored[node->results[0]->id].formula, *sum = sum_to_carry(s, formula);
    Chain *chain = gather_chain(s, end, formula);
    try_bands(s, chain);
    collect_spans(s, chain, &spans);
    if (sum) {
        chain = gather_chain(s, end, sum->root == formula->root ? formula : sum);
        try_carrying(s, chain);
        collect_spans(s, chain, &spans);
    }
    return spans;
}

/* A scatter or a loop goes on in the buffer of what it updates, or NULL. */
static const Value *updated_by(const Value *value)
{
    const Value *old = value_is(value, OP_SCATTER) ? value->node->operands[0]
                       : value_is(value, OP_LOOP)
                           ? value->node->operands[value_result_index(value) + 1]
                           : NULL;
    return old && old->placement.storage == STORAGE_BUFFER ? old : NULL;
}

static void list_places(Search *s, const Region *region, ValueList *values)
{
    for (int i = 0; region->owner && i < region->parameters.count; i++) {
        Value *carried = region->parameters.items[i];
        const Value *first = region->owner->operands[i + 1];
        if (!value_is(first, OP_CONSTANT) || value_array(first))
            s->bytes[carried->id] = padded_bytes(carried->dtype, &carried->shape);
        PUSH(s->context, *values, carried);
    }
    FOR_EACH_NODE (node, region) {
        if (!node_runs(node))
            continue;
        PUSH(s->context, s->row, (Place){node, lifetime_of_node(&s->lifetimes, node).defined, 0});
        for (int i = 0; i < node->region_count; i++)
            list_places(s, node->regions[i], values);
        for (int i = 0; i < node->result_count; i++) {
            Value *result = node->results[i];
            const Value *old = updated_by(result);
            if (!old || s->bytes[old->id] || value_array(old)) /* else it stays in the state */
                s->bytes[result->id] = padded_bytes(result->dtype, &result->shape);
            PUSH(s->context, *values, result);
        }
    }
}

static void search_function(Search *s, const Function *function)
{
    int first = s->row.count;
    ValueList values = {0};
    s->lifetimes = lifetimes_of(s->schedule->program, function);
    list_places(s, function->body, &values);
    for (int i = 0; i < function->body->yields.count; i++)
        for (const Value *x = function->body->yields.items[i]; x; x = updated_by(x))
            s->bytes[x->id] = 0;

    double *live = NEW_ARRAY(s->context, double, s->lifetimes.end + 2);
    for (int i = 0; i < values.count; i++) {
        const Value *value = values.items[i], *old = updated_by(value);
        Lifetime lifetime = s->lifetimes.of_value[value->id];
        bool takes_over = old && s->bytes[old->id] &&
                          s->lifetimes.of_value[old->id].last_read == lifetime.defined;
        live[lifetime.defined + takes_over] += s->bytes[value->id];
        live[lifetime.last_read + 1] -= s->bytes[value->id];
    }
    for (int time = 1; time <= s->lifetimes.end; time++)
        live[time] += live[time - 1];
    for (int at = first; at < s->row.count; at++) {
        s->row.items[at].live_bytes = live[s->row.items[at].time];
        PUSH(s->context, s->spans, spans_ending_at(s, at));
    }
}

SpansByEnd list_spans(const Schedule *schedule, const Stored *stored)
{
    const Program *program = schedule->program;
    Context *context = program->context;
    Search *s = NEW(context, Search);
    s->schedule = schedule;
    s->context = context;
    s->stored = stored;
    s->bytes = NEW_ARRAY(context, double, program->value_count);
    s->readers = NEW_ARRAY(context, int, program->value_count);
    s->seen = NEW_ARRAY(context, int, program->value_count);
    int symbol_count = size_symbol_count(context);
    for (int i = 0; i < program->functions.count; i++)
        search_function(s, program->functions.items[i]);
    size_forget_symbols(context, symbol_count);
    return s->spans;
}

void span_apply(const Span *span)
{
    if (!span->tiling)
        return;
    Placement *root = &span->formulas[0]->root->placement;
    root->storage = STORAGE_BUFFER;
    memcpy(root->band, span->tiling->tile, sizeof root->band);
    memcpy(root->carry, span->tiling->carry, sizeof root->carry);
    for (int i = 1; i < span->stage_count; i++) {
        Placement *stage = &span->formulas[i]->root->placement;
        stage->storage = STORAGE_BAND;
        stage->is_ring = span->tiling->rings >> i & 1;
    }
}
