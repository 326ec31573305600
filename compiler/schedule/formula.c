#include "schedule/formula.h"

#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "schedule/fft_stage.h"
#include "support/table.h"

#include <math.h>
#include <string.h>

typedef struct {
    Context *context;
    Formula *formula;
    Table *known;
    bool is_summed, is_in_block;
} Expansion;

static Term *add_term(Expansion *e, Term term)
{
    term.id = e->formula->terms.count;
    term.is_summed = e->is_summed;
    PUSH(e->context, e->formula->terms, duplicate(e->context, &term, 1, sizeof term));
    return e->formula->terms.items[term.id];
}

static Term *add_element(Expansion *e, ElementOp op, DType dtype, Term *x, Term *y, Term *z)
{
    if (op == ELEMENT_CAST && x->dtype == dtype)
        return x;
    return add_term(e, (Term){.kind = TERM_ELEMENT,
                              .dtype = dtype,
                              .element = op,
                              .operand_count = element_info(op)->arity,
                              .operands = {x, y, z}});
}

static Term *add_number(Expansion *e, DType dtype, Scalar number)
{
    return add_term(e, (Term){.kind = TERM_NUMBER, .dtype = dtype, .scalar = number});
}

static Size new_index(Expansion *e, Size extent)
{
    return size_index(e->formula->slot_count++, extent);
}

static void note_source(Expansion *e, const Node *node)
{
    Formula *formula = e->formula;
    const Location *location = node->location;
    int at = 0;
    while (at < formula->sources.count && formula->sources.items[at] != location)
        at++;
    if (!location)
        return;
    if (at == formula->sources.count)
        PUSH(e->context, formula->sources, location);
    if (value_accumulates(node->results[0])) {
        formula->sources.items[at] = formula->sources.items[0];
        formula->sources.items[0] = location;
    }
}

static Term *expand(Expansion *e, Value *value, const Map *at);

/* x[map] at the point `indices`, where `guard` holds; `otherwise` where the map has no element. */
static Term *expand_through(Expansion *e, Value *x, const Map *map, const Size *indices, Size guard,
                            Term *otherwise)
{
    Map at = map_at(map, indices);
    Size condition = at.condition;
    if (condition && size_truth(condition) == REFUTED)
        return otherwise;
    if (guard)
        map_require(&at, guard);
    Term *element = expand(e, x, &at);
    bool load_gives_it = element->kind == TERM_LOAD && otherwise &&
                         otherwise->kind == TERM_NUMBER && otherwise->scalar.integer == 0;
    if (!condition || load_gives_it)
        return element;
    Term *holds = add_term(e, (Term){.kind = TERM_SIZE, .dtype = DTYPE_BOOL, .size = condition});
    return add_element(e, ELEMENT_SELECT, x->dtype, holds, element, otherwise);
}

/* The point `at` followed by the index that each of the node's last operands holds there. */
static Size *with_lookups(Expansion *e, const Node *node, const Map *at)
{
    int count = node->attributes.size_count;
    Size *indices = NEW_ARRAY(e->context, Size, at->rank + count);
    memcpy((void *)indices, (const void *)at->index, (size_t)at->rank * sizeof(Size));
    for (int i = 0; i < count; i++) {
        Term *term = expand(e, node->operands[node->operand_count - count + i], at);
        indices[at->rank + i] = new_index(e, node->attributes.sizes[i]);
        PUSH(e->context, e->formula->lookups, (Lookup){indices[at->rank + i], term});
    }
    return indices;
}

static Size add_summed_axis(Expansion *e, Size extent)
{
    Size index = new_index(e, extent);
    if (!size_is_constant(index))
        PUSH(e->context, e->formula->summed, index);
    return index;
}

/* Constants, or a few steps from them, as when narrow weights are unpacked. */
static bool is_weights(const Value *x, int steps)
{
    if (value_array(x))
        return true;
    if (!x->node || !op_is_formula(x->node->op) || !steps)
        return false;
    for (int i = 0; i < x->node->operand_count; i++)
        if (!is_weights(x->node->operands[i], steps - 1))
            return false;
    return true;
}

