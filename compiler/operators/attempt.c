/* Whether operators would raise in eager, for Python's `try`. Their checks become a condition, and
 * whatever a later check needs is computed only if the earlier ones hold. */
#include "operators/apply.h"
#include "operators/regions.h"

/* The other kinds say that the library was not compiled for this run, and must still fail it. */
static bool raises_in_eager(const Node *node)
{
    CheckKind kind = node->attributes.check;
    return node->op == OP_CHECK && (kind == CHECK_SIZE_MISMATCH || kind == CHECK_INDEX ||
                                    kind == CHECK_DIVISION || kind == CHECK_ASSERTION);
}

static void remove_outer_writes(const Region *region, int first_value)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            remove_outer_writes(node->regions[i], first_value);
        if (node->op == OP_WRITE && view_base(node->operands[0])->id < first_value)
            node_remove(node);
    }
}

/* Empties `attempt` into `b`. */
static Size move_checks(Builder *b, const Region *attempt)
{
    Size holds = ir_size(b, 1);
    while (attempt->first) {
        Node *node = attempt->first;
        if (!raises_in_eager(node) && !size_is(holds, 1)) {
            Node *branch = ir_if_begin(b, holds);
            Builder inner = builder_at_end(b->program, branch->regions[0]);
            return ir_if_merge_size(b, branch, move_checks(&inner, attempt), ir_size(b, 0));
        }
        node_remove(node);
        if (raises_in_eager(node))
            holds = size_and(holds, node->attributes.size);
        else
            node_insert(node, b->region, b->before);
    }
    return holds;
}

Size build_attempt(Builder *b, RegionBuilder build, void *data)
{
    int first_value = b->program->value_count;
    Node *holder = ir_if_begin(b, ir_size(b, 1));
    Builder inner = builder_at_end(b->program, holder->regions[0]);
    Region *attempt = inner.region;
    attempt->is_attempt = true;
    Argument unused;
    bool may_pass = build_region(&inner, build, argument_list(b, 0, NULL), data, &unused);
    node_remove(holder);
    if (!may_pass && !raises_in_eager(attempt->failure))
        fail_like_region(b, attempt);
    if (!may_pass)
        return ir_size(b, 0);
    while (attempt->last && !raises_in_eager(attempt->last))
        node_remove(attempt->last);
    remove_outer_writes(attempt, first_value);
    return move_checks(b, attempt);
}
