/* Reads the attributes of a tree ensemble, and checks that they refer to each other soundly. */
#include "operators/onnx/ml/forest.h"

#include "support/table.h"

#include <string.h>

/* In the order of TreeEnsemble's numbers, which go on to BRANCH_MEMBER. */
static const struct {
    const char *name;
    int true_when;
} modes[] = {
    {"BRANCH_LEQ", IS_LESS | IS_EQUAL},
    {"BRANCH_LT", IS_LESS},
    {"BRANCH_GTE", IS_GREATER | IS_EQUAL},
    {"BRANCH_GT", IS_GREATER},
    {"BRANCH_EQ", IS_EQUAL},
    {"BRANCH_NEQ", IS_LESS | IS_GREATER | IS_MISSING},
};

const Array *forest_reals(Call *call, const char *name)
{
    const char *other = format_string(call->builder->context, "%s_as_tensor", name);
    return onnx_list_array(call, arg_given(call, other) ? other : name, DTYPE_F64);
}

static const void *items(Call *call, const Array *array, const char *name, int64_t count)
{
    if (array_count(array) != count)
        fail(call->builder->context, "`%s` has %lld items, but needs %lld", name,
             (long long)array_count(array), (long long)count);
    return array->data;
}

static const int64_t *integers(Call *call, const char *name, int64_t count)
{
    return items(call, onnx_list_array(call, name, DTYPE_I64), name, count);
}

static const double *reals(Call *call, const char *name, int64_t count)
{
    return items(call, forest_reals(call, name), name, count);
}

/* The nodes, with what the two forms have in common. */
static Forest read_splits(Call *call, const char *thresholds_name)
{
    static const char missing_name[] = "nodes_missing_value_tracks_true";
    arg_ignore(call, "nodes_hitrates");
    arg_ignore(call, "nodes_hitrates_as_tensor");
    int64_t count = array_count(onnx_list_array(call, "nodes_featureids", DTYPE_I64));
    const int64_t *features = integers(call, "nodes_featureids", count);
    const int64_t *if_false = integers(call, "nodes_falsenodeids", count);
    const int64_t *if_true = integers(call, "nodes_truenodeids", count);
    const double *thresholds = reals(call, thresholds_name, count);
    const int64_t *missing =
        arg_list(call, missing_name).count ? integers(call, missing_name, count) : NULL;
    Forest forest = {0};
    for (int64_t i = 0; i < count; i++)
        PUSH(call->builder->context, forest.nodes,
             (TreeNode){.feature = features[i],
                        .threshold = thresholds[i],
                        .true_when = missing && missing[i] ? IS_MISSING : 0,
                        .children = {if_false[i], if_true[i]}});
    return forest;
}

static void set_mode(Context *context, TreeNode *node, Argument mode)
{
    const char *name = mode.kind == ARGUMENT_STRING ? mode.string : "";
    node->is_leaf = !strcmp(name, "LEAF");
    for (size_t i = 0; !node->is_leaf; i++) {
        if (i == COUNT_OF(modes))
            fail(context, "a node has the unknown mode \"%s\"", name);
        if (!strcmp(name, modes[i].name)) {
            node->true_when |= modes[i].true_when;
            return;
        }
    }
}

static int64_t find_node(Context *context, const Forest *forest, const Table *by_id, int64_t tree,
                         int64_t id)
{
    const TreeNode *node = table_get(by_id, (int64_t[]){tree, id}, 2 * sizeof id);
    if (!node)
        fail(context, "tree %lld has no node %lld", (long long)tree, (long long)id);
    return node - forest->nodes.items;
}

