/* Chooses a kernel's stages and the size of its bands for a CPU with caches, by estimating the
 * cycles of each choice: work done twice in overlapping bands, weights read again for each band,
 * and the traffic of intermediates at the level of the cache that they would occupy. */
#include "schedule/bands.h"
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "kernels/kernels.h"
#include "schedule/fft_stage.h"
#include "schedule/tile.h"
#include "schedule/tune_kernels.h"

#include <math.h>
#include <string.h>

enum { MAX_CHOICES = 96 };

typedef struct {
    Range axes[MAX_RANK];
} Span;

/* A kernel in the making, measured on its first band. */
typedef struct {
    const BandSearch *search;
    Tiling tiling;
    double band_count;
    int count;
    Formula *formulas[MAX_CANDIDATES];
    Span spans[MAX_CANDIDATES];
} Trial;

typedef struct {
    Trial trial;
    double cycles;
} Choice;

static Range interval(Size size, const Span *span, int rank)
{
    if (!size->has_index)
        return (Range){size_typical(size), size_typical(size)};
    if (size->kind == SIZE_INDEX)
        return size->value < rank ? span->axes[size->value]
                                  : (Range){0, max_int(size_typical(size->operands[0]), 1) - 1};
    if (size->kind == SIZE_NONNEGATIVE)
        return (Range){0, 1};

    Range a = interval(size->operands[0], span, rank);
    if (size->kind == SIZE_SUM) {
        Range total = {size->value, size->value};
        for (int i = 0; i < size->count; i++) {
            a = interval(size->operands[i], span, rank);
            int64_t scale = size->coefficients[i];
            total.low += scale * (scale > 0 ? a.low : a.high);
            total.high += scale * (scale > 0 ? a.high : a.low);
        }
        return total;
    }
    for (int i = 1; i < size->count; i++) {
        Range b = interval(size->operands[i], span, rank);
        if (size->kind == SIZE_PRODUCT)
            a = (Range){a.low * b.low, a.high * b.high};
        else if (size->kind == SIZE_DIV)
            a = (Range){a.low / max_int(b.high, 1), a.high / max_int(b.low, 1)};
        else if (size->kind == SIZE_MOD)
            a = a.low == a.high ? (Range){0, 0} : (Range){0, b.high - 1};
        else if (size->kind == SIZE_MINIMUM)
            a = (Range){min_int(a.low, b.low), min_int(a.high, b.high)};
        else
            a = (Range){max_int(a.low, b.low), max_int(a.high, b.high)};
    }
    return a;
}

/* The part of `value` that the trial's stages read. Gives how many of them do. */
static int span_read(const Trial *trial, const Value *value, Span *span)
{
    int readers = 0, loads = 0;
    for (int i = 0; i < trial->count; i++) {
        const Formula *formula = trial->formulas[i];
        int loads_before = loads;
        for (int k = 0; k < formula->terms.count; k++) {
            const Term *term = formula->terms.items[k];
            if (term->source != value)
                continue;
            for (int axis = 0; axis < value->shape.rank; axis++) {
                Range *known = &span->axes[axis];
                Range read =
                    interval(term->map.index[axis], &trial->spans[i], formula->domain->shape.rank);
                *known =
                    loads ? (Range){min_int(known->low, read.low), max_int(known->high, read.high)}
                          : read;
            }
            loads++;
        }
        readers += loads > loads_before;
    }
    for (int axis = value->shape.rank - fft_own_axes(value); axis < value->shape.rank; axis++)
        span->axes[axis] = (Range){0, size_typical(value->shape.dims[axis]) - 1};
    return readers;
}

static int64_t span_extent(const Span *span, const Shape *shape, int axis)
{
    int64_t extent = span->axes[axis].high - span->axes[axis].low + 1;
    return max_int(min_int(extent, size_typical(shape->dims[axis])), 1);
}

