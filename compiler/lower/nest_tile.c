/* Chooses a nest's vector axis and register tile by estimating cycles from the target's table: its
 * multiply-add and load units, its latency, its registers and its caches. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "lower/nest.h"

#include <math.h>
#include <string.h>

enum { FULL_UNROLL = 7 };

static const Term *term_at(const Nest *nest, int i)
{
    return nest->formula->terms.items[i];
}

static int64_t typical_extent(const Nest *nest, int axis)
{
    return axis == NO_AXIS ? 1 : max_int(size_typical(nest_extent(nest, axis)), 1);
}

static bool is_summed_axis(const Nest *nest, int axis)
{
    return axis >= nest->parallel_count;
}

/* One register of the widest type that does the main work. 64-bit integers may span several where
 * they are only indices, or the products of a rescaling. */
static int natural_lanes(const Nest *nest)
{
    const Formula *formula = nest->formula;
    DType widest = formula->root->dtype;
    bool is_narrow = formula->sum && formula->sum->dtype == DTYPE_I32;
    for (int i = 0; i < formula->terms.count; i++)
        is_narrow |= term_at(nest, i)->dtype == DTYPE_F32 || term_at(nest, i)->dtype == DTYPE_F64;
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = term_at(nest, i);
        DType dtype = term->kind == TERM_SIZE || nest->accesses[i].guard ? DTYPE_I32 : term->dtype;
        if (is_narrow && !dtype_is_float(dtype) && dtype_bytes(dtype) > 4)
            dtype = DTYPE_I32;
        if (nest->accesses[i].axes && dtype_bytes(dtype) > dtype_bytes(widest))
            widest = dtype;
    }
    return target_lanes(nest->target, widest);
}

static int transposing_axis(const Nest *nest, const Access *access, int lanes)
{
    for (int axis = 0; !nest->formula->sum && !nest->formula->is_ordered && !access->guard &&
                       lanes <= MAX_TILE_ROWS && axis < nest->parallel_count;
         axis++)
        if (nest_has_unit_stride(nest, access, axis) && typical_extent(nest, axis) >= lanes)
            return axis;
    return NO_AXIS;
}

static double load_cycles(const Nest *nest, const Term *term, int axis, int lanes)
{
    const Access *access = &nest->accesses[term->id];
    if (!varies_along(access, axis))
        return 0.2;
    if (lanes == 1 || nest_has_unit_stride(nest, access, axis) || nest_can_pack(nest, term))
        return 1;
    return transposing_axis(nest, access, lanes) != NO_AXIS ? log2(lanes) + 2 : 1.5 * lanes;
}

/* For each point of the parallel axes. */
static double vectorised_cycles(const Nest *nest, int axis, int lanes)
{
    double inside = 0, outside = 0;
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Term *term = term_at(nest, i);
        double cycles = term->kind == TERM_ELEMENT ? element_info(term->element)->cost : 0;
        if (term->kind == TERM_LOAD)
            cycles = load_cycles(nest, term, axis, lanes);
        *(term->is_summed ? &inside : &outside) += cycles;
    }
    double width = lanes * lane_efficiency(nest_extent(nest, axis), lanes);
    inside *= formula_summed_count(nest->formula);
    if (is_summed_axis(nest, axis))
        return 1.1 * inside / width + 2 * log2(lanes) + outside + 1;
    return (inside + outside + (nest_has_unit_stride(nest, nest->store, axis) ? 1 : 2 * lanes)) /
           width;
}