/* A tree's root is its first node. */
Forest forest_from_ids(Call *call, const char *prefix)
{
    Context *context = call->builder->context;
    Forest forest = read_splits(call, "nodes_values");
    int64_t count = forest.nodes.count;
    const int64_t *trees = integers(call, "nodes_treeids", count);
    const int64_t *ids = integers(call, "nodes_nodeids", count);
    Argument names = arg_list(call, "nodes_modes");
    if (names.count != count)
        fail(context, "`nodes_modes` has %d items, but needs %lld", names.count, (long long)count);
    Table *by_id = table_new(context);
    for (int64_t i = 0; i < count; i++) {
        set_mode(context, &forest.nodes.items[i], names.items[i]);
        table_set(by_id, (int64_t[]){trees[i], ids[i]}, 2 * sizeof *ids, &forest.nodes.items[i]);
        if (!table_get(by_id, &trees[i], sizeof *trees))
            PUSH(context, forest.roots, i);
        table_set(by_id, &trees[i], sizeof *trees, trees);
    }
    for (int64_t i = 0; i < count; i++) {
        TreeNode *node = &forest.nodes.items[i];
        for (int side = 0; side < 2 && !node->is_leaf; side++)
            node->children[side] =
                find_node(context, &forest, by_id, trees[i], node->children[side]);
    }

    const Array *weights = forest_reals(call, format_string(context, "%s_weights", prefix));
    count = array_count(weights);
    trees = integers(call, format_string(context, "%s_treeids", prefix), count);
    ids = integers(call, format_string(context, "%s_nodeids", prefix), count);
    const int64_t *targets = integers(call, format_string(context, "%s_ids", prefix), count);
    for (int64_t i = 0; i < count; i++) {
        int64_t node = find_node(context, &forest, by_id, trees[i], ids[i]);
        if (forest.nodes.items[node].is_leaf)
            PUSH(context, forest.votes, (Vote){node, targets[i], ((double *)weights->data)[i]});
    }
    return forest;
}

static int64_t checked_position(Context *context, int64_t position, int64_t count)
{
    if (position < 0 || position >= count)
        fail(context, "it refers to item %lld of %lld", (long long)position, (long long)count);
    return position;
}

/* A test for a set becomes a chain of tests for its members. NaN ends each set in `members`. */
static void chain_members(Context *context, Forest *forest, int64_t at, const Array *members,
                          int64_t *next)
{
    const double *values = members->data;
    for (; *next < array_count(members) && !isnan(values[*next]); ++*next) {
        TreeNode rest = forest->nodes.items[at];
        forest->nodes.items[at].threshold = values[*next];
        forest->nodes.items[at].true_when |= IS_EQUAL;
        at = forest->nodes.items[at].children[0] = forest->nodes.count;
        PUSH(context, forest->nodes, rest);
    }
    ++*next;
}

Forest forest_from_positions(Call *call)
{
    Context *context = call->builder->context;
    Forest forest = read_splits(call, "nodes_splits");
    int64_t count = forest.nodes.count, leaves = array_count(forest_reals(call, "leaf_weights"));
    const double *weights = reals(call, "leaf_weights", leaves);
    const int64_t *targets = integers(call, "leaf_targetids", leaves);
    for (int64_t i = 0; i < leaves; i++) {
        PUSH(context, forest.nodes, (TreeNode){.is_leaf = true});
        PUSH(context, forest.votes, (Vote){count + i, targets[i], weights[i]});
    }
    const int64_t *ends[] = {integers(call, "nodes_falseleafs", count),
                             integers(call, "nodes_trueleafs", count)};
    const int64_t *numbers = integers(call, "nodes_modes", count);
    const Array *members = forest_reals(call, "membership_values");
    for (int64_t i = 0, next_member = 0; i < count; i++) {
        int64_t *children = forest.nodes.items[i].children;
        for (int side = 0; side < 2; side++)
            children[side] = ends[side][i]
                                 ? count + checked_position(context, children[side], leaves)
                                 : checked_position(context, children[side], count);
        if (checked_position(context, numbers[i], COUNT_OF(modes) + 1) < (int64_t)COUNT_OF(modes))
            forest.nodes.items[i].true_when |= modes[numbers[i]].true_when;
        else
            chain_members(context, &forest, i, members, &next_member);
    }
    const Array *roots = onnx_list_array(call, "tree_roots", DTYPE_I64);
    for (int64_t i = 0; i < array_count(roots); i++)
        PUSH(context, forest.roots, checked_position(context, ((int64_t *)roots->data)[i], count));
    return forest;
}