static double span_count(const Span *span, const Shape *shape)
{
    double count = 1;
    for (int i = 0; i < shape->rank; i++)
        count *= (double)span_extent(span, shape, i);
    return count;
}

double cycles_per_byte(const Schedule *schedule, double working_bytes)
{
    const Target *target = schedule->target;
    if (target->has_scarce_ram)
        return 0;
    if (working_bytes <= costs.l1_usable * target->l1_bytes)
        return 1 / costs.l1_bytes_per_cycle;
    double overflow = working_bytes / target->l2_bytes;
    return 1 / costs.l2_bytes_per_cycle +
           fmin(fmax(overflow - costs.l2_usable, 0), 1) / costs.l3_bytes_per_cycle +
           fmin(overflow, costs.far_most_l2s) / costs.far_bytes_per_cycle;
}

static double largest_bytes(const Value *value)
{
    return dtype_bytes(value->dtype) * shape_largest_count(&value->shape);
}

double buffer_cycles(const Schedule *schedule, const Value *value)
{
    double element = dtype_bytes(value->dtype);
    return element * shape_typical_count(&value->shape) *
           cycles_per_byte(schedule, costs.buffer_working_set * largest_bytes(value));
}

/* Whether the band holds only some rows of a sparse transform, whose zeros then cannot be skipped.
 */
static bool cuts_transform(const Formula *formula, const Span *span)
{
    const Shape *shape = &formula->domain->shape;
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = formula->terms.items[i];
        if (!value_is_sparse(term->source))
            continue;
        uint32_t slots = size_slots(term->map.index[0]) & ((1U << shape->rank) - 1);
        int axis = slots ? __builtin_ctz(slots) : -1;
        if (axis >= 0 && span_extent(span, shape, axis) % size_typical(term->source->shape.dims[0]))
            return true;
    }
    return false;
}

static bool multiplies_activations(const Formula *formula)
{
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = formula->terms.items[i];
        if (term->is_summed && term->source && value_array(term->source))
            return false;
    }
    return true;
}

static double compute_cycles(const Target *target, const Formula *formula, const Span *span)
{
    const Value *domain = formula->domain;
    int inner = value_inner_axis(domain);
    int lanes = target_lanes(target, formula_sums_halves(formula) ? DTYPE_F16 : DTYPE_F32);
    double points = span_count(span, &domain->shape), summed = formula_summed_count(formula);
    double cycles =
        points * formula_cost(formula) / (lanes * (double)max_int(target->fma_units, 1));
    int64_t width = inner < 0 ? 1 : span_extent(span, &domain->shape, inner);
    bool is_product =
        formula->sum && !formula->runs && formula->sum->operands[0]->element == ELEMENT_MUL &&
        formula->sum->operands[0]->operands[0] != formula->sum->operands[0]->operands[1];
    if (is_product && target->is_single_issue) /* a tile needs rows and columns, of which few fit */
        cycles *= 1 + fmax((double)width / points, costs.single_issue_reload) +
                  costs.single_issue_columns / (double)width;
    else if (is_product && summed > lanes) /* and here several vectors too */
        cycles *= 1 + costs.few_rows_penalty * (double)width / points +
                  costs.few_vectors_penalty * lanes / (double)width;
    if (is_product && summed > lanes && !target->is_single_issue &&
        multiplies_activations(formula) && (int64_t)points / width % (int64_t)costs.usual_tile_rows)
        cycles *= 1 + costs.leftover_rows_penalty * (double)width / points;
    if (is_product || !formula->sum)
        cycles *= (double)round_up(width, lanes) / (double)width;
    return costs.nest_start_cycles +
           (cuts_transform(formula, span) ? costs.cut_transform_penalty : 1) * cycles;
}