static void choose_vector_axis(Nest *nest)
{
    Tile *tile = &nest->tile;
    int last = nest->parallel_count - 1, full_lanes = natural_lanes(nest);
    *tile = (Tile){.lanes = 1, .vector_axis = last, .row_axis = NO_AXIS, .rows = 1, .vectors = 1};
    const Term *operands[2];
    if (nest->target->dot.is_scalar && nest_dot_operands(nest, operands))
        return;
    double best = last == NO_AXIS ? INFINITY : 1.05 * vectorised_cycles(nest, last, 1);
    for (int axis = nest->axis_count - 1; axis >= 0; axis--) {
        int lanes = full_lanes;
        while (lanes > 4 && size_range(nest_extent(nest, axis)).high <= lanes / 2)
            lanes /= 2;
        bool keeps_order = axis == last && nest_has_unit_stride(nest, nest->store, axis);
        if (lanes == 1 || (nest->formula->is_ordered && !keeps_order) ||
            (is_summed_axis(nest, axis) && axis != nest->axis_count - 1))
            continue;
        double cycles = vectorised_cycles(nest, axis, lanes);
        if (cycles < best) {
            best = cycles;
            tile->vector_axis = axis;
            tile->lanes = lanes;
        }
    }
}

/* The loads and operations of one step of the sum, by whether they vary along [rows][vectors]. */
typedef struct {
    double loads[2][2], operations[2][2];
    double vector_bytes;  /* for each vector, that the rows share */
    double guarded_loads; /* with a condition that the whole tile does not share */
    bool has_dynamic_rows;
} Summand;

static Summand describe_summand(const Nest *nest, const Tile *tile)
{
    Summand s = {0};
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Term *term = term_at(nest, i);
        const Access *access = &nest->accesses[i];
        bool by_row = varies_along(access, tile->row_axis);
        bool by_vector = varies_along(access, tile->vector_axis);
        bool is_part_of_load = term->element == ELEMENT_CAST && dtype_is_integer(term->dtype) &&
                               (tile->group || nest->target->is_single_issue);
        if (term->is_summed && term->kind == TERM_ELEMENT && !is_part_of_load)
            s.operations[by_row][by_vector] += element_info(term->element)->cost;
        if (!term->is_summed || term->kind != TERM_LOAD)
            continue;
        s.loads[by_row][by_vector]++;
        s.guarded_loads += access->guard && by_row;
        if (by_vector && !by_row)
            s.vector_bytes +=
                tile->lanes * dtype_bytes(term->dtype) * (double)max_int(tile->group, 1);
        Size stride = by_row ? nest_stride(nest, access, tile->row_axis) : NULL;
        s.has_dynamic_rows |= by_row && !(stride && size_is_constant(stride));
    }
    s.operations[1][1] = fmax(s.operations[1][1], 1);
    return s;
}

static double in_tile(const double counts[2][2], double rows, double vectors)
{
    return counts[0][0] + counts[0][1] * vectors + (counts[1][0] + counts[1][1] * vectors) * rows;
}

static bool fits_registers(const Nest *nest, const Tile *tile, const Summand *s)
{
    enum { INTEGER_REGISTERS = 10, EVEN_REGISTERS = 6 }; /* beside the pointers and the counter */
    enum { UNSHARED_SUMS = 12 };
    const Target *target = nest->target;
    int sums = tile->rows * tile->vectors;
    if (tile->group && target->dot.is_scalar)
        return tile->order == DOT_EVEN_FIRST
                   ? sums + 2 * tile->vectors + 2 <= INTEGER_REGISTERS
                   : sums <= EVEN_REGISTERS && tile->vectors < EVEN_REGISTERS;
    /* Loads that nothing shares gain nothing from a large tile, and LLVM would do them all first.
     */
    if (s->loads[1][1] > 0 && !tile->slide && sums > UNSHARED_SUMS)
        return false;
    double needed = sums + (s->loads[1][1] > 0);
    if (tile->slide)
        needed += (tile->unroll + 1) * tile->vectors - 1 - target->is_single_issue;
    else if (tile->pairs_rows)
        needed += tile->rows % 2 * tile->vectors + 2 * tile->vectors + 3;
    else if (tile->order == DOT_IN_HALVES)
        needed += target->vector_registers > 16 ? sums + 2 * tile->vectors : tile->vectors + 3;
    else if (tile->multiplies_lanes) /* with room to load the next step's weights early */
        needed += tile->rows + tile->vectors * (target->vector_registers > 16 ? 2 : 1) +
                  (tile->group > 0);
    else
        needed += s->loads[0][1] * tile->vectors + s->loads[1][0];
    if (s->operations[1][1] + s->operations[0][1] > 2 || (tile->group && tile->group < 4))
        needed += tile->group ? 1 : 3;
    bool is_integer = tile->lanes == 1 && !dtype_is_float(nest->formula->sum->dtype);
    /* Each row at an unknown distance takes an address register. */
    return needed <= (is_integer ? INTEGER_REGISTERS : target->vector_registers) &&
           !(s->has_dynamic_rows && tile->rows > 8);
}

