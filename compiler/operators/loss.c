/* The loss functions and distances of torch.nn.functional. */
#include "operators/pointwise.h"

enum { REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM };

static Value *sum_all(Builder *b, Value *x)
{
    uint32_t axes = axes_between(0, x->shape.rank);
    return ir_drop_axes(b, sum_over(b, x, axes), axes);
}

/* A mean divides by `total_weight`, or without one by the count. */
static Value *reduce_loss(Builder *b, Call *call, Value *losses, Value *total_weight)
{
    int64_t reduction = arg_int_or(call, "reduction", REDUCTION_MEAN);
    if (reduction == REDUCTION_NONE)
        return losses;
    if (reduction == REDUCTION_SUM)
        return sum_all(b, losses);
    if (!total_weight)
        total_weight = size_as(b, shape_count(b->context, &losses->shape), losses->dtype);
    return ir_div(b, sum_all(b, losses), total_weight);
}

static Value *decompose_loss(Builder *b, Call *call)
{
    return reduce_loss(b, call, decompose_pointwise(b, call).value, NULL);
}

static Value *absolute_error(Builder *b, Value *x, Value *target)
{
    return ir_abs(b, ir_sub(b, x, target));
}

static Value *squared_error(Builder *b, Value *x, Value *target)
{
    return square(b, ir_sub(b, x, target));
}

static Value *smooth_error(Builder *b, Value *const *x, double knee)
{
    Value *error = absolute_error(b, x[0], x[1]);
    Value *near = times(b, square(b, error), 0.5 / knee);
    Value *far = plus(b, error, -0.5 * knee);
    return ir_select(b, below(b, error, knee), near, far);
}

static Value *smooth_l1(Builder *b, Call *call, Value *const *x)
{
    return smooth_error(b, x, arg_float_or(call, "beta", 1));
}

static Value *huber(Builder *b, Call *call, Value *const *x)
{
    return times_arg(call, smooth_error(b, x, arg_float_or(call, "delta", 1)), "delta");
}

static Value *soft_margin(Builder *b, Value *x, Value *target)
{
    return ir_log1p(b, ir_exp(b, ir_neg(b, ir_mul(b, x, target))));
}

static Value *binary_entropy(Builder *b, Call *call, Value *const *x)
{
    Value *if_true = ir_mul(b, x[1], at_least(b, ir_log(b, x[0]), -100));
    Value *log_false = at_least(b, ir_log1p(b, ir_neg(b, x[0])), -100);
    return times_arg(call, ir_sub(b, ir_mul(b, plus(b, x[1], -1), log_false), if_true), "weight");
}

static Value *binary_entropy_of_logits(Builder *b, Call *call, Value *const *x)
{
    Value *log_true = log_sigmoid(b, x[0]);
    if (arg_given(call, "pos_weight")) {
        Value *extra = plus(b, arg_as_or(call, "pos_weight", x[0]->dtype, 1), -1);
        log_true = ir_mul(b, log_true, plus(b, ir_mul(b, extra, x[1]), 1));
    }
    return times_arg(call, ir_sub(b, ir_mul(b, subtract_from(b, 1, x[1]), x[0]), log_true),
                     "weight");
}

static Value *divergence(Builder *b, Call *call, Value *const *x)
{
    if (arg_bool_or(call, "log_target", false)) {
        Value *target = ir_exp(b, x[1]);
        return ir_mul(b, target, ir_sub(b, x[1], x[0]));
    }
    Value *entropy = x_log_y(b, x[1], x[1]);
    return ir_sub(b, entropy, ir_mul(b, x[1], x[0]));
}

static Value *poisson(Builder *b, Call *call, Value *const *x)
{
    double eps = arg_float_or(call, "eps", 1e-8);
    bool is_log = arg_bool_or(call, "log_input", true);
    Value *rate = is_log ? ir_exp(b, x[0]) : x[0];
    Value *loss = ir_sub(b, rate, ir_mul(b, x[1], is_log ? x[0] : ir_log(b, plus(b, x[0], eps))));
    if (!arg_bool_or(call, "full", false))
        return loss;
    Value *stirling = ir_mul(b, x[1], plus(b, ir_log(b, x[1]), -1));
    stirling = ir_add(b, stirling, times(b, ir_log(b, times(b, x[1], 2 * M_PI)), 0.5));
    return ir_add(b, loss, only_if(b, above(b, x[1], 1), stirling));
}