/* An FFT whose rows go together pays for the lanes that they leave idle. */
static double stage_cycles(const Schedule *schedule, const Formula *formula, const Span *span)
{
    const Value *root = formula->root;
    int axis = fft_own_axes(root) ? fft_row_axis(schedule, root->node) : NO_AXIS;
    int64_t rows = axis == NO_AXIS ? INGOT_FFT_ROWS : span_extent(span, &root->shape, axis);
    return compute_cycles(schedule->target, formula, span) *
           (double)round_up(rows, INGOT_FFT_ROWS) / (double)rows;
}

/* Whether it is an integer product whose columns share their other operand. */
static bool sums_with_dot(const Target *target, const Formula *formula)
{
    int inner = value_inner_axis(formula->domain);
    if (!formula->is_contraction || formula->sum->dtype != DTYPE_I32 || !target->dot.group)
        return false;
    for (int i = 0; i < formula->terms.count && inner >= 0; i++) {
        const Term *term = formula->terms.items[i];
        if (term->is_summed && term->source && !(map_slots(&term->map) >> inner & 1))
            return true;
    }
    return false;
}

double box_cycles(const Target *target, const Formula *formula, const Box *box)
{
    Span span = {0};
    for (int i = 0; i < box->rank; i++)
        span.axes[i].high = size_typical(box->extent[i]) - 1;
    double share = 1;
    if (sums_with_dot(target, formula)) {
        double steps = formula_summed_count(formula), cost = formula_cost(formula);
        double step = target->vector_bytes ? costs.vector_dot_step : costs.scalar_dot_step;
        share = fmin((cost - (costs.plain_integer_step - step) * steps) / cost, 1);
    }
    return fmax(share, costs.vector_dot_step / costs.plain_integer_step) *
           compute_cycles(target, formula, &span);
}

double uneven_cycles(const Target *target, double work, double tasks)
{
    if (work <= costs.shared_cycles || !target->has_threads)
        return 0;
    return work * (costs.four_threads_weight * (4 * ceil(tasks / 4) / tasks - 1) +
                   costs.two_threads_weight * (2 * ceil(tasks / 2) / tasks - 1));
}

static Span span_of_tiling(const Shape *shape, const Tiling *tiling)
{
    Span span = {0};
    for (int i = 0; i < shape->rank; i++)
        span.axes[i].high = (tiling->tile[i] ? tiling->tile[i] : size_typical(shape->dims[i])) - 1;
    return span;
}

static bool is_stage(const Trial *trial, const Value *value)
{
    for (int i = 0; i < trial->count; i++)
        if (trial->formulas[i]->root == value)
            return true;
    return false;
}

/* Bands that cut a buffer's rows into pieces shorter than a cache line each fetch whole lines.
 * Longer pieces still defeat the core's prefetch. Rows as short as a pixel share their lines
 * anyway. */
static double short_run_cycles(const Trial *trial, const Value *value, const Span *span)
{
    int inner = value_inner_axis(value);
    int64_t run = inner < 0 ? 0 : span_extent(span, &value->shape, inner);
    const Target *target = trial->count > 1 ? trial->search->schedule->target : NULL;
    if (!target || inner < 0 || run == size_typical(value->shape.dims[inner]) ||
        size_typical(value->shape.dims[inner]) * dtype_bytes(value->dtype) <=
            CACHE_LINE_BYTES / 4 ||
        target->has_scarce_ram)
        return 0;
    double each = costs.short_run_cycles;
    if (run * dtype_bytes(value->dtype) >= CACHE_LINE_BYTES)
        each = dtype_bytes(value->dtype) * shape_typical_count(&value->shape) >
                       costs.l2_usable * target->l2_bytes
                   ? costs.cut_run_cycles
                   : 0;
    return each * trial->band_count * span_count(span, &value->shape) / (double)run;
}

