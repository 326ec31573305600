/* A cache is a tensor that attention reads as its keys or values, and that outlasts one use: it is
 * state, or a loop carries it, or a loop reads it in every pass.
 *
 * The versions of one tensor form a family: a scatter and its base, what a loop or a branch hands
 * on, and a commit and its target. A family that is a cache takes the narrow type. What enters it
 * is rounded, and what leaves it is widened, by the product itself where one reads it. */
#include "restructure/narrow_caches.h"

#include "ir/scopes.h"
#include "ir/value_facts.h"
#include "passes/passes.h"
#include "restructure/attention_form.h"
#include "support/table.h"

typedef struct Family {
    struct Family *head; /* NULL at the head, which alone has the rest */
    bool lasts;          /* it is state, or a loop carries it */
    bool is_callers;     /* an input, whose type is the API's */
    bool is_attended;
} Family;

typedef struct {
    Program *program;
    DType dtype;
    const int *uses;
    Table *families; /* by value, and for state by its constant */
    Table *rounded;  /* from what a loop reads in every pass to its narrow copy */
    bool has_found;
} Narrowing;

static bool is_state(const Value *x)
{
    return value_is(x, OP_CONSTANT) && x->node->attributes.constant->is_state;
}

static const void *key_of(const Value *x)
{
    return is_state(x) ? (const void *)x->node->attributes.constant : x;
}

static Family *family_of(const Narrowing *n, const Value *x)
{
    Family *family = table_get_pointer(n->families, key_of(x));
    while (family && family->head)
        family = family->head;
    return family;
}

static Family *start_family(const Narrowing *n, const Value *x)
{
    Family *family = NEW(n->program->context, Family);
    table_set_pointer(n->families, key_of(x), family);
    return family;
}

/* A value that has no family is made elsewhere, and is rounded where it enters. */
static void join(const Narrowing *n, const Value *member, const Value *other)
{
    Family *head = family_of(n, member), *second = family_of(n, other);
    if (!head || !second || head == second)
        return;
    head->lasts |= second->lasts;
    head->is_callers |= second->is_callers;
    second->head = head;
}

static void find_families(const Narrowing *n, const Region *region)
{
    for (int i = 0; i < region->parameters.count; i++)
        *start_family(n, region->parameters.items[i]) =
            (Family){.lasts = region->owner != NULL, .is_callers = !region->owner};
    FOR_EACH_NODE (node, region) {
        for (int r = 0; r < node->region_count; r++)
            find_families(n, node->regions[r]);
        if (node->op == OP_COMMIT)
            join(n, node->operands[0], node->operands[1]);
        for (int i = 0; i < node->result_count; i++) {
            const Value *x = node->results[i];
            if (is_state(x) && !family_of(n, x))
                start_family(n, x)->lasts = true;
            if (node->region_count || (node->op == OP_SCATTER && !node->attributes.combines))
                start_family(n, x);
            bool is_loop = node->op == OP_LOOP;
            if (node->op == OP_SCATTER || is_loop)
                join(n, x, node->operands[i + is_loop]);
            if (is_loop)
                join(n, x, node->regions[0]->parameters.items[i]);
            for (int r = 0; r < node->region_count; r++)
                join(n, x, node->regions[r]->yields.items[i + is_loop]);
        }
    }
}

/* Whether a loop lies between where `x` is made and `user`. */
static bool is_read_in_every_pass(const Value *x, const Node *user)
{
    for (const Node *owner = user->parent->owner; owner; owner = owner->parent->owner)
        if (owner->op == OP_LOOP)
            return x->node && !value_array(x) && !region_is_inside(x->node->parent, owner);
    return false;
}

static void attend(Narrowing *n, Node *user, int operand, int depth)
{
    Value *x = user->operands[operand];
    Family *family = family_of(n, x);
    if (x->dtype != DTYPE_F32 || value_is(x, OP_FILL))
        return;
    if (family && family->lasts) {
        family->is_attended = true;
    } else if (user->op == OP_CONTRACT && is_read_in_every_pass(x, user)) {
        Builder after = builder_at_end(n->program, x->node->parent);
        after.before = x->node->next;
        after.context->location = x->node->location;
        if (!table_get_pointer(n->rounded, x))
            table_set_pointer(n->rounded, x, ir_cast(&after, x, n->dtype));
        user->operands[operand] = table_get_pointer(n->rounded, x);
        n->has_found = true;
    } else if (depth && (value_is(x, OP_MAP) || value_is(x, OP_ELEMENTWISE))) {
        for (int i = 0; i < x->node->operand_count; i++)
            attend(n, x->node, i, depth - 1);
    } else if (depth && value_is(x, OP_SCATTER)) { /* a cache, joined to the new keys */
        attend(n, x->node, 0, depth - 1);
        attend(n, x->node, 1, depth - 1);
    }
}

