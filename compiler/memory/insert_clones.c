/* Lets updates run in place, and inserts a clone wherever that would destroy something.
 *
 * A scatter, a loop's carried value and an elementwise kernel can take over the buffer of an
 * earlier value (Placement.shares) if that value is dead afterwards and may be written. An input or
 * the state may be written only on the way to its own commit. Each result of a function or a branch
 * also needs a buffer of its own, which the planner places where the result is wanted. Or it takes
 * over that of its home: the earlier value that a side updates, or merely passes on. */
#include "ir/builder.h"
#include "ir/scopes.h"
#include "ir/value_facts.h"
#include "memory/lifetimes.h"
#include "memory/plan.h"
#include "schedule/formula.h"
#include "support/table.h"

#include <string.h>

typedef struct {
    Program *program;
    Lifetimes lifetimes;
    Table *committed; /* values on a chain of updates from a target to its commit */
    Table *taken;     /* values whose buffer something has taken over */
    Table *yielded;   /* the first values of buffers that a region yields */
    Table *lent;      /* from a home to the side that may overwrite it */
    int first_write;  /* the time before which a run may fail and must leave the state whole */
} Cloning;

static Value *first_in_buffer(Value *value)
{
    while (value->placement.shares)
        value = value->placement.shares;
    return value;
}

static bool is_external(const Value *value, const Region *body)
{
    for (int i = 0; i < body->parameters.count; i++)
        if (body->parameters.items[i] == value)
            return true;
    return value_is(value, OP_CONSTANT);
}

static const Region *body_around(const Region *region)
{
    while (region->owner)
        region = region->owner->parent;
    return region;
}

static bool belongs_to(const Value *value, const Region *region)
{
    for (int i = 0; i < region->parameters.count; i++)
        if (region->parameters.items[i] == value)
            return true;
    return value->node && value->node->parent == region;
}

static Value *clone_before(const Cloning *c, Region *region, Node *before, Value *value)
{
    Builder b = {c->program->context, c->program, region, before};
    b.context->location = value->node ? value->node->location : NULL;
    Value *copy = ir_clone(&b, value);
    copy->placement.storage = STORAGE_BUFFER;
    return copy;
}

static void copy_order(Value *value, const Value *model)
{
    value->placement.has_order = true;
    for (int i = 0; i < value->shape.rank; i++)
        value->placement.order[i] = (int8_t)value_axis_at(model, i);
}

/* Whether `heir`, which `node` makes, may overwrite `old`. */
static bool may_overwrite(const Cloning *c, const Node *node, Value *old, const Value *heir)
{
    if (old->placement.storage != STORAGE_BUFFER || table_get_pointer(c->taken, old) ||
        !(belongs_to(old, node->parent) || table_get_pointer(c->lent, old) == node->parent) ||
        !value_same_order(old, heir))
        return false;
    Lifetime span = lifetime_of_node(&c->lifetimes, node);
    int time = node->op == OP_IF ? span.last_read : span.defined;
    if (is_read_between(&c->lifetimes, old, time, end_of_region(&c->lifetimes, node->parent)))
        return false;
    Value *first = first_in_buffer(old);
    return !is_external(first, body_around(node->parent)) ||
           (table_get_pointer(c->committed, heir) == first && time > c->first_write);
}

static void take_over(const Cloning *c, Value *heir, Value *old)
{
    heir->placement.shares = old;
    table_set_pointer(c->taken, old, heir);
}

/* Whether `formula` reads `old` only at the element that it is about to store. */
static bool reads_only_in_step(Context *context, const Formula *formula, const Value *old,
                               bool allows_any)
{
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = formula->terms.items[i];
        if (term->source == old && (!allows_any || term->is_summed || formula->is_ordered ||
                                    !map_same(&term->map, &formula->store)))
            return false;
        if (term->source && term->source->placement.storage == STORAGE_BAND &&
            !reads_only_in_step(context, formula_of(context, term->source), old, false))
            return false;
    }
    return true;
}

static void place_scatter(const Cloning *c, Node *node)
{
    Context *context = c->program->context;
    Value *result = node->results[0], **base = &node->operands[0];
    if (value_is(*base, OP_UNDEFINED))
        return;
    if (!may_overwrite(c, node, *base, result)) {
        *base = clone_before(c, node->parent, node, *base);
        copy_order(*base, result);
    } else if (!reads_only_in_step(context, formula_of(context, result), *base, true)) {
        /* Reading the updates first costs what they are long, and a copy of the base would not. */
        for (int i = 1; i < node->operand_count; i++) {
            Value *updates = node->operands[i];
            node->operands[i] = clone_before(c, node->parent, node, updates);
            copy_order(node->operands[i], updates);
        }
        /* The stages of its kernel now feed the clone. */
        memcpy(node->operands[1]->placement.band, result->placement.band,
               sizeof result->placement.band);
        memset(result->placement.band, 0, sizeof result->placement.band);
    }
    take_over(c, result, *base);
}

