/* Decides each `reshape`, `contiguous` and `as_strided`: it becomes a view where eager's result
 * would be an alias, and a fresh copy elsewhere.
 *
 * A copy of dynamic size may be an alias for some sizes, such as 1. That is left open unless a
 * write could show the difference, and only then checked at run time. */
#include "passes/passes.h"

#include "ir/builder.h"
#include "ir/strides.h"
#include "passes/aliases.h"
#include "support/table.h"

static bool is_undecided(const Node *node)
{
    return node->op == OP_RESHAPE || node->op == OP_CONTIGUOUS;
}

static bool observes_strides(const Region *region)
{
    FOR_EACH_NODE (node, region) {
        if (node->op == OP_WRITE || node->op == OP_AS_STRIDED)
            return true;
        for (int i = 0; i < node->region_count; i++)
            if (observes_strides(node->regions[i]))
                return true;
    }
    return false;
}

static void make_view(Builder *b, Node *node, Value *source, const Map *map)
{
    node->op = OP_VIEW;
    node->operands[0] = source;
    node->attributes = (Attributes){.maps = {ir_keep_map(b, map)}};
}

static void decide(Builder *b, Node *node, bool is_alias)
{
    Value *x = node->operands[0];
    Shape shape = node->results[0]->shape;
    Map map =
        node->op == OP_RESHAPE ? map_reshape(b->context, &x->shape, &shape) : map_identity(&shape);
    if (is_alias) {
        make_view(b, node, x, &map);
        return;
    }
    node->op = OP_FRESH;
    node->operands[0] = ir_map(b, x, shape, &map);
}

static Value *decide_as_alias(Builder *b, Node *node, void *data)
{
    (void)data;
    if (is_undecided(node))
        decide(b, node, true);
    return NULL;
}

static void require_known_strides(Builder *b, const Node *node)
{
    const Node *source = node->operands[0]->strides->varies_with;
    if (source)
        fail(b->context,
             "what this shares with its argument depends on the argument's strides, which differ "
             "between the paths of %s. "
             "Call .contiguous() on what each path gives",
             control_flow_text(b->context, source));
}

/* A root, or its whole storage as a vector of another type. */
static Value *storage_as(Builder *b, Value *root, DType dtype)
{
    if (root->dtype == dtype)
        return root;
    Size count = shape_count(b->context, &root->shape);
    Map map = strides_locate(b->program, root, size_index(0, count));
    return ir_view_bytes_as(b, ir_view(b, root, shape_of(1, &count), &map), dtype);
}

static void decide_as_strided(Builder *b, Node *node)
{
    require_known_strides(b, node);
    const Shape *shape = &node->results[0]->shape;
    const Strides *strides = node->results[0]->strides;
    Value *root = storage_as(b, view_root(node->operands[0]), node->results[0]->dtype);
    Size position = strides->offset, last = strides->offset;
    Size fits = size_nonnegative(strides->offset);
    for (int axis = 0; axis < shape->rank; axis++) {
        Size stride = strides->strides[axis];
        position = size_add(position, size_mul(stride, size_index(axis, shape->dims[axis])));
        last = size_add(last, size_mul(stride, size_add_int(shape->dims[axis], -1)));
        fits = size_and(fits, size_nonnegative(stride));
    }
    Size count = shape_count(b->context, &root->shape);
    fits = size_and(fits, size_less(last, count));
    ir_check(b, size_or(fits, size_equal(shape_count(b->context, shape), ir_size(b, 0))),
             CHECK_INDEX, "as_strided reaches element %s of a storage that has %s", size_text(last),
             size_text(count));
    Map map = strides_locate(b->program, root, position);
    make_view(b, node, root, &map);
}

static void forget_strides(const Node *node)
{
    for (int i = 0; i < node->result_count; i++)
        node->results[i]->strides = NULL;
    for (int r = 0; r < node->region_count; r++)
        FOR_EACH_NODE (inner, node->regions[r])
            forget_strides(inner);
}

static void enter_loops(Program *program, const Region *region);

/* Every step sees the strides that the loop was given, unless one is found to change them. */
static void enter_loop(Program *program, const Node *loop)
{
    Value *const *parameters = loop->regions[0]->parameters.items;
    for (int i = 0; i < loop->result_count; i++)
        parameters[i]->strides = value_strides(program, loop->operands[i + 1]);
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        forget_strides(loop);
        enter_loops(program, loop->regions[0]);
        for (int i = 0; i < loop->result_count; i++) {
            if (!value_strides(program, loop->results[i])->varies_with ||
                parameters[i]->strides->varies_with)
                continue;
            Strides *doubtful =
                duplicate(program->context, parameters[i]->strides, 1, sizeof(Strides));
            doubtful->varies_with = loop;
            parameters[i]->strides = doubtful;
            has_changed = true;
        }
    }
}

static void enter_loops(Program *program, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        if (node->op == OP_LOOP)
            enter_loop(program, node);
        for (int r = 0; node->op == OP_IF && r < 2; r++)
            enter_loops(program, node->regions[r]);
    }
}

static Value *decide_if_certain(Builder *b, Node *node, void *data)
{
    (void)data;
    if (!is_undecided(node) && node->op != OP_AS_STRIDED)
        return NULL;
    value_strides(b->program, node->results[0]);
    if (node->op == OP_AS_STRIDED)
        decide_as_strided(b, node);
    else if (node->operands[0]->strides->varies_with)
        return NULL;
    else if (strides_allow_alias(b->program, node))
        decide(b, node, true);
    else if (shape_is_static(&node->operands[0]->shape) &&
             size_truth(strides_alias_condition(b->program, node)) == REFUTED)
        decide(b, node, false);
    return NULL;
}

static Value *decide_the_rest(Builder *b, Node *node, void *observed)
{
    bool is_observed = is_undecided(node) && table_get_pointer(observed, node);
    if (is_observed)
        require_known_strides(b, node);
    if (is_undecided(node))
        decide(b, node,
               is_observed && ir_decide(b, strides_alias_condition(b->program, node), false,
                                        "does this result share memory with its argument? "
                                        "One of them is written later, so add .clone()"));
    return NULL;
}

/* Strides have no more use, and the operands that only gave them should not stay alive. */
static Value *forget_format(Builder *b, Node *node, void *data)
{
    (void)b;
    (void)data;
    if (node->op == OP_FRESH) {
        node->operand_count = 1;
        node->attributes = (Attributes){0};
    }
    return NULL;
}

void propagate_strides(Program *program)
{
    for (int i = 0; i < program->functions.count; i++) {
        const Function *function = program->functions.items[i];
        if (observes_strides(function->body)) {
            enter_loops(program, function->body);
            region_rewrite(program, function->body, decide_if_certain, NULL);
            region_rewrite(program, function->body, decide_the_rest,
                           find_aliases(program, function).deciders);
        } else {
            region_rewrite(program, function->body, decide_as_alias, NULL);
        }
        region_rewrite(program, function->body, forget_format, NULL);
    }
    program->stage = STAGE_STRIDED;
}
