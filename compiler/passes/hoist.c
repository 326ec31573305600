/* Moves costly work that is the same in every step out of its loop, with what it is made from.
 *
 * Such work then runs even if the step, or its branch, would not. So it must not rest on a check or
 * a condition that stays behind: after one that is the same in every step, only work that cannot
 * go out of range is moved. */
#include "passes/passes.h"

#include "ir/scopes.h"
#include "support/table.h"

typedef struct {
    Node *loop;
    Table *varying; /* values that stay inside */
    bool is_guarded;
} Hoisting;

typedef struct {
    const Node *loop;
    bool is_inside, is_dynamic;
} SizeFacts;

static void note_leaf(Size leaf, void *data)
{
    SizeFacts *facts = data;
    if (leaf->kind == SIZE_INDEX) {
        size_visit_leaves(leaf->operands[0], note_leaf, facts);
        return;
    }
    facts->is_dynamic = true;
    facts->is_inside |= size_is_inside(leaf, facts->loop);
}

static void note_size(Size size, void *facts)
{
    size_visit_leaves(size, note_leaf, facts);
}

static bool is_invariant(const Hoisting *h, const Node *node)
{
    for (int i = 0; i < node->operand_count; i++)
        if (table_get_pointer(h->varying, node->operands[i]))
            return false;
    return true;
}

static bool can_move(const Hoisting *h, const Node *node)
{
    if (node->region_count || node->symbol_count || op_info(node->op)->has_effect ||
        node->op == OP_RANDOM || node->op == OP_EXTERNAL || !is_invariant(h, node))
        return false;
    SizeFacts facts = {.loop = h->loop};
    node_visit_sizes(node, note_size, &facts);
    for (int i = 0; i < node->operand_count; i++)
        for (int axis = 0; axis < node->operands[i]->shape.rank; axis++)
            note_size(node->operands[i]->shape.dims[axis], &facts);
    bool has_indices =
        (node->op == OP_GATHER || node->op == OP_SCATTER) && node->attributes.size_count;
    return !facts.is_inside && !has_indices && !(h->is_guarded && facts.is_dynamic);
}

/* Cheap work is fused into its users, and would only take memory outside. */
static bool is_costly(const Node *node)
{
    if (node->op == OP_ELEMENTWISE)
        return element_info(node->attributes.element)->cost >= element_info(ELEMENT_SQRT)->cost;
    return node->op == OP_CONTRACT || node->op == OP_REDUCE || node->op == OP_SCAN ||
           node->op == OP_SORT || node->op == OP_FFT;
}

static void move_out(const Hoisting *h, Node *node)
{
    if (!node || !region_is_inside(node->parent, h->loop))
        return;
    for (int i = 0; i < node->operand_count; i++)
        move_out(h, node->operands[i]->node);
    node_remove(node);
    node_insert(node, h->loop->parent, h->loop);
}

/* Whether a condition says something of the sizes outside the loop. */
static bool guards_outer_sizes(const Hoisting *h, Size condition)
{
    bool found = false;
    for (int i = 0; condition->kind == SIZE_PRODUCT && i < condition->count; i++)
        found |= guards_outer_sizes(h, condition->operands[i]);
    return found || !size_is_inside(condition, h->loop);
}

static void hoist_from(Hoisting *h, const Region *region)
{
    Context *context = h->loop->symbols[0]->context;
    for (int i = 0; i < region->parameters.count; i++)
        table_set_pointer(h->varying, region->parameters.items[i], context);
    FOR_EACH_NODE (node, region) {
        if (node->op == OP_CHECK && size_truth(node->attributes.size) == REFUTED)
            return;
        bool was_guarded = h->is_guarded;
        if (node->op == OP_CHECK || node->op == OP_IF)
            h->is_guarded |= guards_outer_sizes(h, node->attributes.size);
        for (int i = 0; node->op == OP_IF && i < 2; i++)
            hoist_from(h, node->regions[i]);
        h->is_guarded = node->op == OP_IF ? was_guarded : h->is_guarded;
        if (!can_move(h, node))
            for (int i = 0; i < node->result_count; i++)
                table_set_pointer(h->varying, node->results[i], context);
        else if (is_costly(node))
            move_out(h, node);
    }
}

static void hoist_in(Context *context, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            hoist_in(context, node->regions[i]);
        if (node->op == OP_LOOP)
            hoist_from(&(Hoisting){node, table_new(context), false}, node->regions[0]);
    }
}

void hoist(Program *program)
{
    for (int i = 0; i < program->functions.count; i++)
        hoist_in(program->context, program->functions.items[i]->body);
}