/* Nothing prefetches pieces of long rows, which matters if they come from beyond the caches. */
static double far_run_cycles(const Trial *trial, const Value *value, const Span *span)
{
    int inner = value_inner_axis(value);
    double l2_bytes = trial->count > 1 ? trial->search->schedule->target->l2_bytes : 0;
    if (inner < 0 || l2_bytes == 0)
        return 0;
    double element = dtype_bytes(value->dtype);
    double run = (double)span_extent(span, &value->shape, inner);
    double row = (double)size_typical(value->shape.dims[inner]);
    if (run == row || row * element < costs.cache_conflict_bytes ||
        element * shape_typical_count(&value->shape) < costs.far_run_l2s * l2_bytes)
        return 0;
    return costs.far_run_cycles * trial->band_count * span_count(span, &value->shape) / run;
}

/* The sum of what each stage reads. The parts may lie far apart, as the queries and the values of a
 * packed projection do. Then the box around them holds far more, and nothing is read twice. */
static double count_read(const Trial *trial, const Value *value)
{
    double count = 0;
    for (int i = 0; i < trial->count; i++) {
        Trial alone = {.count = 1, .formulas = {trial->formulas[i]}, .spans = {trial->spans[i]}};
        Span span;
        count += span_read(&alone, value, &span) ? span_count(&span, &value->shape) : 0;
    }
    return count;
}

typedef struct {
    double run_cycles;
    double shared_cycles;  /* saved where several stages read one buffer */
    double whole_bytes;    /* of those that vary from run to run */
    double band_bytes;     /* read for one band */
    double repeated_bytes; /* read again by later bands */
    double weight_bytes;
} Inputs;

static Inputs measure_inputs(const Trial *trial)
{
    enum { MAX_SEEN = 64 };
    const Value *seen[MAX_SEEN];
    int seen_count = 0;
    Inputs inputs = {0};
    for (int i = 0; i < trial->count; i++) {
        for (int k = 0; k < trial->formulas[i]->terms.count && seen_count < MAX_SEEN; k++) {
            const Value *source = trial->formulas[i]->terms.items[k]->source;
            int known = 0;
            while (known < seen_count && seen[known] != source)
                known++;
            if (!source || known < seen_count || is_stage(trial, source))
                continue;
            seen[seen_count++] = source;
            Span span;
            int readers = span_read(trial, source, &span);
            double element = dtype_bytes(source->dtype), count = span_count(&span, &source->shape);
            double reads = readers > 1 ? count_read(trial, source) : count;
            count = fmin(count, reads);
            inputs.band_bytes += element * count;
            inputs.repeated_bytes +=
                element * fmax(count * trial->band_count - shape_typical_count(&source->shape), 0);
            if (value_array(source)) {
                inputs.weight_bytes +=
                    element * fmin(count * trial->band_count, shape_typical_count(&source->shape));
                continue;
            }
            inputs.run_cycles +=
                short_run_cycles(trial, source, &span) + far_run_cycles(trial, source, &span);
            if (reads > count)
                inputs.shared_cycles += costs.shared_read_saving * (readers - 1) *
                                        buffer_cycles(trial->search->schedule, source);
            inputs.whole_bytes += source->node ? largest_bytes(source) : 0;
        }
    }
    return inputs;
}

/* As scores do, whose buffer would be small at a short example's length and vast at the bound. */
static bool grows_faster(const Value *value, const Value *root)
{
    double growth =
        shape_largest_count(&value->shape) / fmax(shape_typical_count(&value->shape), 1);
    double root_growth =
        shape_largest_count(&root->shape) / fmax(shape_typical_count(&root->shape), 1);
    return root_growth > costs.box_overshoot && growth > costs.box_overshoot * root_growth;
}

/* Bands that end inside a panel would give the weights a packing of their own, so that a prompt and
 * a token could not share them. */
static bool cuts_panels(const Target *target, const Formula *formula, const Span *span)
{
    const Shape *shape = &formula->domain->shape;
    int inner = value_inner_axis(formula->domain);
    if (!formula->block_sum || inner < 0)
        return false;
    int64_t width = span_extent(span, shape, inner), whole = size_typical(shape->dims[inner]);
    return width < whole &&
           (whole % width || width % ((int64_t)BLOCK_VECTORS * target_lanes(target, DTYPE_F32)));
}