/* The largest divisor of `extent`, other than itself, by which `size` divides `slot`; or 1. */
static int64_t largest_divisor(Size size, Size slot, int64_t extent)
{
    if ((size->kind == SIZE_DIV || size->kind == SIZE_MOD) && size->operands[0] == slot) {
        int64_t by = size_is_constant(size->operands[1]) ? size->operands[1]->value : 1;
        return by > 1 && by < extent && extent % by == 0 ? by : 1;
    }
    int64_t largest = 1;
    for (int i = 0; size->kind != SIZE_INDEX && i < size->count; i++)
        largest = max_int(largest, largest_divisor(size->operands[i], slot, extent));
    return largest;
}

/* A sum over a flattened image gets an index for each axis of the image, so that it can be carried
 * along any. */
static Size add_summed_axes(Expansion *e, const Map *map, int slot_number, Size extent)
{
    if (!size_is_constant(extent) || extent->value < 2)
        return add_summed_axis(e, extent);
    Size slot = size_index(slot_number, extent), index = size_constant(e->context, 0);
    for (int64_t rest = extent->value; rest > 1;) {
        int64_t inner = 1;
        for (int axis = 0; axis < map->rank; axis++)
            inner = max_int(inner, largest_divisor(map->index[axis], slot, rest));
        Size outer = add_summed_axis(e, size_constant(e->context, rest / inner));
        index = size_add(index, size_mul_int(outer, inner));
        rest = inner;
    }
    return index;
}

static Term *contraction_summand(Expansion *e, const Node *node, const Map *at)
{
    const Attributes *attributes = &node->attributes;
    DType dtype = multiplies_halves(node) ? DTYPE_F16 : node->results[0]->dtype;
    Size *indices = NEW_ARRAY(e->context, Size, at->rank + attributes->size_count);
    for (int i = 0; i < at->rank + attributes->size_count; i++)
        indices[i] = i < at->rank ? at->index[i]
                                  : add_summed_axes(e, attributes->maps[0], i,
                                                    attributes->sizes[i - at->rank]);
    Term *factors[2];
    for (int i = 0; i < 2; i++) {
        Value *x = node->operands[i];
        Term *zero = add_number(e, x->dtype, (Scalar){0});
        Term *factor = expand_through(e, x, attributes->maps[i], indices, NULL, zero);
        factors[i] = add_element(e, ELEMENT_CAST, dtype, factor, NULL, NULL);
    }
    /* Padding can be skipped unless it may meet an infinity or a NaN, with which it makes NaN. */
    enum { MOST_STEPS = 10 };
    if (e->is_in_block)
        return add_element(e, ELEMENT_MUL, dtype, factors[0], factors[1], NULL);
    if (!dtype_is_float(dtype) || is_weights(node->operands[1], MOST_STEPS))
        e->formula->sum_condition = map_at(attributes->maps[0], indices).condition;
    /* A transposed convolution has no product at all where its filter has no tap. */
    Size has_tap = map_at(attributes->maps[1], indices).condition,
         *known = &e->formula->sum_condition;
    if (has_tap && dtype_is_float(dtype) && value_array(node->operands[1]))
        *known = *known ? size_and(*known, has_tap) : has_tap;
    return add_element(e, ELEMENT_MUL, dtype, factors[0], factors[1], NULL);
}

static Term *reduction_summand(Expansion *e, const Node *node, const Map *at)
{
    Value *x = node->operands[0];
    Map point = *at;
    for (int i = 0; i < point.rank; i++)
        if (node->attributes.axes >> i & 1)
            point.index[i] = add_summed_axis(e, x->shape.dims[i]);

    const Value *outside = value_is(x, OP_MAP) && x->placement.storage == STORAGE_INLINE
                               ? x->node->operands[x->node->operand_count - 1]
                               : x;
    if (outside != x && value_is(outside, OP_FILL) &&
        outside->node->attributes.scalar.integer ==
            element_identity(node->attributes.element, x->dtype).integer)
        e->formula->sum_condition = map_at(x->node->attributes.maps[0], point.index).condition;
    return expand(e, x, &point);
}

static Term *expand_block_sum(Expansion *e, const Node *node, const Map *at)
{
    Formula *formula = e->formula;
    ASSERT(node->op == OP_CONTRACT && !formula->block_indices && !at->condition);
    int outer_indices = formula->summed.count;
    e->is_in_block = true;
    Term *summand = contraction_summand(e, node, at);
    e->is_in_block = false;
    formula->block_indices = formula->summed.count - outer_indices;
    return formula->block_sum = add_term(e, (Term){.kind = TERM_SUM,
                                                   .dtype = summand->dtype,
                                                   .element = ELEMENT_ADD,
                                                   .operand_count = 1,
                                                   .operands = {summand}});
}