static void place_elementwise(const Cloning *c, const Node *node)
{
    Context *context = c->program->context;
    Value *result = node->results[0];
    const Formula *formula = formula_of(context, result);
    for (int i = 0; i < formula->terms.count && !formula->is_padding; i++) {
        Value *old = formula->terms.items[i]->source;
        if (old && old->dtype == result->dtype && shape_same(&old->shape, &result->shape) &&
            old->node && op_is_formula(old->node->op) && may_overwrite(c, node, old, result) &&
            reads_only_in_step(context, formula, old, true)) {
            take_over(c, result, old);
            return;
        }
    }
}

static void place_region(const Cloning *c, Region *region);

static void place_loop(const Cloning *c, Node *node)
{
    Region *body = node->regions[0];
    for (int i = 0; i < node->result_count; i++) {
        Value **first = &node->operands[i + 1];
        if (!may_overwrite(c, node, *first, node->results[i]))
            *first = clone_before(c, node->parent, node, *first);
        take_over(c, node->results[i], *first);
    }
    place_region(c, body);

    /* A step ends by copying each yield over its parameter, unless it is there already. No yield
     * may lie where another of those copies lands. */
    for (int i = 0; i < body->yields.count; i++) {
        Value **yield = &body->yields.items[i];
        Value *first = first_in_buffer(*yield);
        bool is_misplaced = !first->node && belongs_to(first, body) &&
                            (i == 0 || first != body->parameters.items[i - 1]);
        if (is_misplaced || (*yield)->placement.storage != STORAGE_BUFFER)
            *yield = clone_before(c, body, NULL, *yield);
    }
}

static Node *first_commit(const Region *region)
{
    Node *first = NULL;
    for (Node *node = region->last; node && node->op == OP_COMMIT; node = node->previous)
        first = node;
    return first;
}

/* Each yield gets a buffer that the region made, and that nothing else has a claim on. */
static void place_results(const Cloning *c, Region *region, Value *const *homes)
{
    for (int i = 0; i < region->yields.count; i++) {
        Value **yield = &region->yields.items[i];
        const Value *first = first_in_buffer(*yield);
        if (homes && homes[i] && first == first_in_buffer(homes[i]))
            continue;
        if (first->placement.storage != STORAGE_BUFFER || !first->node ||
            first->node->parent != region || first->node->op == OP_CONSTANT ||
            first->node->op == OP_COMPACT || (!region->owner && first->node->op == OP_IF) ||
            table_get_pointer(c->yielded, first))
            *yield = clone_before(c, region, first_commit(region), *yield);
        table_set_pointer(c->yielded, first_in_buffer(*yield), region);
    }
}

/* Commits copy one after another, so none may read the buffer of another's target. */
static void place_commit(const Cloning *c, Node *node)
{
    Value **x = &node->operands[1];
    const Value *first = first_in_buffer(*x);
    if ((*x)->placement.storage != STORAGE_BUFFER ||
        (first != node->operands[0] && is_external(first, node->parent) && !value_array(first)))
        *x = clone_before(c, node->parent, first_commit(node->parent), *x);
}

/* The value that a scatter or a loop updates to make `value`, or NULL. */
static Value *updated_from(const Value *value)
{
    if (value_is(value, OP_LOOP))
        return value->node->operands[value_result_index(value) + 1];
    return value_is(value, OP_SCATTER) ? value->node->operands[0] : NULL;
}

static Value *yield_for(const Value *result, int side)
{
    return result->node->regions[side]->yields.items[value_result_index(result)];
}

/* A value from before `node` that `value` is an update of, or NULL. */
static Value *find_updated(const Node *node, Value *value, bool is_updated)
{
    for (; value->node && region_is_inside(value->node->parent, node);
         value = updated_from(value)) {
        if (value_is(value, OP_IF)) {
            Value *found = find_updated(node, yield_for(value, 0), is_updated);
            return found ? found : find_updated(node, yield_for(value, 1), is_updated);
        }
        if (!updated_from(value))
            return NULL;
        is_updated = true;
    }
    return is_updated ? value : NULL;
}

/* What one side passes on where the other gives nothing. A loop's step would have to move it aside
 * if it lay in one carried value and were bound for another. */
