/* The linear models of ai.onnx.ml, and how any of its models turns scores into results. */
#include "operators/onnx/ml/ml.h"

Value *ml_matrix(Call *call, const char *name, Size rows)
{
    Builder *b = call->builder;
    Value *all = onnx_list(call, name, DTYPE_F32);
    if (rows->value < 1 || last_size(all)->value % rows->value)
        fail(b->context, "`%s` has %s items, which do not make %s rows", name,
             size_text(last_size(all)), size_text(rows));
    return ir_reshape(b, all, (Shape){2, {rows, size_div(last_size(all), rows)}});
}

Value *ml_labels(Call *call, const char *name)
{
    ml_refuse_strings(call, "classlabels_strings");
    Value *labels = onnx_list(call, name, DTYPE_I64);
    if (size_is(last_size(labels), 0))
        fail(call->builder->context, "`%s` is missing", name);
    return labels;
}

Value *ml_best_label(Builder *b, Value *labels, Value *scores)
{
    ir_require_equal(b, last_size(labels), last_size(scores), "the numbers of labels and scores");
    Value *best = position_of_extreme(b, ELEMENT_MAX, scores, 1);
    return take_rows(b, labels, ir_drop_axes(b, best, axis_bit(1)));
}

Post ml_post(Call *call)
{
    static const char *const names[] = {"NONE",         "SOFTMAX", "LOGISTIC",
                                        "SOFTMAX_ZERO", "PROBIT",  NULL};
    if (arg(call, "post_transform").kind != ARGUMENT_INT)
        return arg_choice(call, "post_transform", names);
    return wrap_axis(call->builder, arg_int(call, "post_transform"), POST_PROBIT + 1);
}

Value *ml_transform(Builder *b, Call *call, Post post, Value *scores)
{
    switch (post) {
    case POST_NONE:
        return scores;
    case POST_SOFTMAX:
        return softmax_over(b, scores, axis_bit(1), false);
    case POST_LOGISTIC:
        return sigmoid(b, scores);
    case POST_SOFTMAX_ZERO:
        scores = number_if(b, below(b, ir_abs(b, scores), 1e-7), -INFINITY, scores);
        return softmax_over(b, scores, axis_bit(1), true);
    case POST_PROBIT:
        return times(b, ATEN(call, "erfinv", TENSOR("self", plus(b, times(b, scores, 2), -1))),
                     M_SQRT2);
    }
    UNREACHABLE();
}

Value *ml_pair(Builder *b, Value *first, Value *second)
{
    return ir_concat(b, 2, (Value *[]){first, second}, 1);
}

static Value *linear_scores(Builder *b, Call *call, Size count)
{
    Value *intercepts = onnx_list(call, "intercepts", DTYPE_F32);
    return linear_layer(b, ml_rows(call, false), ml_matrix(call, "coefficients", count),
                        size_is(last_size(intercepts), 0) ? NULL : intercepts);
}

static Value *linear_regressor(Builder *b, Call *call)
{
    Value *scores = linear_scores(b, call, ir_size(b, arg_int_or(call, "targets", 1)));
    return ml_transform(b, call, ml_post(call), scores);
}

static Argument linear_classifier(Builder *b, Call *call)
{
    arg_ignore(call, "multi_class");
    Value *labels = ml_labels(call, "classlabels_ints");
    Size count = last_size(onnx_list(call, "intercepts", DTYPE_F32));
    Value *scores = linear_scores(b, call, size_is(count, 0) ? last_size(labels) : count);
    Post post = ml_post(call);
    if (!size_is(last_size(scores), 1))
        return OUTPUTS(call, ml_best_label(b, labels, scores), ml_transform(b, call, post, scores));
    if (post != POST_NONE || !size_is(last_size(labels), 2))
        fail(b->context,
             "with one row of coefficients it needs two labels and no `post_transform`, "
             "since runtimes disagree about anything else");
    return OUTPUTS(call, ml_best_label(b, labels, ml_pair(b, ir_neg(b, scores), scores)),
                   ml_pair(b, subtract_from(b, 1, scores), scores));
}

static const Operator rows[] = {
    ML("LinearRegressor", linear_regressor),
    ML_MANY("LinearClassifier", linear_classifier),
};
OPERATOR_GROUP(onnx_ml_linear, rows);