static Term *expand_sum(Expansion *e, const Node *node, const Map *at)
{
    if (e->is_summed)
        return expand_block_sum(e, node, at);
    ASSERT(!e->formula->sum && !at->condition);
    bool contracts = e->formula->is_contraction = node->op == OP_CONTRACT;
    e->formula->sum_value = node->results[0];
    e->is_summed = true;
    Term *summand = contracts ? contraction_summand(e, node, at) : reduction_summand(e, node, at);
    e->is_summed = false;
    e->formula->sum =
        add_term(e, (Term){.kind = TERM_SUM,
                           .dtype = node->results[0]->dtype,
                           .element = contracts ? ELEMENT_ADD : node->attributes.element,
                           .operand_count = 1,
                           .operands = {summand}});
    return e->formula->sum;
}

static Term *expand_node(Expansion *e, const Node *node, const Map *at)
{
    const Attributes *attributes = &node->attributes;
    DType dtype = node->results[0]->dtype;
    Term *operands[3] = {0};
    switch (node->op) {
    case OP_FILL:
    case OP_UNDEFINED:
        return add_number(e, dtype, attributes->scalar);
    case OP_IOTA:
        return add_term(e, (Term){.kind = TERM_SIZE,
                                  .dtype = dtype,
                                  .size = size_at(attributes->size, at->index)});
    case OP_CLONE:
        return expand(e, node->operands[0], at);
    case OP_ELEMENTWISE:
        for (int i = 0; i < node->operand_count; i++)
            operands[i] = expand(e, node->operands[i], at);
        note_source(e, node);
        return add_element(e, attributes->element, dtype, operands[0], operands[1], operands[2]);
    case OP_MAP:
        return expand_through(e, node->operands[0], attributes->maps[0], at->index, at->condition,
                              node->operand_count > 1 ? expand(e, node->operands[1], at) : NULL);
    case OP_GATHER:
        note_source(e, node);
        return expand_through(e, node->operands[0], attributes->maps[0], with_lookups(e, node, at),
                              at->condition, NULL);
    default:
        note_source(e, node);
        return expand_sum(e, node, at);
    }
}

static Term *expand(Expansion *e, Value *value, const Map *at)
{
    int key[MAX_RANK + 3] = {value->id, e->is_summed, at->condition ? at->condition->id : -1};
    for (int i = 0; i < at->rank; i++)
        key[3 + i] = at->index[i]->id;
    size_t key_bytes = (size_t)(3 + at->rank) * sizeof key[0];
    Term *term = table_get(e->known, key, key_bytes);
    if (term)
        return term;
    if (value->placement.storage == STORAGE_INLINE)
        term = expand_node(e, value->node, at);
    else
        term = add_term(
            e, (Term){.kind = TERM_LOAD, .dtype = value->dtype, .source = value, .map = *at});
    table_set(e->known, key, key_bytes, term);
    return term;
}

static void expand_scatter(Expansion *e, const Node *node, const Map *at)
{
    Formula *formula = e->formula;
    formula->result = expand(e, node->operands[1], at);
    formula->store = map_at(node->attributes.maps[0], with_lookups(e, node, at));
    formula->is_ordered = node->attributes.combines || node->operand_count > 2;
    if (node->attributes.combines) {
        Value *root = formula->root;
        Term *old = add_term(
            e,
            (Term){.kind = TERM_LOAD, .dtype = root->dtype, .source = root, .map = formula->store});
        formula->result =
            add_element(e, node->attributes.element, root->dtype, old, formula->result, NULL);
    }
}

static void expand_padding(Expansion *e, const Node *node, const Size *shift)
{
    Formula *formula = e->formula;
    Map inside = *node->attributes.maps[0];
    inside.condition = NULL;
    formula->is_padding = true;
    formula->border = node->operands[1]->node->attributes.scalar;
    for (int i = 0; i < inside.rank; i++) {
        formula->inside_low[i] = shift[i];
        formula->inside_high[i] = size_add(shift[i], node->operands[0]->shape.dims[i]);
    }
    formula->result = expand(e, node->operands[0], &inside);
}

/* It says only what is read: all of a row. */
static void expand_fft(Expansion *e, const Node *node)
{
    Value *x = node->operands[0];
    Map row = map_identity(&x->shape);
    for (int axis = e->formula->root->shape.rank - 2; axis < row.rank; axis++)
        row.index[axis] = new_index(e, x->shape.dims[axis]);
    e->formula->result =
        add_term(e, (Term){.kind = TERM_LOAD, .dtype = x->dtype, .source = x, .map = row});
}

