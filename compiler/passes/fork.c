/* Decomposes a call whose results have a rank that depends on a run-time condition, as those of a
 * squeeze of a dynamic axis do. No value can have two ranks, so the calls that use them go into
 * both branches of an `if` too, up to where all that is still needed agrees again. Calls that do
 * not use them stay outside. If one way cannot be compiled, the other is taken, behind a check. */
#include "passes/decomposer.h"

#include <string.h>

enum { MAX_OPEN_FORKS = 6 };

typedef struct {
    Decomposer decomposer;
    Builder b;
    const Node *next;
    int position; /* of `next`, counted from the call that forked */
} Way;

typedef struct {
    Decomposer *outer;
    Builder before;
    Way ways[2];
    int *last_use;    /* by value id: a position */
    bool *is_forked;  /* by value id */
    ValueList forked; /* the imported values that have a meaning in each way */
    int position;
    bool uses_forked;
} Fork;

static bool is_within(const Region *region, const Region *outer)
{
    return region == outer || (region->owner && is_within(region->owner->parent, outer));
}

Truth call_truth(Call *call, Size condition)
{
    for (const Choice *a = call->decomposer->choices; a; a = a->earlier)
        if ((a->call == call->node || a->condition == condition) &&
            is_within(call->builder->region, a->region))
            return a->holds ? PROVED : REFUTED;
    return size_truth(condition);
}

Argument call_fork(Call *call, Size condition)
{
    call->decomposer->fork = condition;
    return (Argument){.kind = ARGUMENT_NONE};
}

static void choose(Builder *b, Decomposer *decomposer, const Node *call, Size condition, bool holds)
{
    Choice choice = {call, condition, holds, b->region, decomposer->choices};
    decomposer->choices = duplicate(b->context, &choice, 1, sizeof choice);
}

static void note_uses(Fork *fork, int count, const Argument *arguments)
{
    for (const Argument *argument = arguments; argument < arguments + count; argument++) {
        if (argument->kind == ARGUMENT_VALUE) {
            int *last = &fork->last_use[argument->value->id];
            *last = (int)max_int(*last, fork->position);
            fork->uses_forked |= fork->is_forked[argument->value->id];
        } else if (argument->kind == ARGUMENT_LIST) {
            note_uses(fork, argument->count, argument->items);
        } else if (argument->kind == ARGUMENT_REGION) {
            fork->uses_forked = true; /* it may fork in turn, which only a way can */
            FOR_EACH_NODE (node, argument->region)
                note_uses(fork, node->attributes.argument_count, node->attributes.arguments);
            for (int i = 0; i < argument->region->yields.count; i++)
                note_uses(fork, 1,
                          &(Argument){ARGUMENT_VALUE, .value = argument->region->yields.items[i]});
        }
    }
}

static void find_last_uses(Fork *fork, const Node *first)
{
    const ValueList *yields = &first->parent->yields;
    for (const Node *node = first; node; node = node->next, fork->position++)
        note_uses(fork, node->attributes.argument_count, node->attributes.arguments);
    for (int i = 0; i < yields->count; i++)
        fork->last_use[yields->items[i]->id] = fork->position;
    fork->position = 0;
}

typedef struct {
    Fork *fork;
    Way *way;
} Step;

static void step_one_way(void *data)
{
    Fork *fork = ((Step *)data)->fork;
    Way *way = ((Step *)data)->way;
    const Node *node = way->next;
    way->next = decompose_step(&way->decomposer, &way->b, node);
    for (; node != way->next; node = node->next, way->position++) {
        for (int i = 0; i < node->result_count; i++) {
            if (!fork->is_forked[node->results[i]->id])
                PUSH(way->b.context, fork->forked, node->results[i]);
            fork->is_forked[node->results[i]->id] = true;
        }
    }
}

/* Takes the next call outside the `if`, if both ways are at it and it is the same for both. */
static bool step_outside(Fork *fork)
{
    const Node *node = fork->ways[0].next;
    if (node != fork->ways[1].next)
        return false;
    fork->uses_forked = false;
    note_uses(fork, node->attributes.argument_count, node->attributes.arguments);
    if (fork->uses_forked)
        return false;
    decompose_step(fork->outer, &fork->before, node);
    for (Way *way = fork->ways; way < fork->ways + 2; way++) {
        for (int i = 0; i < node->result_count; i++)
            way->decomposer.meanings[node->results[i]->id] =
                fork->outer->meanings[node->results[i]->id];
        way->next = node->next;
        way->position++;
    }
    return true;
}

