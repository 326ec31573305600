/* The tree ensembles of ai.onnx.ml. Every row walks every tree at once, a level at each step of a
 * loop, by looking its node up in tables. Leaves are numbered first, and lead to themselves. */
#include "operators/onnx/ml/forest.h"

/* The longest way from a root to a leaf. Nodes may be shared, but none may lead back to itself. */
static int64_t forest_depth(Context *context, const Forest *forest)
{
    int count = forest->nodes.count;
    int64_t *parents = NEW_ARRAY(context, int64_t, count), deepest = 0;
    int64_t *depths = NEW_ARRAY(context, int64_t, count);
    for (int i = 0; i < count; i++)
        for (int side = 0; side < 2 && !forest->nodes.items[i].is_leaf; side++)
            parents[forest->nodes.items[i].children[side]]++;
    LIST(int64_t) ready = {0};
    for (int i = 0; i < count; i++)
        if (!parents[i])
            PUSH(context, ready, i);
    for (int i = 0; i < ready.count; i++) {
        int64_t at = ready.items[i];
        deepest = max_int(deepest, depths[at]);
        for (int side = 0; side < 2 && !forest->nodes.items[at].is_leaf; side++) {
            int64_t child = forest->nodes.items[at].children[side];
            depths[child] = max_int(depths[child], depths[at] + 1);
            if (!--parents[child])
                PUSH(context, ready, child);
        }
    }
    if (ready.count < count)
        fail(context, "one of its trees leads back to an earlier node");
    return deepest;
}

typedef struct {
    int64_t *numbers; /* each node's place in the tables */
    int64_t leaves;
} Numbering;

static Numbering number_nodes(Context *context, const Forest *forest)
{
    Numbering n = {NEW_ARRAY(context, int64_t, forest->nodes.count), 0};
    for (int i = 0; i < forest->nodes.count; i++)
        if (forest->nodes.items[i].is_leaf)
            n.numbers[i] = n.leaves++;
    for (int64_t i = 0, next = n.leaves; i < forest->nodes.count; i++)
        if (!forest->nodes.items[i].is_leaf)
            n.numbers[i] = next++;
    return n;
}

static Array integer_table(Context *context, int64_t count, int64_t limit)
{
    DType dtype = limit <= UINT8_MAX + 1    ? DTYPE_U8
                  : limit <= UINT16_MAX + 1 ? DTYPE_U16
                                            : DTYPE_I32;
    return array_new(context, dtype, 1, &count);
}

static void store(Array table, int64_t index, int64_t number)
{
    scalar_store(table.dtype, table.data, index, (Scalar){.integer = number});
}

/* A vector's elements at indices that are known to be within it. */
static Value *look_up(Builder *b, Array table, Value *indices)
{
    Size extent = ir_size(b, table.dims[0]);
    Map map = {.rank = 1, .index = {size_index(indices->shape.rank, extent)}};
    return ir_gather(b, ir_array(b, table), indices->shape, &map, 1, &indices, &extent);
}

/* One of the flags IS_LESS and so on. */
static Value *outcome(Builder *b, Value *x, Value *threshold)
{
    Value *flag = ir_integer(b, DTYPE_I32, IS_MISSING);
    flag = number_if(b, ir_lt(b, threshold, x), IS_GREATER, flag);
    flag = number_if(b, ir_eq(b, x, threshold), IS_EQUAL, flag);
    return number_if(b, ir_lt(b, x, threshold), IS_LESS, flag);
}