static Value *margin_ranking(Builder *b, Call *call, Value *const *x)
{
    Value *lead = ir_mul(b, x[2], ir_sub(b, x[0], x[1]));
    return at_least(b, subtract_from(b, arg_float_or(call, "margin", 0), lead), 0);
}

static Value *hinge_embedding(Builder *b, Call *call, Value *const *x)
{
    Value *apart = at_least(b, subtract_from(b, arg_float_or(call, "margin", 1), x[0]), 0);
    apart = number_if(b, equals(b, x[1], 1), 0, apart);
    return ir_add(b, apart, number_if(b, equals(b, x[1], -1), 0, x[0]));
}

static Value *arg_floats(Call *call, const char *name)
{
    Value *x = arg_tensor(call, name);
    return ir_cast(call->builder, x, floating_dtype(x->dtype));
}

static Value *sum_last(Builder *b, Value *x)
{
    return x->shape.rank ? ir_drop_axes(b, sum_over(b, x, axis_bit(x->shape.rank - 1)),
                                        axis_bit(x->shape.rank - 1))
                         : x;
}

static Value *decompose_cosine_embedding(Builder *b, Call *call)
{
    const double eps = 1e-12;
    Value *x = arg_floats(call, "input1");
    Value *y = arg_as_or(call, "input2", x->dtype, 0);
    Value *target = arg_as_or(call, "target", x->dtype, 0);
    Value *norms = plus(b, sum_last(b, square(b, x)), eps);
    norms = ir_sqrt(b, ir_mul(b, norms, plus(b, sum_last(b, square(b, y)), eps)));
    Value *cosine = ir_div(b, sum_last(b, ir_mul(b, x, y)), norms);
    Value *apart = at_least(b, plus(b, cosine, -arg_float_or(call, "margin", 0)), 0);
    apart = only_if(b, equals(b, target, -1), apart);
    Value *together = subtract_from(b, 1, cosine);
    return reduce_loss(b, call, ir_select(b, equals(b, target, 1), together, apart), NULL);
}

static Value *decompose_cosine_similarity(Builder *b, Call *call)
{
    Value *x[] = {arg_floats(call, "x1"), arg_floats(call, "x2")};
    DType dtype = promote_types(x[0]->dtype, x[1]->dtype);
    Shape shape = ir_broadcast_shapes(b, &x[0]->shape, &x[1]->shape);
    int axis = wrap_axis(b, arg_int_or(call, "dim", 1), shape.rank);
    uint32_t axes = shape.rank ? axis_bit(axis) : 0;
    for (int i = 0; i < 2; i++) {
        x[i] = ir_broadcast(b, ir_cast(b, x[i], dtype), shape);
        Value *norm = at_least(b, norm_over(b, x[i], axes, 2), arg_float_or(call, "eps", 1e-8));
        x[i] = ir_div(b, x[i], norm);
    }
    return ir_drop_axes(b, sum_over(b, ir_mul(b, x[0], x[1]), axes), axes);
}

static Value *distance(Builder *b, Call *call, Value *x, Value *y, double eps)
{
    DType dtype = promote_types(x->dtype, y->dtype);
    x = ir_cast(b, x, dtype);
    Value *gap = ir_sub(b, x, ir_cast(b, y, dtype));
    gap = eps == 0 ? gap : plus(b, gap, eps);
    uint32_t last = gap->shape.rank ? axis_bit(gap->shape.rank - 1) : 0;
    Value *norm = norm_over(b, gap, last, arg_float_or(call, "p", 2));
    return arg_bool_or(call, "keepdim", false) ? norm : ir_drop_axes(b, norm, last);
}

static Value *named_distance(Builder *b, Call *call, const char *from, const char *to)
{
    Value *x = arg_floats(call, from);
    return distance(b, call, x, arg_floats(call, to), arg_float_or(call, "eps", 1e-6));
}