static double tile_cycles(const Nest *nest, const Tile *tile, const Summand *s, int rows,
                          int vectors)
{
    const Target *target = nest->target;
    double steps = formula_summed_count(nest->formula) / (double)max_int(tile->group, 1);
    double operations = in_tile(s->operations, rows, vectors);
    double loads = in_tile(s->loads, rows, vectors);
    if (tile->slide)
        loads = vectors * (1 + (double)(tile->slide * (rows - 1) + tile->unroll) / tile->unroll);
    if (tile->multiplies_lanes)
        loads -= s->loads[1][0] * rows * (1 - 1.0 / tile->unroll);
    if (!tile->slide) /* or else only the ends of the row are in doubt */
        loads += 2 * s->guarded_loads * rows;
    else if (typical_extent(nest, tile->row_axis) > tile->rows)
        loads += 4 * s->guarded_loads / tile->unroll;
    if (tile->order == DOT_EVEN_FIRST) /* two halves, and a widening of the weights for each */
        operations = 2 * (operations + vectors);
    if (tile->order == DOT_IN_HALVES)
        operations *= 2;
    if (tile->pairs_rows)
        operations = (double)round_up(rows, 2) * vectors;
    if (tile->pairs_rows || tile->order == DOT_IN_HALVES)
        loads += vectors;
    if (target->is_single_issue)
        return steps * (operations + loads + 3.0 / tile->unroll) + 12 + rows * vectors;

    double cycles = fmax(operations / (double)max_int(target->fma_units, 1),
                         loads / (double)max_int(target->load_units, 1));
    cycles = fmax(cycles, 1.2 * target->fma_latency) + 0.08 * (loads + 2);

    double panel_bytes = steps * vectors * s->vector_bytes;
    if (panel_bytes > 0.6 * target->l1_bytes)
        cycles = fmax(cycles, 1.8 * vectors * s->vector_bytes / target->vector_bytes);
    if (panel_bytes > 0.4 * target->l2_bytes)
        cycles *= 1 + 0.15 * fmin(panel_bytes / target->l2_bytes, 4);
    return steps * cycles + 12 + rows * vectors;
}

int tile_tail_rows(int rows)
{
    if (rows <= 3)
        return 1;
    return rows <= 8 ? 2 : 4;
}

static double column_cycles(const Nest *nest, const Tile *tile, const Summand *s, int vectors)
{
    int64_t extent = typical_extent(nest, tile->row_axis), rest = extent % tile->rows;
    double full = tile_cycles(nest, tile, s, tile->rows, vectors);
    if (tile->row_axis == NO_AXIS || size_is_constant(nest_extent(nest, tile->row_axis))) {
        int64_t full_tiles = extent / tile->rows;
        return (double)full_tiles * full +
               (rest ? 1.02 * tile_cycles(nest, tile, s, (int)rest, vectors) : 0);
    }
    int tail = tile_tail_rows(tile->rows);
    double left = fmin((tile->rows - 1) / 2.0, (double)extent);
    if (size_range(nest_extent(nest, tile->row_axis)).high == extent) /* a band, mostly full */
        left = (double)rest + 0.2;
    return ((double)extent - left) / tile->rows * full +
           left / tail * tile_cycles(nest, tile, s, tail, vectors);
}