/* Each band adds its part to what the root holds already. */
static void expand_carry(Expansion *e)
{
    Formula *formula = e->formula;
    Value *root = formula->root;
    int numbers = 0, bands = 0, beyond = 0;
    for (int i = 0; i < MAX_RANK; i++) {
        numbers += root->placement.carry[i] != 0;
        bands += root->placement.band[i] != 0;
        beyond += root->placement.carry[i] && i >= formula->summed.count - formula->block_indices;
    }
    if (!numbers)
        return;
    if (numbers > 1 || bands || beyond || formula->result != formula->sum ||
        !value_accumulates(root) || root->placement.storage != STORAGE_BUFFER) {
        e->context->location = root->node->location;
        fail(e->context, "only a sum that is in a buffer can be carried, along one of its summed "
                         "axes and with no other bands");
    }
    Term *old = add_term(
        e, (Term){.kind = TERM_LOAD, .dtype = root->dtype, .source = root, .map = formula->store});
    formula->result = add_element(e, formula->sum->element, root->dtype, old, formula->sum, NULL);
}

/* Where the root rearranges the sum so that the rows are no axis of its own, it stays dense. */
static void find_banded(Expansion *e)
{
    Formula *formula = e->formula;
    const Term *product = formula->is_contraction ? formula->sum->operands[0] : NULL;
    if (!product || formula->sum_value->placement.algorithm.kind != ALGORITHM_BANDED ||
        product->element != ELEMENT_MUL || formula->summed.count != 1 || formula->is_ordered ||
        formula->root->placement.carry[0])
        return;
    for (int i = 0; i < 2 && !formula->runs; i++) {
        const Term *factor = product->operands[i];
        while (factor->kind == TERM_ELEMENT && factor->element == ELEMENT_CAST)
            factor = factor->operands[0];
        if (factor->source)
            formula->runs = find_nonzero_runs(e->context, factor->source, &factor->map,
                                              &formula->domain->shape, formula->summed.items[0]);
        formula->banded = formula->runs ? factor : NULL;
    }
}

static Expansion begin(Context *context, Value *root, const Value *domain)
{
    Formula *formula = NEW(context, Formula);
    *formula = (Formula){.root = root,
                         .domain = domain,
                         .slot_count = domain->shape.rank,
                         .store = map_identity(&domain->shape)};
    return (Expansion){.context = context, .formula = formula, .known = table_new(context)};
}

Formula *formula_of(Context *context, Value *root)
{
    const Node *node = root->node;
    Expansion e = begin(context, root, node->op == OP_SCATTER ? node->operands[1] : root);
    Map at = e.formula->store;
    Size shift[MAX_RANK];
    if (node->op == OP_SCATTER)
        expand_scatter(&e, node, &at);
    else if (value_is_padding(root, shift))
        expand_padding(&e, node, shift);
    else if (node->op == OP_FFT)
        expand_fft(&e, node);
    else
        e.formula->result = expand_node(&e, node, &at);
    expand_carry(&e);
    find_banded(&e);
    note_source(&e, node);
    return e.formula;
}

Formula *formula_of_number(Context *context, Value *root, Scalar number)
{
    Expansion e = begin(context, root, root);
    e.formula->result = add_number(&e, root->dtype, number);
    return e.formula;
}

double formula_summed_count(const Formula *formula)
{
    if (formula->runs)
        return (double)formula->runs->total / (double)formula->runs->count;
    double count = 1;
    for (int i = 0; i < formula->summed.count; i++)
        count *= (double)max_int(size_typical(formula->summed.items[i]->operands[0]), 1);
    return count;
}

double formula_cost(const Formula *formula)
{
    if (fft_own_axes(formula->root))
        return costs.fft_instructions * log2((double)fft_length(formula->root->node)->value);
    double once = costs.point_instructions, summand = 0;
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = formula->terms.items[i];
        if (term->kind == TERM_ELEMENT)
            *(term->is_summed ? &summand : &once) += element_info(term->element)->cost;
    }
    return once + (formula->sum ? (formula->block_sum && formula->block_sum->dtype == DTYPE_I32
                                       ? costs.block_product_instructions
                                       : fmax(summand, 1)) *
                                      formula_summed_count(formula)
                                : 0);
}