/* Relative to a kernel and a buffer for each of the trial's stages. */
static double trial_cycles(const Trial *trial)
{
    const Schedule *schedule = trial->search->schedule;
    const Target *target = schedule->target;
    double cycles = 0, work = 0, scratch = 0, largest_pair = 0, previous = 0;
    if (trial->count == 1)
        return 0;
    for (int i = 0; i < trial->count; i++) {
        const Formula *formula = trial->formulas[i];
        const Shape *shape = &formula->domain->shape;
        if (cuts_panels(target, formula, &trial->spans[i]))
            return INFINITY;
        Span whole = span_of_tiling(shape, &(Tiling){0});
        double banded = trial->band_count * stage_cycles(schedule, formula, &trial->spans[i]);
        work += banded;
        cycles += banded - stage_cycles(schedule, formula, &whole);
        if (i == 0)
            continue;
        cycles -= costs.launch_cycles + buffer_cycles(schedule, formula->root);
        if (grows_faster(formula->root, trial->formulas[0]->root))
            cycles -= stage_cycles(schedule, formula, &whole); /* that memory is worth as much */
        double bytes = dtype_bytes(formula->root->dtype) * span_count(&trial->spans[i], shape);
        scratch += bytes;
        largest_pair = fmax(largest_pair, bytes + previous);
        previous = bytes;
    }
    Inputs inputs = measure_inputs(trial);
    double spill = 0; /* the share of what each band reads again that has left the cache */
    if (target->l2_bytes)
        spill =
            fmin(fmax(costs.spill_slope * ((largest_pair + inputs.band_bytes) / target->l2_bytes -
                                           costs.spill_start),
                      0),
                 1);
    cycles += inputs.repeated_bytes *
                  (1 / costs.l1_bytes_per_cycle + spill / costs.spill_bytes_per_cycle) -
              inputs.shared_cycles +
              trial->band_count * scratch * cycles_per_byte(schedule, largest_pair);
    cycles += inputs.run_cycles + short_run_cycles(trial, trial->formulas[0]->domain, trial->spans);
    double footprint = inputs.whole_bytes + largest_bytes(trial->formulas[0]->root) + largest_pair;
    if (footprint > costs.peak_growth *
                        trial->search->unfused_peak_bytes) /* scratch must not raise the arena */
        cycles += work * footprint / trial->search->unfused_peak_bytes;
    /* A product with one row waits for its weights, and threads share that too. */
    work = fmax(work, inputs.weight_bytes / costs.cold_bytes_per_cycle);
    return cycles + uneven_cycles(target, work, trial->band_count);
}

/* Whether it is a transform into so many parts, which a band had better keep together. */
static bool counts_parts(const Formula *formula, Size dim)
{
    for (int i = 0; i < formula->terms.count; i++) {
        const Value *source = formula->terms.items[i]->source;
        if (value_is_sparse(source) && source->shape.dims[0] == dim)
            return true;
    }
    return false;
}