/* For each row and all the vectors. */
static double nest_cycles(const Nest *nest, const Tile *tile, const Summand *s)
{
    int64_t vectors = divide_up(typical_extent(nest, tile->vector_axis), tile->lanes);
    int64_t panels = vectors / tile->vectors, rest = vectors % tile->vectors;
    double cycles = (double)panels * column_cycles(nest, tile, s, tile->vectors);
    if (size_is_constant(nest_extent(nest, tile->vector_axis)))
        cycles += rest ? 1.03 * column_cycles(nest, tile, s, (int)rest) : 0;
    else
        cycles += (tile->vectors - 1) / 2.0 *
                      (column_cycles(nest, tile, s, 1) -
                       column_cycles(nest, tile, s, tile->vectors) / tile->vectors) +
                  (double)rest * column_cycles(nest, tile, s, tile->vectors) / tile->vectors;
    return cycles / (double)typical_extent(nest, tile->row_axis);
}

static void choose_unrolling(const Nest *nest, Tile *tile)
{
    int inner = nest->axis_count - 1;
    tile->unroll = 1;
    if (!is_summed_axis(nest, inner))
        return;
    Size extent = nest_extent(nest, inner);
    bool is_short = size_is_constant(extent) && extent->value <= FULL_UNROLL;
    bool has_broadcast = false, broadcasts_in_runs = true;
    for (int i = 0; i < nest->formula->terms.count && tile->row_axis != NO_AXIS; i++) {
        const Access *access = &nest->accesses[i];
        if (term_at(nest, i)->kind != TERM_LOAD || !term_at(nest, i)->is_summed ||
            !varies_along(access, tile->row_axis))
            continue;
        Size stride = nest_stride(nest, access, inner);
        if (varies_along(access, tile->vector_axis)) {
            for (int slide = 1; stride && slide <= 2; slide++)
                if (size_mul_int(stride, slide) == nest_stride(nest, access, tile->row_axis))
                    tile->slide = slide;
        } else {
            has_broadcast = true;
            broadcasts_in_runs &=
                stride && size_is(stride, 1) && !access->guard &&
                (tile->group || term_at(nest, i)->dtype == nest->formula->sum->dtype);
        }
    }
    int run = tile->lanes * (int)max_int(tile->group, 1);
    tile->multiplies_lanes = nest->target->has_lane_multiply && has_broadcast &&
                             broadcasts_in_runs && typical_extent(nest, inner) >= run &&
                             tile->lanes > 1 &&
                             (!tile->group || (tile->group == 4 && tile->order == DOT_IN_ORDER));
    if (tile->multiplies_lanes)
        tile->unroll = tile->lanes;
    else if (is_short && !tile->group)
        tile->unroll = (int)max_int(extent->value, 1);
    else if (tile->slide)
        tile->unroll = nest->target->vector_registers >= 32 ? 6 : 3;
    else if (nest->kernel->lowering->options->optimize_size)
        tile->unroll = 1;
    else if (tile->pairs_rows || tile->order == DOT_IN_HALVES)
        tile->unroll = 1;
    else if (tile->group && nest->target->dot.is_scalar)
        tile->unroll = (int)min_int(max_int(typical_extent(nest, inner) / tile->group, 1), 4);
    else
        tile->unroll = nest->target->sum_unroll;
}

/* The axis along which a sparse transform's matrix has its rows, all of which share a tile. */
static int sparse_axis(const Nest *nest)
{
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Value *source = term_at(nest, i)->source;
        if (!value_is_sparse(source))
            continue;
        for (int axis = 0; axis < nest->parallel_count; axis++) {
            Size extent = nest_extent(nest, axis);
            if (varies_along(&nest->accesses[i], axis) && axis != nest->tile.vector_axis &&
                size_is_constant(extent) && extent->value <= MAX_TILE_ROWS && extent->value > 0)
                return axis;
        }
    }
    return NO_AXIS;
}

