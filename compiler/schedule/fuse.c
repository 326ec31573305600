/* Decides which values exist in memory.
 *
 * First, from the last node to the first, a value is inlined into the formulas that use it unless
 * that would repeat real work; a formula holds at most one sum, with its elementwise tail. Then
 * each stored value in turn gathers the producers that are better computed in bands. */
#include "cost/estimate.h"
#include "ir/block_sums.h"
#include "ir/value_facts.h"
#include "restructure/restructure.h"
#include "schedule/bands.h"
#include "schedule/fft_stage.h"

#include <math.h>

enum { MAX_FORMULA_NODES = 64 };

typedef struct {
    /* What inlining it would take. */
    double cost;
    double memory_read; /* elements behind it */
    bool is_constant;

    /* How it is used. */
    Value *root;      /* of a formula that needs it */
    bool is_shared;   /* by several formulas */
    bool is_indirect; /* some use is not at the root's own point */
    bool is_summed;
    bool wants_border; /* some use is not a short window, which copes with conditions */
    bool is_pinned;    /* something needs it whole in memory */
    bool is_stored;    /* or at least a band of it */
    bool crosses_region;
    double evaluations;

    /* As a root. */
    int node_count;
    bool has_sum;
    Formula *formula;
    const Kernel *kernel;
} Facts;

typedef struct {
    const Schedule *schedule;
    Facts *facts;
    const int *uses;
    BandSearch bands;
    const bool *is_in_blocks;
} Fusion;

static void measure(Fusion *f, const Node *node)
{
    const Value *value = node->results[0];
    Facts *facts = &f->facts[value->id];
    facts->is_constant = true;
    if (node->op == OP_ELEMENTWISE)
        facts->cost =
            element_info(node->attributes.element)->cost *
            (node->operands[0]->dtype == DTYPE_I64 && node->attributes.element == ELEMENT_MUL
                 ? costs.wide_product_instructions
                 : 1);
    if (node->op == OP_GATHER || (node->op == OP_MAP && node->operand_count > 1))
        facts->cost = costs.lookup_instructions;
    for (int i = 0; i < node->operand_count; i++) {
        const Value *x = node->operands[i];
        const Facts *operand = &f->facts[x->id];
        bool is_own = x->node && op_is_formula(x->node->op) &&
                      (f->uses[x->id] == 1 || operand->cost == 0) &&
                      !(node->op == OP_MAP && operand->cost > 0 &&
                        shape_typical_count(&x->shape) < shape_typical_count(&value->shape));
        /* A tail that is narrowed and then widened again is best stored in between. */
        if (operand->cost == INFINITY && value_is_element(value, ELEMENT_CAST) &&
            dtype_bytes(x->dtype) < min_int(dtype_bytes(value->dtype), 4))
            is_own = false;
        facts->cost += is_own ? operand->cost : 0;
        facts->memory_read += is_own ? operand->memory_read : shape_typical_count(&x->shape);
        facts->is_constant &= operand->is_constant || value_array(x);
    }
    if (value_accumulates(value) || node->op == OP_SCATTER || node->op == OP_CLONE) {
        facts->cost = INFINITY;
        facts->is_constant = false;
    }
}

static void measure_region(Fusion *f, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        if (op_is_formula(node->op))
            measure(f, node);
        for (int i = 0; i < node->region_count; i++)
            measure_region(f, node->regions[i]);
    }
}

/* Whether it holds each element of its operand once, as a permutation or a reshape does. */
static bool is_rearrangement(const Value *value)
{
    Map inverse;
    return value_is(value, OP_MAP) && value->node->operand_count == 1 && value->shape.rank &&
           map_invert(value->shape.dims[0]->context, value->node->attributes.maps[0],
                      &value->node->operands[0]->shape, &value->shape, &inverse);
}

static bool can_join_as_sum(const Fusion *f, const Value *value)
{
    const Facts *facts = &f->facts[value->id];
    if (facts->is_shared || facts->is_indirect || f->facts[facts->root->id].has_sum)
        return false;
    const Value *root = facts->root;
    int axis = value_inner_axis(value);
    int inner = value_inner_axis(root);
    const Map *map = root->node->attributes.maps[0];
    if (is_rearrangement(root))
        return value_is(value, OP_REDUCE) ||
               (axis >= 0 && inner >= 0 &&
                size_typical_at(map->index[axis], inner, 1) - size_typical(map->index[axis]) == 1);
    if (!value_is(root, OP_SCATTER))
        return axis == inner || value_is(value, OP_REDUCE);
    return !map->condition && axis >= 0 && inner >= 0 &&
           size_typical_at(map->index[inner], axis, 1) - size_typical(map->index[inner]) == 1;
}

/* Whether its formula has a sum already and it ends another, of which it is better the tail. */
static bool adds_two_sums(const Fusion *f, const Value *value)
{
    const Node *node = value->node;
    return value_is_element(value, ELEMENT_ADD) && f->facts[f->facts[value->id].root->id].has_sum &&
           value_is(node->operands[1], OP_CONTRACT) && f->uses[node->operands[1]->id] == 1 &&
           f->facts[node->operands[0]->id].cost == INFINITY;
}