static int list_tilings(const Target *target, const Formula *root, Tiling *tilings)
{
    static const int64_t tiles[] = {1,  2,  3,  4,  6,  7,  8,  12,  14,  16,
                                    24, 28, 32, 40, 48, 64, 96, 120, 128, 192};
    const Value *domain = root->domain;
    int count = 1, inner = value_inner_axis(domain), lanes = target_lanes(target, DTYPE_F32);
    lanes = (int)max_int(lanes, target->panel_columns);
    Tiling outer = tilings[0] = (Tiling){0};
    for (int depth = 0; depth < domain->shape.rank; depth++) {
        int axis = value_axis_at(domain, depth);
        Size dim = domain->shape.dims[axis];
        for (size_t i = 0; i < COUNT_OF(tiles) && count + 2 <= MAX_CHOICES; i++) {
            if (tiles[i] >= size_largest(dim) || (i && tiles[i] > size_typical(dim)))
                break;
            if (depth > 1 && axis != inner && value_is(root->root, OP_CLONE)) {
                tilings[count] = (Tiling){0}; /* a transposition wants the outer axes whole */
                tilings[count++].tile[axis] = tiles[i];
            }
            if (axis != inner || (root->sum && value_is(root->root, OP_REDUCE))) {
                tilings[count] = outer;
                tilings[count++].tile[axis] = tiles[i];
            } else if (tiles[i] % lanes == 0 && size_is(size_mod_int(dim, tiles[i]), 0)) {
                tilings[count] = (Tiling){0};
                tilings[count++].tile[axis] = tiles[i];
            }
        }
        outer.tile[axis] = depth < 2 || !counts_parts(root, dim);
    }
    return count;
}

static Trial trial_begin(const BandSearch *search, Formula *root, const Tiling *tiling)
{
    const Shape *shape = &root->domain->shape;
    Trial trial = {search, *tiling, 1, 1, {root}, {span_of_tiling(shape, tiling)}};
    for (int i = 0; i < shape->rank; i++) {
        int64_t tile = tiling->tile[i], dim = max_int(size_typical(shape->dims[i]), 1);
        /* A ragged last band is cheaper than a full one, though not in proportion. */
        if (tile)
            trial.band_count *= costs.ragged_band_scaled * (double)dim / (double)tile +
                                costs.ragged_band_fixed * (double)divide_up(dim, tile);
    }
    return trial;
}

/* Moves on by one band along each axis that has many more of them at the bounds than at the typical
 * sizes. False if there is none. */
static bool move_towards_bounds(Trial *trial)
{
    const Shape *shape = &trial->formulas[0]->domain->shape;
    bool moves = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t tile = trial->tiling.tile[axis];
        if (tile &&
            (double)size_largest(shape->dims[axis]) >
                costs.most_repeats * (double)max_int(size_typical(shape->dims[axis]), tile)) {
            trial->spans[0].axes[axis] = (Range){tile, 2 * tile - 1};
            moves = true;
        }
    }
    return moves;
}

/* Whether that later band would compute the same part of the value again. */
static bool repeats_at_bounds(Trial *later, const Value *value, const Span *first)
{
    Span *span = &later->spans[later->count];
    span_read(later, value, span);
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (span->axes[axis].low != first->axes[axis].low)
            return false;
    return true;
}

/* With `facts`, the best kernel among some of the formulas; without, that of all of them. */
static Choice grow(Trial trial, Formula **formulas, int count, const BandFacts *facts)
{
    double forfeited = 0;
    Choice best = {trial, 0};
    Trial later = trial;
    bool has_more_bands = move_towards_bounds(&later);
    for (int i = 1; i < count && trial.count < MAX_CANDIDATES; i++) {
        const Value *value = formulas[i]->root;
        Span *span = &trial.spans[trial.count];
        int readers = span_read(&trial, value, span);
        if (facts && (readers != facts[value->id].readers ||
                      span_count(span, &value->shape) * trial.band_count >
                          costs.most_repeats * shape_typical_count(&value->shape)))
            continue;
        if (has_more_bands && repeats_at_bounds(&later, value, span)) {
            if (!facts)
                return (Choice){trial, INFINITY};
            continue;
        }
        trial.formulas[trial.count++] = later.formulas[later.count++] = formulas[i];
        if (!facts)
            continue;
        forfeited += facts[value->id].gain;
        double cycles = trial_cycles(&trial) + forfeited;
        if (cycles < best.cycles)
            best = (Choice){trial, cycles};
    }
    return facts ? best : (Choice){trial, trial_cycles(&trial)};
}

