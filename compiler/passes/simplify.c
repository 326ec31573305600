/* Rewrites a pure program to a fixed point. Each round walks it once, applying the rules in
 * simplify/ and merging equal nodes. Constants are computed only when the rules have come to rest,
 * so that a weight is copied once however many operations fold into it. */
#include "passes/passes.h"

#include "passes/simplify/rules.h"

Facts *facts_of(Simplifier *s, const Value *value)
{
    while (s->facts.count <= value->id)
        PUSH(s->program->context, s->facts, (Facts){0});
    return &s->facts.items[value->id];
}

void replace_value(Simplifier *s, Value *old, Value *replacement)
{
    int uses = facts_of(s, old)->uses;
    facts_of(s, replacement)->uses += uses;
    value_replace(old, replacement);
}

static void note_uses(Simplifier *s, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->operand_count; i++)
            facts_of(s, node->operands[i])->uses++;
        for (int i = 0; i < node->region_count; i++)
            note_uses(s, node->regions[i]);
    }
    for (int i = 0; i < region->yields.count; i++)
        facts_of(s, region->yields.items[i])->uses++;
}

static Value *apply_rules(Simplifier *s, Builder *b, Node *node)
{
    if (node->result_count != 1 || node->symbol_count || op_info(node->op)->has_effect ||
        node->region_count || node->op == OP_EXTERNAL || node->op == OP_FILL)
        return NULL;
    const Value *result = node->results[0];
    if (node->op == OP_CONSTANT && node->attributes.constant->is_state)
        return NULL;
    if (shape_is_empty(&result->shape))
        return ir_fill(b, result->dtype, result->shape, (Scalar){0});
    Value *simpler;
    switch (node->op) {
    case OP_CONSTANT:
        return simplify_constant(b, node);
    case OP_IOTA:
        return size_is_constant(node->attributes.size)
                   ? ir_iota(b, result->shape, node->attributes.size)
                   : NULL;
    case OP_ELEMENTWISE:
        simpler = simplify_elementwise(b, node);
        simpler = simpler ? simpler : centre_on_element(b, node);
        simpler = simpler ? simpler : compute_before_slice(s, b, node);
        return simpler ? simpler : fold_scale_after(s, b, node);
    case OP_REDUCE:
        simpler = simplify_reduce(b, node);
        return simpler ? simpler : reduce_before_stack(s, b, node);
    case OP_MAP:
        simpler = simplify_map(b, node);
        return simpler ? simpler : shorten_sort(s, b, node);
    case OP_GATHER:
        return simplify_gather(b, node);
    case OP_SCATTER:
        return simplify_scatter(s, b, node);
    case OP_CONTRACT:
        enforce_caps(s, node);
        simpler = simplify_contract(b, node);
        simpler = simpler ? simpler : fold_scale_before(s, b, node);
        return simpler ? simpler : contract_before_slice(s, b, node);
    default:
        return NULL;
    }
}

static bool replace_node(Simplifier *s, Builder *b, Node *node)
{
    Value *simpler = apply_rules(s, b, node);
    if (simpler)
        replace_value(s, node->results[0], simpler);
    return simpler || simplify_control(s, b, node) || merge_with_earlier(s, b, node);
}

static void simplify_region(Simplifier *s, Region *region)
{
    for (Node *node = region->first; node;) {
        Node *previous = node->previous;
        Builder b = builder_before(s->program, node);
        b.context->location = node->location;
        node_resolve(node);
        apply_bindings(s, &b, node);
        if (replace_node(s, &b, node)) {
            node_remove(node);
            node = previous ? previous->next : region->first;
            s->has_changed = true;
            continue;
        }
        for (int i = 0; i < node->region_count; i++)
            simplify_region(s, node->regions[i]);
        note_constness(s, node);
        node = node->next;
    }
    for (int i = 0; i < region->yields.count; i++)
        region->yields.items[i] = value_resolve(region->yields.items[i]);
    apply_bindings_to_yields(s, region);
}

void simplify(Program *program)
{
    /* An earlier pass may have narrowed a symbol, and equal sizes must be spelled alike again. */
    Simplifier s = {.program = program, .has_narrowed = true};
    do {
        prune(program);
        s.facts.count = 0;
        bool rebuilds_sizes = s.has_narrowed;
        s.has_changed = s.has_narrowed = false;
        for (int i = 0; i < program->functions.count; i++) {
            Region *body = program->functions.items[i]->body;
            s.known = table_new(program->context);
            s.bindings = rebuilds_sizes ? table_new(program->context) : NULL;
            note_uses(&s, body);
            simplify_region(&s, body);
        }
        bool is_at_rest = !s.has_changed;
        for (int i = 0; is_at_rest && i < program->functions.count; i++)
            s.has_changed |= fold_constants(&s, program->functions.items[i]->body);
    } while (s.has_changed);
    program->context->location = NULL;
}