static void choose_dot(const Nest *nest, Tile *tile)
{
    enum { BLOCK_DEPTH = 8 };
    const DotShape *dot = &nest->target->dot;
    const Term *operands[2];
    if (!nest_dot_operands(nest, operands))
        return;
    const Array *weights = value_array(operands[1]->source);
    bool is_exact = operands[0]->dtype == dot->x && operands[1]->dtype == dot->y;
    if (dot->order == DOT_IN_HALVES &&
        (!is_exact || tile->lanes != 4 || memchr(weights->data, INT8_MIN, array_bytes(weights))))
        return;
    tile->order = dot->order;
    tile->pairs_rows =
        dot->has_blocks && is_exact && tile->lanes == 4 && tile->row_axis != NO_AXIS &&
        !varies_along(&nest->accesses[operands[1]->id], tile->row_axis) &&
        size_is(size_mod_int(nest_extent(nest, nest->axis_count - 1), BLOCK_DEPTH), 0);
    tile->group = tile->pairs_rows ? BLOCK_DEPTH : dot->group;
}

static void choose_sum_tile(Nest *nest)
{
    Tile base = nest->tile;
    double best = INFINITY;
    int64_t most_vectors = divide_up(size_largest(nest_extent(nest, base.vector_axis)), base.lanes);
    int most_accumulators = nest->kernel->lowering->options->optimize_size ? 8 : 64;
    for (int axis = nest->parallel_count - 1; axis >= NO_AXIS; axis--) {
        if (axis == base.vector_axis)
            continue;
        Tile tile = base;
        tile.row_axis = axis;
        choose_dot(nest, &tile);
        choose_unrolling(nest, &tile);
        Summand s = describe_summand(nest, &tile);
        int64_t most_rows = axis == NO_AXIS ? 1 : max_int(size_largest(nest_extent(nest, axis)), 1);
        for (tile.rows = 1; tile.rows <= min_int(most_rows, MAX_TILE_ROWS); tile.rows++) {
            for (tile.vectors = 1;
                 tile.vectors <= min_int(max_int(most_vectors, 1), MAX_TILE_VECTORS);
                 tile.vectors++) {
                int count = tile.rows * tile.vectors;
                if (count > 1 && (count > most_accumulators || !fits_registers(nest, &tile, &s)))
                    break;
                double cycles = nest_cycles(nest, &tile, &s) * (1 + 2e-4 * count);
                if (cycles < best) {
                    best = cycles;
                    nest->tile = tile;
                }
            }
        }
    }
}

/* Keeps one panel of the shared operand in cache while the rows pass, unless all of it is small or
 * the other operand is the one that would spill. */
static bool wants_panels_outside(const Nest *nest)
{
    const Tile *tile = &nest->tile;
    double bytes[2] = {0};
    for (int i = 0; i < nest->formula->terms.count; i++) {
        const Access *access = &nest->accesses[i];
        bool by_row = varies_along(access, tile->row_axis);
        if (!term_at(nest, i)->source || !term_at(nest, i)->is_summed)
            continue;
        double size = dtype_bytes(term_at(nest, i)->dtype);
        for (int axis = 0; axis < nest->axis_count; axis++)
            size *= varies_along(access, axis) ? (double)typical_extent(nest, axis) : 1;
        if (by_row)
            size = fmin(size, dtype_bytes(term_at(nest, i)->dtype) *
                                  shape_typical_count(&term_at(nest, i)->source->shape));
        if (by_row || varies_along(access, tile->vector_axis))
            bytes[by_row] += size;
    }
    const Target *target = nest->target;
    return target->l2_bytes &&
           (bytes[0] > target->l2_bytes / 4.0 ||
            (bytes[0] > target->l1_bytes / 2.0 && bytes[1] < target->l2_bytes / 2.0));
}

