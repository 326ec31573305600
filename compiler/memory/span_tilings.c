/* For each tiling of a chain's root, adds the stages one at a time, and keeps count of what the
 * kernel so far would take. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "memory/plan.h"
#include "memory/span_search.h"
#include "schedule/bands.h"
#include "schedule/fft_stage.h"

#include <math.h>

double arena_bytes_of(DType dtype, const Shape *shape)
{
    return BUFFER_ALIGNMENT *
           ceil(dtype_bytes(dtype) * shape_largest_count(shape) / BUFFER_ALIGNMENT);
}

double root_cycles(const Search *s, const Formula *root)
{
    return costs.launch_cycles + buffer_cycles(s->schedule, root->domain);
}

double routine_bytes(const Search *s, const Node *node)
{
    return fft_may_be_stage(node) ? (double)fft_work_bytes(s->schedule, node) : 0;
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
    double bytes = arena_bytes_of(value->dtype, &stage->capacity), bands = t->sweep + t->warm_up;
    if (kernel->has_rings && stage->moving_axis != NO_AXIS)
        bands = band_count(value->shape.dims[stage->moving_axis], stage->step);
    bands *= t->tasks;
    Shape box = shape_of(stage->nominal.rank, stage->nominal.extent);
    double points = bands * fmin(shape_typical_count(&box), shape_typical_count(&value->shape));
    double cycles = bands * box_cycles(target, stage->formula, &stage->nominal);
    t->work += cycles + (kernel->counters.count ? bands * costs.band_start_cycles : 0);
    t->moved_bytes += points * dtype_bytes(value->dtype);
    t->band_bytes[number] = routine_bytes(s, value->node);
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
    double cycles = work + root_cycles(s, chain->formulas[0]) + link->other_cycles +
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
void try_bands(Search *s, Chain *chain)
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

void try_carrying(Search *s, Chain *chain)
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