/* Integers may be shapes, which could not be followed through the `if`, so they wait for the end.
 */
static bool ways_agree(const Fork *fork)
{
    const Way *ways = fork->ways;
    for (int i = fork->forked.count - 1; i >= 0 && ways[0].next == ways[1].next; i--) {
        int id = fork->forked.items[i]->id;
        Argument x = ways[0].decomposer.meanings[id], y = ways[1].decomposer.meanings[id];
        if (fork->last_use[id] < ways[0].position)
            continue;
        if (x.kind != ARGUMENT_TENSOR || y.kind != ARGUMENT_TENSOR ||
            x.value->shape.rank != y.value->shape.rank ||
            (ways[0].next && !dtype_is_float(x.value->dtype) && x.value->shape.rank < 2))
            return false;
    }
    return ways[0].next == ways[1].next;
}

static void join_ways(Fork *fork, Builder *b, Node *branch)
{
    ValueList needed = {0};
    for (int i = 0; i < fork->forked.count; i++) {
        Value *value = fork->forked.items[i];
        if (fork->last_use[value->id] < fork->ways[0].position)
            continue;
        PUSH(b->context, needed, value);
        for (int side = 0; side < 2; side++)
            PUSH(b->context, branch->regions[side]->yields,
                 fork->ways[side].decomposer.meanings[value->id].value);
    }
    ir_if_finish(b, branch);
    for (int i = 0; i < needed.count; i++)
        fork->outer->meanings[needed.items[i]->id] = argument_tensor(branch->results[i]);
}

/* Gives up the way that just failed. The call that forked is next again, and knows its way. */
static const Node *take_one_way(Decomposer *decomposer, Builder *b, const Node *node,
                                Size condition, bool holds)
{
    const char *reason = strstr(b->context->error, "error: ");
    reason = reason ? reason + strlen("error: ") : b->context->error;
    ir_check(b, holds ? condition : size_not(condition), CHECK_PATH,
             "the branch for these sizes could not be compiled: %.*s", (int)strcspn(reason, "\n"),
             reason);
    choose(b, decomposer, node, condition, holds);
    return node;
}

const Node *decompose_fork(Decomposer *decomposer, Builder *b, const Node *node, Size condition)
{
    Context *context = b->context;
    const Location *location = context->location;
    const char *subject = context->subject;
    if (decomposer->open_forks == MAX_OPEN_FORKS)
        fail(context, "more than %d ranks at once depend on sizes", MAX_OPEN_FORKS);
    size_t count = (size_t)decomposer->value_count;
    Node *branch = ir_if_begin(b, condition);
    Fork fork = {.outer = decomposer,
                 .before = builder_before(b->program, branch),
                 .last_use = NEW_ARRAY(context, int, count),
                 .is_forked = NEW_ARRAY(context, bool, count)};
    find_last_uses(&fork, node);
    for (int side = 0; side < 2; side++) {
        Way *way = &fork.ways[side];
        *way = (Way){*decomposer, builder_at_end(b->program, branch->regions[side]), node, 0};
        way->decomposer.meanings =
            duplicate(context, decomposer->meanings, count, sizeof(Argument));
        way->decomposer.open_forks++;
        choose(&way->b, &way->decomposer, node, condition, side == 0);
    }
    do {
        int side = fork.ways[1].position < fork.ways[0].position;
        bool is_over = !fork.ways[side].next;
        Status status = is_over || step_outside(&fork)
                            ? STATUS_OK
                            : context_try(context, step_one_way, &(Step){&fork, &fork.ways[side]});
        context->location = location;
        context->subject = subject;
        if (is_over)
            fail(context,
                 "its branches give different ranks, and so do the results of its graph. "
                 "Export the model with that axis fixed, or reshape in place of squeezing");
        if (status == STATUS_FAILED) {
            node_remove(branch);
            return take_one_way(decomposer, b, node, condition, side == 1);
        }
    } while (!ways_agree(&fork));
    join_ways(&fork, b, branch);
    return fork.ways[0].next;
}