static void choose_elementwise_tile(Nest *nest)
{
    Tile *tile = &nest->tile;
    for (int i = 0; i < nest->formula->terms.count && tile->lanes > 1; i++) {
        const Access *access = &nest->accesses[i];
        if (term_at(nest, i)->kind == TERM_LOAD && varies_along(access, tile->vector_axis) &&
            !nest_has_unit_stride(nest, access, tile->vector_axis) &&
            !nest_can_pack(nest, term_at(nest, i)) && tile->row_axis == NO_AXIS)
            tile->row_axis = transposing_axis(nest, access, tile->lanes);
    }
    if (tile->row_axis != NO_AXIS) {
        tile->rows = tile->lanes;
    } else if (tile->lanes > 1 && !nest->formula->is_ordered &&
               !nest->kernel->lowering->options->optimize_size) {
        Size extent = nest_extent(nest, tile->vector_axis);
        int64_t vectors = size_is_constant(extent) ? divide_up(extent->value, tile->lanes) : 1;
        if (vectors <= 5 && formula_cost(nest->formula) < 12)
            tile->vectors = (int)max_int(vectors, 1);
        else if (vectors % 2 == 0)
            tile->vectors = 2;
    }
}

void nest_choose_tile(Nest *nest)
{
    Tile *tile = &nest->tile;
    choose_vector_axis(nest);
    tile->unroll = 1;
    if (!nest->formula->sum) {
        choose_elementwise_tile(nest);
    } else if (tile->vector_axis == NO_AXIS) {
        return;
    } else if (is_summed_axis(nest, tile->vector_axis)) {
        /* Several sums at once hide the latency of each. */
        tile->row_axis = nest->parallel_count - 1;
        tile->rows = (int)min_int(typical_extent(nest, tile->row_axis), 4);
        tile->vectors = (int)max_int(
            min_int(typical_extent(nest, tile->vector_axis) / tile->lanes / 2, 8 / tile->rows), 1);
    } else if (sparse_axis(nest) != NO_AXIS) {
        tile->row_axis = sparse_axis(nest);
        tile->rows = (int)nest_extent(nest, tile->row_axis)->value;
        tile->unroll = (int)min_int(typical_extent(nest, nest->axis_count - 1), MAX_TILE_ROWS);
    } else {
        choose_sum_tile(nest);
        tile->panels_outside = wants_panels_outside(nest);
    }
}

bool nest_dot_operands(const Nest *nest, const Term **operands)
{
    const Term *sum = nest->formula->sum, *product = sum ? sum->operands[0] : NULL;
    const DotShape *dot = &nest->target->dot;
    int inner = nest->axis_count - 1, vector = nest->tile.vector_axis;
    if (!sum || !dot->group || sum->dtype != DTYPE_I32 || sum->element != ELEMENT_ADD ||
        product->kind != TERM_ELEMENT || product->element != ELEMENT_MUL || vector == NO_AXIS ||
        is_summed_axis(nest, vector) || !is_summed_axis(nest, inner) ||
        (dot->is_scalar && nest->tile.lanes > 1) ||
        !size_is(size_mod_int(nest_extent(nest, inner), dot->group), 0))
        return false;
    for (int i = 0; i < 2; i++) {
        const Term *cast = product->operands[i];
        if (cast->kind != TERM_ELEMENT || cast->element != ELEMENT_CAST ||
            cast->operands[0]->kind != TERM_LOAD || nest->accesses[cast->operands[0]->id].guard)
            return false;
        operands[i] = cast->operands[0];
    }
    const Access *x = &nest->accesses[operands[0]->id], *y = &nest->accesses[operands[1]->id];
    return dtype_bytes(operands[0]->dtype) <= 2 && dtype_bytes(operands[1]->dtype) <= 2 &&
           dtype_is_integer(operands[0]->dtype) && dtype_is_integer(operands[1]->dtype) &&
           !varies_along(x, vector) && nest_has_unit_stride(nest, x, inner) &&
           varies_along(y, vector) && varies_along(y, inner) &&
           (y->is_packed || nest_can_pack(nest, operands[1]));
}
