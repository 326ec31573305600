/* The support vector machines of ai.onnx.ml, which are libsvm's: a kernel between each row and each
 * support vector, and for a classifier one weighted sum of those for each pair of classes. */
#include "operators/onnx/ml/ml.h"

/* Not by expanding the square, which would cancel for near neighbours. */
static Value *squared_distances(Builder *b, Value *x, Value *y)
{
    Value *gaps = ir_sub(b, ir_unsqueeze(b, x, 1), y);
    return ir_drop_axes(b, sum_over(b, square(b, gaps), axis_bit(2)), axis_bit(2));
}

static Value *distances(Builder *b, Call *call)
{
    static const char *const metrics[] = {"sqeuclidean", "euclidean", NULL};
    Value *y =
        squared_distances(b, onnx_input_of_rank(call, 0, 2, 2), onnx_input_of_rank(call, 1, 2, 2));
    return arg_choice(call, "metric", metrics) ? ir_sqrt(b, y) : y;
}

static Value *kernel_values(Builder *b, Call *call, int64_t count)
{
    enum { LINEAR, POLYNOMIAL, RADIAL };
    enum { GAMMA, OFFSET, DEGREE, PARAMETER_COUNT };
    static const char *const kernels[] = {"LINEAR", "POLY", "RBF", "SIGMOID", NULL};
    int kernel = arg_choice(call, "kernel_type", kernels);
    const Array *given = onnx_list_array(call, "kernel_params", DTYPE_F64);
    const double *p = array_count(given) >= PARAMETER_COUNT ? given->data : (double[3]){0};
    Value *x = ml_rows(call, false),
          *vectors = ml_matrix(call, "support_vectors", ir_size(b, count));
    if (kernel == RADIAL)
        return ir_exp(b, times(b, squared_distances(b, x, vectors), -p[GAMMA]));
    Value *y = product_with_transpose(b, x, vectors);
    if (kernel == LINEAR)
        return y;
    y = plus(b, times(b, y, p[GAMMA]), p[OFFSET]);
    return kernel == POLYNOMIAL ? power_of(b, y, p[DEGREE]) : ir_tanh(b, y);
}

static Value *regressor(Builder *b, Call *call)
{
    int64_t count = arg_int_or(call, "n_supports", 0);
    arg_ignore(call, "kernel_type");
    arg_ignore(call, "kernel_params");
    Value *y = linear_layer(b, count ? kernel_values(b, call, count) : ml_rows(call, false),
                            ml_matrix(call, "coefficients", ir_size(b, 1)),
                            onnx_list(call, "rho", DTYPE_F32));
    if (arg_int_or(call, "one_class", 0))
        y = number_if(b, above(b, y, 0), 1, number_like(b, y, -1));
    return ml_transform(b, call, ml_post(call), y);
}

/* Every pair i < j of classes, in order. */
typedef struct {
    int64_t classes, count;
    Value *weights;      /* [pairs, vectors] */
    Value *first, *last; /* [pairs]: i and j */
    Value *numbers;      /* [classes * classes]: the pair of two classes, or 0 on the diagonal */
} Pairs;

/* The coefficients have a row for each class other than a vector's own. */
static Pairs read_pairs(Builder *b, Call *call, int64_t classes)
{
    enum { MAX_CLASSES = 256 };
    const Array *per_class = onnx_list_array(call, "vectors_per_class", DTYPE_I64);
    const Array *given = onnx_list_array(call, "coefficients", DTYPE_F32);
    if (classes < 2 || classes > MAX_CLASSES || array_count(per_class) != classes)
        fail(b->context, "it needs 2 to %d classes, and `vectors_per_class` for each", MAX_CLASSES);
    int64_t starts[MAX_CLASSES + 1] = {0}, count = classes * (classes - 1) / 2;
    for (int64_t i = 0; i < classes; i++)
        starts[i + 1] = starts[i] + min_int(max_int(((int64_t *)per_class->data)[i], 0), INT32_MAX);
    int64_t vectors = starts[classes];
    if (array_count(given) != (classes - 1) * vectors)
        fail(b->context, "`coefficients` does not fit `vectors_per_class`");

    Array weights = array_new(b->context, DTYPE_F32, 2, (int64_t[]){count, vectors});
    Array first = array_new(b->context, DTYPE_I64, 1, &count);
    Array last = array_new(b->context, DTYPE_I64, 1, &count);
    Array numbers = array_new(b->context, DTYPE_I64, 1, &(int64_t){classes * classes});
    const float *coefficients = given->data;
    for (int64_t i = 0, pair = 0; i < classes; i++) {
        for (int64_t j = i + 1; j < classes; j++, pair++) {
            float *row = (float *)weights.data + pair * vectors;
            for (int64_t v = starts[i]; v < starts[i + 1]; v++)
                row[v] = coefficients[(j - 1) * vectors + v];
            for (int64_t v = starts[j]; v < starts[j + 1]; v++)
                row[v] = coefficients[i * vectors + v];
            ((int64_t *)first.data)[pair] = i;
            ((int64_t *)last.data)[pair] = j;
            ((int64_t *)numbers.data)[i * classes + j] = pair;
            ((int64_t *)numbers.data)[j * classes + i] = pair;
        }
    }
    return (Pairs){classes,
                   count,
                   ir_array(b, weights),
                   ir_array(b, first),
                   ir_array(b, last),
                   ir_array(b, numbers)};
}