static Value *decompose_pairwise_distance(Builder *b, Call *call)
{
    return named_distance(b, call, "x1", "x2");
}

static Value *decompose_dist(Builder *b, Call *call)
{
    Value *gap = flattened(b, decompose_pointwise(b, call).value);
    return ir_drop_axes(b, norm_over(b, gap, 1, arg_float_or(call, "p", 2)), 1);
}

/* |x|^2 - 2 x.y + |y|^2, which is a matrix product but loses the distance of close points. */
static Value *distances_by_product(Builder *b, Value *x, Value *y)
{
    Value *own = sum_over(b, square(b, x), axis_bit(x->shape.rank - 1));
    Value *other = sum_over(b, square(b, y), axis_bit(y->shape.rank - 1));
    other = ir_move_axis(b, other, y->shape.rank - 2, y->shape.rank - 1);
    Value *total = ir_add(b, times(b, product_with_transpose(b, x, y), -2), own);
    return ir_sqrt(b, at_least(b, ir_add(b, total, other), 0));
}

/* The product serves only where eager is sure to use it. */
static Value *decompose_cdist(Builder *b, Call *call)
{
    enum { PRODUCT_IF_MANY, ALWAYS_PRODUCT, MOST_DIRECT_POINTS = 25 };
    int64_t mode = arg_int_or(call, "compute_mode", PRODUCT_IF_MANY);
    Value *x = arg_of_rank(call, "x1", 2, MAX_RANK);
    Value *y = arg_of_rank(call, "x2", 2, MAX_RANK);
    Size points = size_max(x->shape.dims[x->shape.rank - 2], y->shape.dims[y->shape.rank - 2]);
    if (arg_float_or(call, "p", 2) == 2 && x->dtype == y->dtype &&
        (mode == ALWAYS_PRODUCT ||
         (mode == PRODUCT_IF_MANY && size_range(points).low > MOST_DIRECT_POINTS)))
        return distances_by_product(b, x, y);
    x = ir_unsqueeze(b, x, x->shape.rank - 1);
    return distance(b, call, x, ir_unsqueeze(b, y, y->shape.rank - 2), 0);
}

/* The upper triangle of the distances, row by row. */
static Value *decompose_pdist(Builder *b, Call *call)
{
    Value *x = arg_of_rank(call, "self", 2, 2);
    Value *all = distance(b, call, ir_unsqueeze(b, x, 1), x, 0);
    Size n = x->shape.dims[0];
    Size i = size_index(0, n);
    Size j = size_index(1, n);
    Size count = size_max_int(size_div_int(size_mul(n, size_add_int(n, -1)), 2), 0);
    Size skipped = size_div_int(size_mul(size_add_int(i, 1), size_add_int(i, 2)), 2);
    Map map = {1, {size_sub(size_add(size_mul(i, n), j), skipped)}, size_less(i, j)};
    Value *zeros = ir_broadcast(b, number_like(b, x, 0), shape_of(1, &count));
    return ir_scatter(b, zeros, all, &map, SCATTER_REPLACE, 0, NULL, NULL);
}

static Value *decompose_triplet(Builder *b, Call *call)
{
    Value *near = named_distance(b, call, "anchor", "positive");
    Value *far = named_distance(b, call, "anchor", "negative");
    if (arg_bool_or(call, "swap", false))
        far = ir_min(b, far, named_distance(b, call, "positive", "negative"));
    Value *excess = ir_sub(b, plus(b, near, arg_float_or(call, "margin", 1)), far);
    return reduce_loss(b, call, at_least(b, excess, 0), NULL);
}

/* Scores with their classes on axis 1, and each sample's class with a size of 1 there. */
typedef struct {
    Value *scores, *classes, *is_ignored;
    Value *class_weights, *weights;
    Shape sample_shape;
} Labelled;

static Value *read_scores(Builder *b, Call *call)
{
    Value *x = at_least_vector(b, arg_tensor(call, "self"));
    return x->shape.rank == 1 ? ir_unsqueeze(b, x, 0) : x;
}