/* The estimate saw one band. The exact boxes must be no larger. */
static bool matches_estimate(const Kernel *kernel, const Trial *trial)
{
    for (int i = 1; i < trial->count; i++)
        if (shape_typical_count(&kernel->stages[i].capacity) >
            costs.box_overshoot * span_count(&trial->spans[i], &trial->formulas[i]->root->shape))
            return false;
    return true;
}

/* Scores that fit the cache at a short example's length may be far larger than the result at the
 * bounds. A small root is left alone, since its bands may have no way to cut the stage. */
static bool outgrows_root(const Target *target, const Kernel *kernel)
{
    double root_bytes = largest_bytes(kernel->stages[0].formula->root);
    for (int i = 1; i < kernel->stage_count && root_bytes > costs.l2_usable * target->l2_bytes;
         i++) {
        const KernelStage *stage = &kernel->stages[i];
        double count = shape_largest_count(&stage->capacity);
        if (count * dtype_bytes(stage->formula->root->dtype) > root_bytes &&
            count > costs.box_overshoot * shape_typical_count(&stage->capacity))
            return true;
    }
    return false;
}

Kernel *kernel_choose(const BandSearch *search, Formula **formulas, int count)
{
    const Schedule *schedule = search->schedule;
    BandFacts *facts = search->facts;
    Context *context = schedule->program->context;
    Tiling tilings[MAX_CHOICES];
    double cycles[MAX_CHOICES] = {0};
    int tiling_count = count > 1 ? list_tilings(schedule->target, formulas[0], tilings) : 0;
    for (int i = 0; i < tiling_count; i++)
        cycles[i] =
            grow(trial_begin(search, formulas[0], &tilings[i]), formulas, count, facts).cycles;
    for (int attempt = 0; attempt < tiling_count; attempt++) {
        int best = 0;
        for (int i = 1; i < tiling_count; i++)
            best = cycles[i] < cycles[best] ? i : best;
        Trial trial =
            grow(trial_begin(search, formulas[0], &tilings[best]), formulas, count, facts).trial;
        Kernel *kernel = kernel_with_tiling(context, trial.formulas, trial.count,
                                            trial.count > 1 ? &trial.tiling : &(Tiling){0});
        if (matches_estimate(kernel, &trial) && !outgrows_root(schedule->target, kernel)) {
            if (facts)
                facts[formulas[0]->root->id].gain = -cycles[best];
            return kernel;
        }
        cycles[best] = INFINITY;
    }
    return kernel_with_tiling(context, formulas, facts ? 1 : count, &(Tiling){0});
}

double formula_footprint(const Formula *formula)
{
    Trial alone = {.band_count = 1, .count = 1, .formulas = {(Formula *)formula}};
    return largest_bytes(formula->root) + measure_inputs(&alone).whole_bytes;
}

static PricedTilings price_tilings(const BandSearch *search, Formula **formulas, int count)
{
    Tiling tilings[MAX_CHOICES];
    PricedTilings all = {0};
    for (int i = 0, end = list_tilings(search->schedule->target, formulas[0], tilings); i < end;
         i++) {
        Choice choice = grow(trial_begin(search, formulas[0], &tilings[i]), formulas, count, NULL);
        if (isfinite(choice.cycles))
            PUSH(search->schedule->program->context, all,
                 (PricedTiling){tilings[i], choice.cycles, choice.trial.band_count});
    }
    return all;
}

void choose_band(const BandSearch *search, Value *root)
{
    Formula *formulas[MAX_STAGES];
    int count = kernel_formulas(search->schedule->program->context, root, formulas);
    BandSearch among_all = *search;
    among_all.facts = NULL;
    Kernel *kernel = kernel_choose(&among_all, formulas, count);
    memcpy(root->placement.band, kernel->tiling.tile, sizeof root->placement.band);
    if (search->schedule->options.tuning && count > 1 && spends_memory(search->schedule))
        tune_bands(search->schedule, formulas, count, price_tilings(&among_all, formulas, count));
}