static Value *find_attended(Builder *b, Node *node, void *data)
{
    enum { FARTHEST = 3 };
    Narrowing *n = data;
    Attention a;
    if (node->op != OP_CONTRACT || !match_attention(&a, node, n->uses))
        return NULL;
    Cut c = begin_cut(b, &a, a.scores->shape);
    c.large_count = 0;
    Map whole = map_identity(&c.shape);
    cut(&c, a.scores, &whole);
    attend(n, node, 1, FARTHEST);
    for (int p = 0; p < c.products.count; p++) {
        const Product *product = &c.products.items[p];
        int key = axis_of_slot(&product->at, a.key_axis);
        for (int i = 0; i < 2 && key >= 0; i++)
            if (map_slots(product->node->attributes.maps[i]) >> key & 1)
                attend(n, product->node, i, FARTHEST);
    }
    return NULL;
}

static bool is_cache(const Narrowing *n, const Value *x)
{
    const Family *family = family_of(n, x);
    return family && family->is_attended && !family->is_callers;
}

static Value *as_type(Builder *b, Value *x, DType dtype)
{
    if (x->dtype == dtype)
        return x;
    if (value_is(x, OP_UNDEFINED))
        return ir_undefined(b, dtype, x->shape);
    if (value_is_element(x, ELEMENT_CAST) && x->node->operands[0]->dtype == dtype &&
        x->dtype == DTYPE_F32)
        return x->node->operands[0];
    return ir_cast(b, x, dtype);
}

static void narrow_first_value(const Narrowing *n, Array *array)
{
    if (array->dtype == n->dtype)
        return;
    Array narrow = array_new(n->program->context, n->dtype, array->rank, array->dims);
    const float *wide = array->data;
    for (int64_t i = 0, count = array_count(array); i < count; i++)
        if (wide[i] != 0)
            scalar_store(n->dtype, narrow.data, i, scalar_from_double(n->dtype, wide[i]));
    *array = narrow;
}

/* The type in which a node, whose results have their types by now, takes an operand. */
static DType taken_as(const Narrowing *n, const Node *node, int operand)
{
    const Value *x = node->operands[operand];
    if (node->op == OP_LOOP && operand > 0)
        return node->results[operand - 1]->dtype;
    if (node->op == OP_SCATTER && operand < 2)
        return node->results[0]->dtype;
    if (node->op == OP_COMMIT)
        return node->operands[0]->dtype;
    return is_cache(n, x) && node->op != OP_CONTRACT ? DTYPE_F32 : x->dtype;
}

static void narrow_region(Narrowing *n, Region *region)
{
    for (int i = 0; i < region->parameters.count; i++)
        if (is_cache(n, region->parameters.items[i]))
            region->parameters.items[i]->dtype = n->dtype;
    FOR_EACH_NODE (node, region) {
        node_resolve(node);
        for (int i = 0; i < node->result_count; i++) {
            if (!is_cache(n, node->results[i]))
                continue;
            node->results[i]->dtype = n->dtype;
            n->has_found = true;
            if (node->op == OP_CONSTANT)
                narrow_first_value(n, &node->attributes.constant->array);
        }
        for (int r = 0; r < node->region_count; r++)
            narrow_region(n, node->regions[r]);
        Builder b = builder_before(n->program, node);
        while (node->op == OP_COMMIT && b.before->previous->op == OP_COMMIT)
            b.before = b.before->previous;
        b.context->location = node->location;
        if (node->op == OP_MAP && node->operand_count == 1 && is_cache(n, node->operands[0])) {
            Value *part =
                ir_map(&b, node->operands[0], node->results[0]->shape, node->attributes.maps[0]);
            value_replace(node->results[0], ir_cast(&b, part, DTYPE_F32));
            node_remove(node);
            continue;
        }
        for (int i = 0; i < node->operand_count; i++)
            node->operands[i] = as_type(&b, node->operands[i], taken_as(n, node, i));
    }
    Builder b = builder_at_end(n->program, region);
    for (Node *last = region->last; last && last->op == OP_COMMIT; last = last->previous)
        b.before = last;
    const Node *owner = region->owner;
    for (int i = 0; i < region->yields.count; i++) {
        Value *x = value_resolve(region->yields.items[i]);
        int result = owner ? i - (owner->op == OP_LOOP) : -1;
        region->yields.items[i] = as_type(&b, x,
                                          result >= 0      ? owner->results[result]->dtype
                                          : is_cache(n, x) ? DTYPE_F32
                                                           : x->dtype);
    }
}

void narrow_caches(Program *program, DType dtype)
{
    Context *context = program->context;
    Narrowing n = {program, dtype, count_uses(program), table_new(context), table_new(context), 0};
    for (int i = 0; i < program->functions.count; i++)
        find_families(&n, program->functions.items[i]->body);
    for (int i = 0; i < program->functions.count; i++)
        region_rewrite(program, program->functions.items[i]->body, find_attended, &n);
    prune(program);
    for (int i = 0; i < program->functions.count; i++)
        narrow_region(&n, program->functions.items[i]->body);
    prune(program);
    context->location = NULL;
    if (!n.has_found)
        warn(context, "--cache has no effect: no attention reads float32 keys or values that are "
                      "state or that last through a loop");
}