static Value *find_passed_on(const Value *result)
{
    const Node *node = result->node;
    int side = value_is(yield_for(result, 0), OP_UNDEFINED);
    if (!value_is(yield_for(result, !side), OP_UNDEFINED))
        return NULL;
    Value *found = find_updated(node, yield_for(result, side), true);
    const Region *body = node->parent;
    for (int i = 0; found && i < body->parameters.count && body->owner; i++)
        if (body->yields.items[i + 1] == result && !first_in_buffer(found)->node &&
            first_in_buffer(found) != body->parameters.items[i])
            return NULL;
    return found;
}

static Value **choose_homes(const Cloning *c, const Node *node)
{
    Value **homes = NEW_ARRAY(c->program->context, Value *, node->result_count);
    for (int passes_on = 0; passes_on < 2; passes_on++) {
        for (int i = 0; i < node->result_count; i++) {
            Value *result = node->results[i];
            Value *home = passes_on ? find_passed_on(result)
                                    : find_updated(node, yield_for(result, 0), false);
            home = home || passes_on ? home : find_updated(node, yield_for(result, 1), false);
            if (home && !homes[i] && shape_same(&home->shape, &result->shape) &&
                may_overwrite(c, node, home, result)) {
                homes[i] = home;
                take_over(c, result, home);
            }
        }
    }
    return homes;
}

static void place_if(const Cloning *c, Node *node)
{
    Value **homes = choose_homes(c, node);
    for (int r = 0; r < 2; r++) {
        Region *side = node->regions[r];
        for (int i = 0; i < node->result_count; i++) {
            if (homes[i]) {
                table_set_pointer(c->lent, homes[i], side);
                table_set_pointer(c->taken, homes[i], NULL);
            }
        }
        place_region(c, side);
        place_results(c, side, homes);
        for (int i = 0; i < node->result_count; i++) {
            Value **yield = &side->yields.items[i];
            if (!homes[i])
                continue;
            table_set_pointer(c->taken, homes[i], node);
            if (first_in_buffer(*yield) == first_in_buffer(homes[i]) ||
                (value_is(*yield, OP_CLONE) && value_is((*yield)->node->operands[0], OP_UNDEFINED)))
                continue;
            *yield = clone_before(c, side, NULL, *yield);
            (*yield)->placement.shares = homes[i];
        }
    }
}

static void place_region(const Cloning *c, Region *region)
{
    FOR_EACH_NODE (node, region) {
        if (!node_runs(node))
            continue;
        for (int i = 0; i < node->result_count; i++)
            node->results[i]->placement.shares = NULL; /* text may have been through this pass */
        if (node->op == OP_SCATTER) {
            place_scatter(c, node);
        } else if (node->op == OP_ELEMENTWISE) {
            place_elementwise(c, node);
        } else if (node->op == OP_COMMIT) {
            place_commit(c, node);
        } else if (!op_is_formula(node->op)) {
            for (int i = 0; i < node->operand_count; i++)
                if (node->operands[i]->placement.storage != STORAGE_BUFFER)
                    node->operands[i] = clone_before(c, region, node, node->operands[i]);
        }
        if (node->op == OP_LOOP)
            place_loop(c, node);
        if (node->op == OP_IF)
            place_if(c, node);
    }
}

static void mark_committed(const Cloning *c, const Value *value, const Value *target)
{
    for (; value && !table_get_pointer(c->committed, value); value = updated_from(value)) {
        if (updated_from(value) || value_is(value, OP_IF))
            table_set_pointer(c->committed, value, target);
        for (int r = 0; value_is(value, OP_IF) && r < 2; r++)
            mark_committed(c, yield_for(value, r), target);
    }
}

static int last_state_check(const Lifetimes *lifetimes, const Region *region)
{
    int time = 0;
    FOR_EACH_NODE (node, region) {
        if (node->op == OP_CHECK && node->attributes.check == CHECK_STATE_BOUND)
            time = lifetime_of_node(lifetimes, node).defined;
        for (int i = 0; i < node->region_count; i++)
            time = (int)max_int(time, last_state_check(lifetimes, node->regions[i]));
    }
    return time;
}

void insert_clones(const Schedule *schedule)
{
    Program *program = schedule->program;
    Context *context = program->context;
    for (int i = 0; i < program->functions.count; i++) {
        Region *body = program->functions.items[i]->body;
        Cloning c = {program,
                     lifetimes_of(program, program->functions.items[i]),
                     table_new(context),
                     table_new(context),
                     table_new(context),
                     table_new(context),
                     0};
        c.first_write = last_state_check(&c.lifetimes, body);
        for (const Node *commit = first_commit(body); commit; commit = commit->next)
            mark_committed(&c, commit->operands[1], commit->operands[0]);
        place_region(&c, body);
        place_results(&c, body, NULL);
    }
    context->location = NULL;
}
