/* Makes attention over a cache of fixed size cost what the cache holds.
 *
 * Each run reads from the mask the first and the last slot that any query sees, and attention
 * covers only those between. Layers that share a mask share that search, once simplified. A hidden
 * slot is not read at all, so a NaN in it does not reach the result, as it would in eager. */
#include "restructure/trim.h"

#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "operators/vocabulary.h"
#include "restructure/attention_form.h"

/* Hand-written masks often stop at this. */
static const double hiding_mask = -1e9;

typedef struct {
    const Schedule *schedule;
    const int *uses;
    int counted;
    bool has_changed;
} Trimming;

/* Whether it is state or is carried by a loop, or is an update of a tensor that was there before,
 * or is made element by element from one of those. */
static bool is_cache(const Value *x, bool is_updated, int depth)
{
    if (!x->node || value_is(x, OP_FILL))
        return is_updated;
    const Node *node = x->node;
    if (node->op == OP_CONSTANT)
        return node->attributes.constant->is_state;
    if (node->op == OP_SCATTER)
        return is_cache(node->operands[0], true, depth);
    for (int side = 0; depth && node->op == OP_IF && side < 2; side++)
        if (is_cache(node->regions[side]->yields.items[value_result_index(x)], is_updated,
                     depth - 1))
            return true;
    bool is_pointwise = node->op == OP_MAP || node->op == OP_ELEMENTWISE;
    for (int i = 0; depth && is_pointwise && i < node->operand_count; i++)
        if (is_cache(node->operands[i], is_updated && node->op == OP_MAP, depth - 1))
            return true;
    return false;
}

/* A cache that grows is read only as far as it has grown, and needs no trimming. */
static bool reads_whole_cache(const Attention *a)
{
    enum { FARTHEST = 6 };
    const Attributes *attributes = &a->product->attributes;
    const Value *values = a->product->operands[1];
    int axis = axis_of_slot(attributes->maps[1], a->product->results[0]->shape.rank);
    return axis >= 0 && values->shape.dims[axis] == attributes->sizes[0] &&
           (double)size_largest(attributes->sizes[0]) >= costs.trimmed_cache &&
           size_range(attributes->sizes[0]).high <= INT32_MAX && is_cache(values, false, FARTHEST);
}

static bool widens_floats(const Value *x)
{
    return value_is_element(x, ELEMENT_CAST) && x->dtype == DTYPE_F32 &&
           dtype_is_float(x->node->operands[0]->dtype) &&
           dtype_bytes(x->node->operands[0]->dtype) == 2;
}

static double uses_of_each(const Node *product, int operand)
{
    const Shape *shape = &product->results[0]->shape;
    double uses = 1;
    for (int slot = 0; slot < shape->rank; slot++)
        if (!(map_slots(product->attributes.maps[operand]) >> slot & 1))
            uses *= (double)size_typical(shape->dims[slot]);
    return uses;
}

/* What the model computes from a whole cache before a product, such as a scaling, is computed from
 * the block's keys alone. A product widens 16 bits itself, unless many queries would each do so. */
static void trim_operand(const Attention *a, const Block *block, Builder *b, Node *product,
                         int operand, int key_slot)
{
    Value **x = &product->operands[operand];
    Map map = *product->attributes.maps[operand];
    if (widens_floats(*x))
        *x = (*x)->node->operands[0];
    bool is_widened = dtype_bytes((*x)->dtype) == 2 && product->results[0]->dtype == DTYPE_F32 &&
                      uses_of_each(product, operand) >= costs.widened_cache_uses;
    if (map.condition || !(is_widened || value_is(*x, OP_ELEMENTWISE)))
        return;
    Size key = size_index(key_slot, block->keys);
    for (int axis = 0; axis < map.rank; axis++) {
        if (map.index[axis] != size_add(key, block->first_key))
            continue;
        Builder before = builder_before(b->program, product);
        Cut c = begin_cut(&before, a, (*x)->shape);
        c.shape.dims[axis] = block->keys;
        c.large_count = shape_typical_count(&(*x)->shape) / 2;
        Map at = map_identity(&c.shape);
        at.index[axis] = size_add(at.index[axis], block->first_key);
        *x = cut(&c, *x, &at);
        *x = is_widened ? ir_cast(&before, *x, DTYPE_F32) : *x;
        map.index[axis] = key;
        product->attributes.maps[operand] = ir_keep_map(b, &map);
        return;
    }
}

static Value *attend_to(Builder *b, const Attention *a, const Block *block)
{
    Node *start = b->before->previous;
    Cut c = begin_cut(b, a, block_shape(a, block));
    Map at = block_map(a, block, &c.shape);
    Value *scores = cut(&c, a->scores, &at);
    for (Node *node = start->next; node != b->before; node = node->next)
        for (int i = 0; node->op == OP_CONTRACT && i < 2; i++)
            trim_operand(a, block, b, node, i, a->key_axis);

    uint32_t keys = axis_bit(a->key_axis);
    Value *peak = with_reduction(b, a->peak, ir_reduce(b, ELEMENT_MAX, scores, keys));
    Value *powers = ir_exp(b, ir_sub(b, scores, peak));
    Value *scale = with_reduction(b, a->scale, sum_over(b, powers, keys));

    Shape shape = a->product->results[0]->shape;
    Size slots[MAX_RANK + 1];
    for (int i = 0; i <= shape.rank; i++)
        slots[i] = size_index(i, i < shape.rank ? shape.dims[i] : block->keys);
    Map weight = map_at(a->product->attributes.maps[0], slots);
    slots[shape.rank] = size_add(slots[shape.rank], block->first_key);
    Map value = map_at(a->product->attributes.maps[1], slots);
    Value *result = ir_contract(b, DTYPE_F32, shape, shape_of(1, &block->keys),
                                ir_binary(b, a->scales, powers, scale), &weight,
                                a->product->operands[1], &value);
    trim_operand(a, block, b, result->node, 1, shape.rank);
    return result;
}

static Value *trim_attention(Builder *b, Node *node, void *data)
{
    Trimming *t = data;
    Attention a;
    if (node->op != OP_CONTRACT || node->operands[0]->id >= t->counted ||
        !match_attention(&a, node, t->uses) || !reads_whole_cache(&a))
        return NULL;
    a.hiding_mask = hiding_mask;
    a.key_multiple = max_int(2 * (int64_t)target_lanes(t->schedule->target, DTYPE_F32),
                             (int64_t)costs.cache_slots_together);
    t->has_changed = true;
    Cut mask = begin_cut(b, &a, a.scores->shape);
    Map whole = map_identity(&mask.shape);
    if (!holds_product(&mask, a.scores, DEEPEST) || !find_hidden(&mask, a.scores, &whole))
        return NULL;
    Block block = {.first_key = ir_size(b, 0), .keys = node->attributes.sizes[0]};
    a.typical_keys = min_int(a.typical_keys, (int64_t)costs.typical_cache);
    find_visible_keys(b, &a, mask.slots, ir_integer(b, DTYPE_BOOL, 1), &block);
    return attend_to(b, &a, &block);
}

bool trim_caches(const Schedule *schedule)
{
    Program *program = schedule->program;
    Trimming t = {schedule, count_uses(program), program->value_count, false};
    for (int i = 0; i < program->functions.count; i++)
        region_rewrite(program, program->functions.items[i]->body, trim_attention, &t);
    return t.has_changed;
}