/* The leaf that each row reaches in each tree. */
static Value *reached_leaves(Builder *b, const Forest *forest, Numbering n, Value *x)
{
    int64_t count = forest->nodes.count, widest = 0;
    DType dtype = x->dtype;
    for (int i = 0; i < count; i++) {
        const TreeNode *node = &forest->nodes.items[i];
        if (!node->is_leaf && (node->feature < 0 || node->feature >= INT32_MAX))
            fail(b->context, "a node tests feature %lld", (long long)node->feature);
        widest = max_int(widest, node->is_leaf ? 0 : node->feature);
        dtype = node->is_leaf || node->threshold == (float)node->threshold ? dtype : DTYPE_F64;
    }
    ir_check(b, size_less(ir_size(b, widest), last_size(x)), CHECK_SIZE_MISMATCH,
             "it tests feature %lld, but its input has %s", (long long)widest,
             size_text(last_size(x)));
    Array features = integer_table(b->context, count, widest + 1);
    Array tests = array_new(b->context, DTYPE_U8, 1, &count);
    Array thresholds = array_new(b->context, dtype, 1, &count);
    Array children = integer_table(b->context, 2 * count, count);
    for (int i = 0; i < count; i++) {
        const TreeNode *node = &forest->nodes.items[i];
        int64_t at = n.numbers[i];
        store(features, at, node->is_leaf ? 0 : node->feature);
        store(tests, at, node->true_when);
        scalar_store(dtype, thresholds.data, at, scalar_from_double(dtype, node->threshold));
        for (int side = 0; side < 2; side++)
            store(children, 2 * at + side, node->is_leaf ? at : n.numbers[node->children[side]]);
    }
    Array roots = array_new(b->context, DTYPE_I32, 1, &(int64_t){forest->roots.count});
    for (int i = 0; i < forest->roots.count; i++)
        store(roots, i, n.numbers[forest->roots.items[i]]);

    x = ir_cast(b, x, dtype);
    Shape walks = {2, {x->shape.dims[0], ir_size(b, forest->roots.count)}};
    Value *at = ir_broadcast(b, ir_array(b, roots), walks);
    Repeat level = repeat_begin(b, ir_size(b, forest_depth(b->context, forest)), 1, &at);
    Builder *in = &level.body;
    Value *found =
        outcome(in, take_along(in, x, 1, look_up(in, features, at)), look_up(in, thresholds, at));
    Value *side = at_most(in, ir_and(in, ir_cast(in, look_up(in, tests, at), DTYPE_I32), found), 1);
    at = ir_cast(in, look_up(in, children, ir_add(in, ir_add(in, at, at), side)), DTYPE_I32);
    repeat_finish(b, &level);
    return at;
}

/* The leaves' weights for each row and target, combined by ADD, MIN or MAX in the type `wide`. A
 * target that no leaf votes for gets 0. */
static Value *combined_votes(Builder *b, const Forest *forest, Value *x, int64_t targets,
                             ElementOp op, DType wide)
{
    Numbering n = number_nodes(b->context, forest);
    if (!forest->roots.count || !n.leaves)
        fail(b->context, "it has no trees");
    Array table = array_new(b->context, x->dtype, 2, (int64_t[]){n.leaves, targets});
    Scalar none = element_identity(op, table.dtype);
    for (int64_t i = 0; i < array_count(&table); i++)
        scalar_store(table.dtype, table.data, i, none);
    for (int i = 0; i < forest->votes.count; i++) {
        Vote vote = forest->votes.items[i];
        if (vote.target < 0 || vote.target >= targets)
            fail(b->context, "a leaf votes for target %lld of %lld", (long long)vote.target,
                 (long long)targets);
        int64_t at = n.numbers[vote.node] * targets + vote.target;
        Scalar both[] = {scalar_load(table.dtype, table.data, at),
                         scalar_from_double(table.dtype, vote.weight)};
        scalar_store(table.dtype, table.data, at,
                     element_apply(op, table.dtype, table.dtype, both));
    }

    Value *leaves = ir_unsqueeze(b, reached_leaves(b, forest, n, x), 2);
    Shape shape = {3, {leaves->shape.dims[0], leaves->shape.dims[1], ir_size(b, targets)}};
    Size extent = ir_size(b, n.leaves);
    Map map = {.rank = 2, .index = {size_index(3, extent), size_index(2, shape.dims[2])}};
    Value *votes = ir_gather(b, ir_array(b, table), shape, &map, 1, &leaves, &extent);
    Value *y = ir_drop_axes(b, ir_reduce(b, op, ir_cast(b, votes, wide), axis_bit(1)), axis_bit(1));
    return ir_cast(b, op == ELEMENT_ADD ? y : number_if(b, equals(b, y, none.real), 0, y),
                   x->dtype);
}