static bool should_inline(const Fusion *f, const Value *value)
{
    const Facts *facts = &f->facts[value->id];
    const Node *node = value->node;
    if (node->operand_count == 0 || f->is_in_blocks[value->id])
        return true;
    if (facts->is_pinned || facts->is_stored || !facts->root || node->op == OP_SCATTER ||
        node->op == OP_CLONE)
        return false;
    if (node->op == OP_MAP && node->operand_count == 1)
        return true;
    if (facts->crosses_region || f->facts[facts->root->id].node_count >= MAX_FORMULA_NODES)
        return false;
    if (value_accumulates(value))
        return can_join_as_sum(f, value);

    double count = shape_typical_count(&value->shape), repeats = facts->evaluations / count;
    Size shift[MAX_RANK];
    if (facts->is_constant && facts->cost <= costs.unpacking_instructions &&
        (facts->is_summed || repeats <= costs.unpacking_repeats || facts->cost <= 1))
        return true; /* narrow weights, unpacked in registers */
    if (value_is_padding(value, shift))
        return !facts->wants_border;
    if (adds_two_sums(f, value))
        return false;
    if (facts->is_summed && facts->cost == INFINITY && node->op != OP_MAP)
        return false; /* better as the tail of the sum before it */
    if (repeats <= costs.free_repeats || (!facts->is_shared && !facts->is_indirect))
        return true;
    if (facts->cost <= costs.cheap_instructions &&
        facts->memory_read <= costs.cheap_reads * count && repeats <= costs.cheap_repeats)
        return true;
    if (spends_memory(f->schedule) && facts->cost > costs.cheap_instructions &&
        repeats > costs.cheap_repeats &&
        dtype_bytes(value->dtype) * shape_largest_count(&value->shape) <=
            costs.generated_l2_share * f->schedule->target->l2_bytes)
        return false; /* as a short mask that many heads read */
    /* A mask built from two vectors must not take memory that grows with their product. */
    return facts->cost <= costs.generated_instructions &&
           facts->memory_read <= count / costs.generated_growth &&
           facts->evaluations < costs.generated_repeats * count;
}

static void add_use(Fusion *f, const Value *x, const Node *user, Facts use)
{
    Facts *facts = &f->facts[x->id];
    bool repeats_known_use = facts->root == use.root && !facts->is_shared && !use.is_shared &&
                             !facts->is_indirect && !use.is_indirect;
    facts->is_shared |= use.is_shared || (facts->root && facts->root != use.root);
    facts->root = use.root;
    facts->is_indirect |= use.is_indirect;
    facts->is_summed |= use.is_summed;
    facts->wants_border |= user->op != OP_CONTRACT || wants_padded_copy(user, f->schedule->target);
    facts->crosses_region |= use.crosses_region || (x->node && x->node->parent != user->parent);
    facts->evaluations += repeats_known_use ? 0 : use.evaluations;
}

static void note_operands(Fusion *f, const Node *node, Facts use)
{
    Size shift[MAX_RANK];
    Value *value = node->results[0];
    if (value_accumulates(value)) {
        f->facts[use.root->id].has_sum = true;
        use.evaluations *= node_summed_count(node);
        use.is_summed = use.is_indirect = true;
    }
    if (node->op == OP_SCATTER) {
        const Node *base = node->operands[0]->node;
        f->facts[node->operands[0]->id].is_pinned |= !base || base->operand_count > 0;
        use.evaluations = shape_typical_count(&node->operands[1]->shape);
        use.is_indirect = node->attributes.combines || node->operand_count > 2;
    }
    for (int i = node->op == OP_SCATTER; i < node->operand_count; i++) {
        Facts operand_use = use;
        if (i == 0 && use.root == value && value_is_padding(value, shift))
            operand_use.evaluations = shape_typical_count(&node->operands[0]->shape);
        else if (node->op == OP_MAP || node->op == OP_GATHER)
            operand_use.is_indirect |= use.root != value || !is_rearrangement(value);
        add_use(f, node->operands[i], node, operand_use);
    }
}

static void choose_storage(Fusion *f, const Region *region)
{
    for (int i = 0; i < region->yields.count; i++)
        f->facts[region->yields.items[i]->id].is_pinned = true;
    for (int i = 0; i < region->parameters.count; i++)
        region->parameters.items[i]->placement.storage = STORAGE_BUFFER;
    FOR_EACH_NODE_BACKWARDS (node, region) {
        for (int i = 0; i < node->result_count; i++)
            node->results[i]->placement.storage = STORAGE_BUFFER;
        for (int i = 0; i < node->region_count; i++)
            choose_storage(f, node->regions[i]);
        if (!op_is_formula(node->op)) {
            for (int i = 0; i < node->operand_count; i++) {
                f->facts[node->operands[i]->id].is_stored = true;
                f->facts[node->operands[i]->id].is_pinned |= !fft_may_be_stage(node);
            }
            continue;
        }
        Value *value = node->results[0];
        Facts use = {.root = value, .evaluations = shape_typical_count(&value->shape)};
        if (should_inline(f, value)) {
            value->placement.storage = STORAGE_INLINE;
            use = f->facts[value->id];
        }
        if (node->operand_count) {
            f->facts[use.root->id].node_count++;
            note_operands(f, node, use);
        }
    }
}