static Value *read_class_weights(Builder *b, Call *call, const Value *scores)
{
    Value *weights = arg_as_or(call, "weight", scores->dtype, 1);
    weights = ir_broadcast(b, weights, shape_of(1, &scores->shape.dims[1]));
    return ir_broadcast(b, along_axis(b, weights, 1, scores->shape.rank), scores->shape);
}

static Labelled read_labelled(Builder *b, Call *call, Value *scores)
{
    Value *target = ir_cast(b, arg_tensor(call, "target"), DTYPE_I64);
    Labelled l = {scores, .sample_shape = target->shape};
    Shape shape = scores->shape;
    shape.dims[1] = ir_size(b, 1);
    target = ir_reshape(b, target, shape);
    l.is_ignored = ir_eq(b, target, arg_as_or(call, "ignore_index", DTYPE_I64, -100));
    l.classes = number_if(b, l.is_ignored, 0, target);
    require_indices(b, l.classes, scores->shape.dims[1], "a target is not one of the classes");
    l.class_weights = read_class_weights(b, call, scores);
    l.weights = number_if(b, l.is_ignored, 0, take_along(b, l.class_weights, 1, l.classes));
    return l;
}

static Value *likelihood_loss(Builder *b, Call *call, const Labelled *l, double smoothing)
{
    Value *gain = ir_mul(b, take_along(b, l->scores, 1, l->classes), l->weights);
    if (smoothing > 0) {
        Value *spread = mean_over(b, ir_mul(b, l->scores, l->class_weights), axis_bit(1));
        spread = times(b, spread, smoothing);
        gain = ir_add(b, spread, times(b, gain, 1 - smoothing));
    }
    Value *losses = ir_reshape(b, number_if(b, l->is_ignored, 0, ir_neg(b, gain)), l->sample_shape);
    return reduce_loss(b, call, losses, sum_all(b, l->weights));
}

static Value *decompose_nll(Builder *b, Call *call)
{
    Labelled l = read_labelled(b, call, read_scores(b, call));
    return likelihood_loss(b, call, &l, 0);
}

static Argument decompose_nll_and_weight(Builder *b, Call *call)
{
    Labelled l = read_labelled(b, call, read_scores(b, call));
    Value *loss = likelihood_loss(b, call, &l, 0);
    return RESULTS(b, loss, loss->shape.rank ? number_like(b, loss, 0) : sum_all(b, l.weights));
}

static Value *decompose_cross_entropy(Builder *b, Call *call)
{
    Value *scores = log_softmax_over(b, read_scores(b, call), axis_bit(1));
    double smoothing = arg_float_or(call, "label_smoothing", 0);
    Value *target = arg_tensor(call, "target");
    if (!dtype_is_float(target->dtype)) {
        Labelled l = read_labelled(b, call, scores);
        return likelihood_loss(b, call, &l, smoothing);
    }
    arg_ignore(call, "ignore_index");
    uint32_t dropped = target->shape.rank == 1 ? axes_between(0, 2) : axis_bit(1);
    Value *least =
        times(b, reciprocal(b, size_as(b, scores->shape.dims[1], scores->dtype)), smoothing);
    target = ir_add(b, times(b, ir_cast(b, target, scores->dtype), 1 - smoothing), least);
    Value *gain = ir_mul(b, scores, target);
    gain = sum_over(b, ir_mul(b, gain, read_class_weights(b, call, scores)), axis_bit(1));
    return reduce_loss(b, call, ir_neg(b, ir_drop_axes(b, gain, dropped)), NULL);
}

static Value *decompose_multi_margin(Builder *b, Call *call)
{
    Labelled l = read_labelled(b, call, read_scores(b, call));
    Value *lead = ir_sub(b, take_along(b, l.scores, 1, l.classes), l.scores);
    Value *excess = at_least(b, subtract_from(b, arg_float_or(call, "margin", 1), lead), 0);
    excess = power_of(b, excess, arg_float_or(call, "p", 1));
    excess = number_if(b, ir_eq(b, positions(b, l.scores, 1), l.classes), 0, excess);
    Value *losses = ir_mul(b, mean_over(b, excess, axis_bit(1)), l.weights);
    return reduce_loss(b, call, ir_reshape(b, losses, l.sample_shape), NULL);
}