/* The matrix Q of Wu, Lin and Weng's second method: the chances p minimise p'Qp. */
static Value *coupling_matrix(Builder *b, Call *call, const Pairs *pairs, Value *scores)
{
    Value *odds = ir_add(b, ir_mul(b, scores, onnx_list(call, "prob_a", DTYPE_F32)),
                         onnx_list(call, "prob_b", DTYPE_F32));
    Value *chance = at_most(b, at_least(b, sigmoid(b, ir_neg(b, odds)), 1e-7), 1 - 1e-7);
    Size classes = ir_size(b, pairs->classes);
    chance = ir_reshape(b, take_along(b, chance, 1, along_axis(b, pairs->numbers, 1, 2)),
                        (Shape){3, {scores->shape.dims[0], classes, classes}});
    Value *row = positions(b, chance, 1), *column = positions(b, chance, 2);
    Value *is_diagonal = ir_eq(b, row, column), *against = subtract_from(b, 1, chance);
    Value *loses =
        number_if(b, is_diagonal, 0, ir_select(b, ir_lt(b, row, column), against, chance));
    return ir_select(b, is_diagonal, sum_over(b, square(b, loses), axis_bit(2)),
                     ir_neg(b, ir_mul(b, chance, against)));
}

static Value *times_chances(Builder *b, Value *q, Value *p)
{
    return ir_drop_axes(b, sum_over(b, ir_mul(b, q, ir_unsqueeze(b, p, 1)), axis_bit(2)),
                        axis_bit(2));
}

/* Qp less p'Qp, which is zero at the solution. */
static Value *residual(Builder *b, Value *q, Value *p)
{
    Value *qp = times_chances(b, q, p);
    return ir_sub(b, qp, sum_over(b, ir_mul(b, p, qp), axis_bit(1)));
}

static Value *improve_each_class(Builder *b, Value *q, Value *p)
{
    Repeat each = repeat_begin(b, last_size(p), 1, &p);
    Builder *in = &each.body;
    Value *error = element_at(in, residual(in, q, p), 1, each.step);
    Value *own = element_at(in, element_at(in, q, 2, each.step), 1, each.step);
    Value *change = ir_unsqueeze(in, ir_neg(in, ir_div(in, error, own)), 1);
    Value *is_own = ir_eq(in, positions(in, p, 1), ir_from_size(in, each.step));
    p = ir_div(in, ir_add(in, p, only_if(in, is_own, change)), plus(in, change, 1));
    repeat_finish(b, &each);
    return p;
}

/* libsvm stops each row as soon as it is roughly right, so its results depend on doing the same. */
static Value *class_chances(Builder *b, Value *q)
{
    enum { MOST_SWEEPS = 100 };
    Shape shape = shape_of(2, q->shape.dims);
    double classes = (double)last_size(q)->value;
    Value *p = ir_broadcast(b, number_like(b, q, 1 / classes), shape);
    Node *loop = ir_loop_begin(b, ir_size(b, MOST_SWEEPS), ir_integer(b, DTYPE_BOOL, 1), 1, &p);
    Region *body = loop->regions[0];
    Builder in = builder_at_end(b->program, body);
    p = body->parameters.items[0];
    Value *error = ir_reduce(&in, ELEMENT_MAX, ir_abs(&in, residual(&in, q, p)), axis_bit(1));
    Value *is_rough = ir_le(&in, number_like(&in, q, 0.005 / classes), error);
    Value *next = ir_select(&in, is_rough, improve_each_class(&in, q, p), p);
    PUSH(b->context, body->yields, ir_reduce(&in, ELEMENT_MAX, is_rough, axes_between(0, 2)));
    PUSH(b->context, body->yields, next);
    ir_loop_finish(b, loop);
    return loop->results[0];
}

static Argument classifier(Builder *b, Call *call)
{
    Value *labels = ml_labels(call, "classlabels_ints");
    Pairs pairs = read_pairs(b, call, last_size(labels)->value);
    Value *scores = linear_layer(b, kernel_values(b, call, last_size(pairs.weights)->value),
                                 pairs.weights, onnx_list(call, "rho", DTYPE_F32));
    Value *winners = ir_select(b, above(b, scores, 0), pairs.first, pairs.last);
    Value *is_vote = ir_eq(b, ir_unsqueeze(b, winners, 2), count_up(b, last_size(labels)));
    Value *votes = sum_over(b, ir_cast(b, is_vote, DTYPE_I32), axis_bit(1));
    Value *label = ml_best_label(b, labels, ir_drop_axes(b, votes, axis_bit(1)));
    Post post = ml_post(call);
    arg_ignore(call, "prob_b");
    if (arg_list(call, "prob_a").count)
        scores = class_chances(b, coupling_matrix(b, call, &pairs, scores));
    else if (pairs.count == 1 && post != POST_NONE)
        fail(b->context, "a `post_transform` of one score for two classes is not supported");
    else if (pairs.count == 1)
        scores = ml_pair(b, ir_neg(b, scores), scores);
    return OUTPUTS(call, label, ml_transform(b, call, post, scores));
}

static const Operator rows[] = {
    ML("SVMRegressor", regressor),
    ML_MANY("SVMClassifier", classifier),
    MICROSOFT("CDist", distances),
};
OPERATOR_GROUP(onnx_ml_support_vectors, rows);