enum { AVERAGE, SUM, LEAST, MOST };

static Value *aggregate(Builder *b, Call *call, const Forest *forest, int function)
{
    static const ElementOp ops[] = {ELEMENT_ADD, ELEMENT_ADD, ELEMENT_MIN, ELEMENT_MAX};
    Value *x = ml_rows(call, true);
    Value *y =
        combined_votes(b, forest, x, onnx_positive(call, "n_targets"), ops[function], x->dtype);
    return function == AVERAGE ? over(b, y, forest->roots.count) : y;
}

static Value *ensemble(Builder *b, Call *call)
{
    Forest forest = forest_from_positions(call);
    int function = wrap_axis(b, arg_int_or(call, "aggregate_function", SUM), MOST + 1);
    return ml_transform(b, call, ml_post(call), aggregate(b, call, &forest, function));
}

static Value *plus_base(Builder *b, Value *scores, Array base)
{
    if (!base.dims[0])
        return scores;
    return ir_add(b, scores,
                  ir_broadcast(b, ir_cast(b, ir_array(b, base), scores->dtype), scores->shape));
}

static Value *regressor(Builder *b, Call *call)
{
    static const char *const functions[] = {"AVERAGE", "SUM", "MIN", "MAX", NULL};
    Forest forest = forest_from_ids(call, "target");
    int function = arg_given(call, "aggregate_function")
                       ? arg_choice(call, "aggregate_function", functions)
                       : SUM;
    Value *y =
        plus_base(b, aggregate(b, call, &forest, function), *forest_reals(call, "base_values"));
    return ir_cast(b, ml_transform(b, call, ml_post(call), y), DTYPE_F32);
}

/* Votes are summed in float64, so that a tie stays a tie in whatever order they are added.
 *
 * With two classes the leaves may all vote for one, and that is the score of the second: a chance
 * if no weight is negative, and otherwise a margin. */
static Argument classifier(Builder *b, Call *call)
{
    Value *labels = ml_labels(call, "classlabels_int64s"), *x = ml_rows(call, true);
    Forest forest = forest_from_ids(call, "class");
    Array base = *forest_reals(call, "base_values");
    Post post = ml_post(call);
    bool has_one_score = size_is(last_size(labels), 2), is_chance = post == POST_NONE;
    for (int i = 0; i < forest.votes.count; i++) {
        has_one_score &= forest.votes.items[i].target == forest.votes.items[0].target;
        is_chance &= forest.votes.items[i].weight >= 0;
    }
    for (int i = 0; has_one_score && i < forest.votes.count; i++)
        forest.votes.items[i].target = 0;
    base.dims[0] = has_one_score ? min_int(base.dims[0], 1) : base.dims[0];
    int64_t count = has_one_score ? 1 : last_size(labels)->value;
    Value *scores =
        plus_base(b, combined_votes(b, &forest, x, count, ELEMENT_ADD, DTYPE_F64), base);
    if (has_one_score)
        scores = ml_pair(b, subtract_from(b, is_chance, scores), scores);
    return OUTPUTS(call, ml_best_label(b, labels, scores),
                   ir_cast(b, ml_transform(b, call, post, scores), DTYPE_F32));
}

static const Operator rows[] = {
    ML("TreeEnsemble", ensemble),
    ML("TreeEnsembleRegressor", regressor),
    ML_MANY("TreeEnsembleClassifier", classifier),
};
OPERATOR_GROUP(onnx_ml_trees, rows);
