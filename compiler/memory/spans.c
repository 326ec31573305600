/* Puts the nodes in a row, counts the bytes that are live at each, and for each root gathers the
 * chain of producers that could join it. */
#include "cost/estimate.h"
#include "ir/value_facts.h"
#include "memory/span_search.h"
#include "schedule/bands.h"

#include <math.h>
#include <string.h>

static const Formula *formula_at(const Search *s, const Node *node)
{
    return node->result_count ? s->stored[node->results[0]->id].formula : NULL;
}

static double whole_cycles(const Search *s, const Formula *formula)
{
    Box whole = box_whole(s->context, &formula->domain->shape);
    return box_cycles(s->schedule->target, formula, &whole);
}

static double solo_cycles(const Search *s, const Node *node)
{
    const Formula *formula = formula_at(s, node);
    return formula ? root_cycles(s, formula) + whole_cycles(s, formula) : 0;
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
        link.live_bytes += arena_bytes_of(root->root->dtype, &root->root->shape);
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

/* The formula of the sum alone, if it is much longer than its result and the tail, which will be a
 * kernel of its own, reads nothing that it does. */
static Formula *sum_to_carry(const Search *s, const Formula *formula)
{
    if (!formula->sum || formula->runs || formula->is_ordered || !formula->summed.count ||
        formula->block_sum)
        return NULL;
    bool shrinks = false;
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = formula->terms.items[i];
        if (!term->source || !term->is_summed)
            continue;
        shrinks |= s->bytes[term->source->id] >
                   2 * arena_bytes_of(formula->sum->dtype, &formula->sum_value->shape);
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
        double bytes = node->region_count ? 0 : place->live_bytes + routine_bytes(s, node);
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
            s->bytes[carried->id] = arena_bytes_of(carried->dtype, &carried->shape);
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
                s->bytes[result->id] = arena_bytes_of(result->dtype, &result->shape);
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