/* A sample's labels are the targets before its first negative one. */
static Value *decompose_multilabel_margin(Builder *b, Call *call)
{
    Value *x = read_scores(b, call);
    Value *target = ir_reshape(b, ir_cast(b, arg_tensor(call, "target"), DTYPE_I64), x->shape);
    Value *is_label = ir_scan(b, ELEMENT_MIN, above(b, target, -1), 1);
    target = only_if(b, is_label, target);
    require_indices(b, target, x->shape.dims[1], "a target is not one of the classes");
    is_label = ir_unsqueeze(b, is_label, 2);
    Value *matches = ir_eq(b, ir_unsqueeze(b, target, 2), count_up(b, x->shape.dims[1]));
    Value *is_target = ir_reduce(b, ELEMENT_MAX, ir_and(b, matches, is_label), axis_bit(1));
    Value *lead = ir_unsqueeze(b, take_along(b, x, 1, target), 2);
    Value *excess = at_least(b, subtract_from(b, 1, ir_sub(b, lead, ir_unsqueeze(b, x, 1))), 0);
    excess = only_if(b, ir_and(b, is_label, ir_not(b, is_target)), excess);
    Value *losses = sum_over(b, mean_over(b, excess, axis_bit(2)), axis_bit(1));
    bool is_batched = arg_tensor(call, "self")->shape.rank > 1;
    return reduce_loss(b, call, ir_drop_axes(b, losses, axes_between(is_batched, 3)), NULL);
}

#define LOSS(op, ...) \
    {"aten." op, .tensor = decompose_loss, POINTWISE_DATA(PROMOTE_TO_FLOAT, __VA_ARGS__)}
#define PAIR_LOSS(op, function) LOSS(op, {"self", "target"}, function)

static const Operator rows[] = {
    PAIR_LOSS("l1_loss", .binary = absolute_error),
    PAIR_LOSS("mse_loss", .binary = squared_error),
    PAIR_LOSS("smooth_l1_loss", .formula = smooth_l1),
    PAIR_LOSS("huber_loss", .formula = huber),
    PAIR_LOSS("soft_margin_loss", .binary = soft_margin),
    PAIR_LOSS("binary_cross_entropy", .formula = binary_entropy),
    PAIR_LOSS("binary_cross_entropy_with_logits", .formula = binary_entropy_of_logits),
    PAIR_LOSS("kl_div", .formula = divergence),
    PAIR_LOSS("hinge_embedding_loss", .formula = hinge_embedding),
    LOSS("poisson_nll_loss", {"input", "target"}, .formula = poisson),
    LOSS("margin_ranking_loss", {"input1", "input2", "target"}, .formula = margin_ranking),
    {"aten.cosine_embedding_loss", .tensor = decompose_cosine_embedding},
    {"aten.triplet_margin_loss", .tensor = decompose_triplet},
    {"aten.nll_loss", .tensor = decompose_nll},
    {"aten.nll_loss2d", .tensor = decompose_nll},
    {"aten.nll_loss_nd", .tensor = decompose_nll},
    {"aten.nll_loss_forward", .general = decompose_nll_and_weight},
    {"aten.nll_loss2d_forward", .general = decompose_nll_and_weight},
    {"aten.multilabel_margin_loss", .tensor = decompose_multilabel_margin},
    {"aten.cross_entropy_loss", .tensor = decompose_cross_entropy},
    {"aten.multi_margin_loss", .tensor = decompose_multi_margin},
    {"aten.cosine_similarity", .tensor = decompose_cosine_similarity},
    {"aten.pairwise_distance", .tensor = decompose_pairwise_distance},
    {"aten.dist", .tensor = decompose_dist,
     POINTWISE_DATA(PROMOTE_TO_FLOAT, {"self", "other"}, .binary = ir_sub)},
    {"aten.cdist", .tensor = decompose_cdist},
    {"aten._cdist_forward", .tensor = decompose_cdist},
    {"aten.pdist", .tensor = decompose_pdist},
    {"aten._pdist_forward", .tensor = decompose_pdist},
};
OPERATOR_GROUP(loss, rows);