/* An FFT of a fill has none, since its operand is yet to get a buffer. */
static bool has_formula(const Node *node)
{
    return node_is_kernel(node) ||
           (fft_may_be_stage(node) && node->operands[0]->placement.storage == STORAGE_BUFFER);
}

static void build_formulas(Fusion *f, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            build_formulas(f, node->regions[i]);
        if (!has_formula(node))
            continue;
        Formula *formula = formula_of(f->schedule->program->context, node->results[0]);
        f->facts[formula->root->id].formula = formula;
        f->bands.unfused_peak_bytes = fmax(f->bands.unfused_peak_bytes, formula_footprint(formula));
        for (int i = 0; i < formula->terms.count; i++) {
            const Value *source = formula->terms.items[i]->source;
            int first = 0;
            while (formula->terms.items[first]->source != source)
                first++;
            if (source && first == i)
                f->bands.facts[source->id].readers++;
        }
    }
}

static int count_readers(Formula *const *formulas, int count, const Value *value)
{
    int readers = 0;
    for (int i = 0; i < count; i++) {
        int k = 0;
        while (k < formulas[i]->terms.count && formulas[i]->terms.items[k]->source != value)
            k++;
        readers += k < formulas[i]->terms.count;
    }
    return readers;
}

/* The root, then the earlier formulas that only it and they read. */
static int list_candidates(const Fusion *f, const Node *root, Formula **formulas)
{
    enum { MAX_DISTANCE = 40 };
    int count = 1, distance = 0;
    formulas[0] = f->facts[root->results[0]->id].formula;
    for (const Node *node = root->previous;
         node && count < MAX_CANDIDATES && distance < MAX_DISTANCE; node = node->previous) {
        if (!has_formula(node))
            continue;
        distance++;
        const Value *value = node->results[0];
        const Facts *facts = &f->facts[value->id];
        if (!facts->is_pinned && node->op != OP_SCATTER && f->bands.facts[value->id].readers &&
            count_readers(formulas, count, value) == f->bands.facts[value->id].readers)
            formulas[count++] = facts->formula;
    }
    return count;
}

/* Dynamic programming: the best kernel of each value in turn, given those of the earlier ones, and
 * then from the last backwards the kernels that remain. */
static void choose_stages(Fusion *f, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            choose_stages(f, node->regions[i]);
        if (node_is_kernel(node) && !f->facts[node->results[0]->id].formula->is_ordered) {
            Formula *formulas[MAX_CANDIDATES];
            int count = list_candidates(f, node, formulas);
            f->facts[node->results[0]->id].kernel = kernel_choose(&f->bands, formulas, count);
        }
    }
    FOR_EACH_NODE_BACKWARDS (node, region) {
        const Kernel *kernel = node_is_kernel(node) ? f->facts[node->results[0]->id].kernel : NULL;
        for (int i = 1; kernel && i < kernel->stage_count; i++)
            kernel->stages[i].formula->root->placement.storage = STORAGE_BAND;
    }
}

/* A band was first chosen along with the stages. Now that those are settled, a better may exist. */
static void choose_bands(const Fusion *f, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            choose_bands(f, node->regions[i]);
        if (node_is_kernel(node))
            choose_band(&f->bands, node->results[0]);
    }
}

static Fusion begin_fusion(const Schedule *schedule)
{
    Program *program = schedule->program;
    Fusion f = {schedule,
                NEW_ARRAY(program->context, Facts, program->value_count),
                count_uses(program),
                {schedule, NEW_ARRAY(program->context, BandFacts, program->value_count), 0},
                find_block_sums(program)};
    program->stage = STAGE_FUSED;
    return f;
}

static void inline_function(Fusion *f, const Region *body)
{
    measure_region(f, body);
    choose_storage(f, body);
    build_formulas(f, body);
}

const Stored *inline_values(const Schedule *schedule)
{
    const Program *program = schedule->program;
    Fusion f = begin_fusion(schedule);
    for (int i = 0; i < program->functions.count; i++)
        inline_function(&f, program->functions.items[i]->body);
    Stored *stored = NEW_ARRAY(program->context, Stored, program->value_count);
    for (int id = 0; id < program->value_count; id++)
        stored[id] =
            (Stored){f.facts[id].formula, f.bands.facts[id].readers, f.facts[id].is_pinned};
    return stored;
}

void fuse(const Schedule *schedule)
{
    const Program *program = schedule->program;
    Fusion f = begin_fusion(schedule);
    for (int i = 0; i < program->functions.count; i++) {
        inline_function(&f, program->functions.items[i]->body);
        choose_stages(&f, program->functions.items[i]->body);
    }
    for (int i = 0; i < program->functions.count; i++)
        choose_bands(&f, program->functions.items[i]->body);
}
