/* The operators of ai.onnx.ml that prepare features and labels. */
#include "operators/onnx/ml/ml.h"

Value *ml_rows(Call *call, bool keeps_double)
{
    Builder *b = call->builder;
    Value *x = onnx_input_of_rank(call, 0, 1, 2);
    x = keeps_double && x->dtype == DTYPE_F64 ? x : ir_cast(b, x, DTYPE_F32);
    return x->shape.rank == 1 ? ir_unsqueeze(b, x, 0) : x;
}

void ml_refuse_strings(Call *call, const char *name)
{
    if (arg_list(call, name).count)
        fail(call->builder->context,
             "`%s` holds strings, which are not supported. Train the model on numbers in their "
             "place, such as those of scikit-learn's LabelEncoder or OrdinalEncoder",
             name);
}

static Value *scaler(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    x = x->dtype == DTYPE_F64 ? x : ir_cast(b, x, DTYPE_F32);
    if (arg_given(call, "offset"))
        x = ir_sub(b, x, onnx_list(call, "offset", x->dtype));
    if (arg_given(call, "scale"))
        x = ir_mul(b, x, onnx_list(call, "scale", x->dtype));
    return ir_cast(b, x, DTYPE_F32);
}

static Value *matches(Builder *b, Value *x, Value *key)
{
    return ir_or(b, ir_eq(b, x, key), ir_and(b, is_nan(b, x), is_nan(b, key)));
}

static Value *imputer(Builder *b, Call *call)
{
    static const char *const replaced[] = {"replaced_value_int64", "replaced_value_float"};
    static const char *const imputed[] = {"imputed_value_int64s", "imputed_value_floats"};
    Value *x = onnx_input(call, 0);
    int kind = dtype_is_float(x->dtype);
    arg_ignore(call, replaced[!kind]);
    return ir_select(b, matches(b, x, arg_as_or(call, replaced[kind], x->dtype, 0)),
                     onnx_list(call, imputed[kind], x->dtype), x);
}

/* MAX divides by the largest value, and not the largest magnitude. */
static Value *normalizer(Builder *b, Call *call)
{
    static const char *const norms[] = {"MAX", "L1", "L2", NULL};
    Value *x = ir_cast(b, onnx_input_of_rank(call, 0, 1, 2), DTYPE_F32);
    uint32_t last = axis_bit(x->shape.rank - 1);
    int order = arg_choice(call, "norm", norms);
    Value *norm = order ? norm_over(b, x, last, order) : ir_reduce(b, ELEMENT_MAX, x, last);
    return ir_div(b, x, number_if(b, equals(b, norm, 0), 1, norm));
}

static Value *binarizer(Builder *b, Call *call)
{
    Value *x = onnx_input(call, 0);
    return ir_cast(b, above(b, x, arg_float_or(call, "threshold", 0)), x->dtype);
}

static Value *feature_extractor(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 1, MAX_RANK), *indices = onnx_input(call, 1);
    x = x->shape.rank == 1 ? ir_unsqueeze(b, x, 0) : x;
    return onnx_select(b, x, x->shape.rank - 1,
                       onnx_merge_axes(b, indices, 0, indices->shape.rank));
}

static Value *feature_vectorizer(Builder *b, Call *call)
{
    ValueList parts = onnx_inputs(call);
    SizeList widths = onnx_integers(call, NO_INPUT, "inputdimensions");
    if (widths.count != parts.count)
        fail(b->context, "`inputdimensions` has %d items for %d inputs", widths.count, parts.count);
    for (int i = 0; i < parts.count; i++) {
        Value *x = ir_cast(b, onnx_input_of_rank(call, i, 1, MAX_RANK), DTYPE_F32);
        x = x->shape.rank == 1 ? ir_unsqueeze(b, x, 0) : onnx_merge_axes(b, x, 1, x->shape.rank);
        parts.items[i] = slice_or_zero(b, x, 1, ir_size(b, 0), size_max_int(widths.items[i], 0));
    }
    return ir_concat(b, parts.count, parts.items, 1);
}

static Value *one_hot_encoder(Builder *b, Call *call)
{
    ml_refuse_strings(call, "cats_strings");
    Value *x = ir_cast(b, onnx_input(call, 0), DTYPE_I64);
    int last = x->shape.rank;
    Value *is_hot = ir_eq(b, ir_unsqueeze(b, x, last), onnx_list(call, "cats_int64s", DTYPE_I64));
    if (!arg_int_or(call, "zeros", 1))
        ir_check_all(b, ir_reduce(b, ELEMENT_MAX, is_hot, axis_bit(last)), CHECK_INDEX,
                     "a value is not among the known categories");
    return ir_cast(b, is_hot, DTYPE_F32);
}

/* The attribute `stem`_tensor, `stem`_floats or `stem`_int64s. */
static Value *typed_list(Builder *b, Call *call, const char *stem)
{
    const char *tensor = format_string(b->context, "%s_tensor", stem);
    const char *floats = format_string(b->context, "%s_floats", stem);
    ml_refuse_strings(call, format_string(b->context, "%s_strings", stem));
    if (arg_given(call, tensor))
        return onnx_list(call, tensor, arg_tensor(call, tensor)->dtype);
    return arg_given(call, floats)
               ? onnx_list(call, floats, DTYPE_F32)
               : onnx_list(call, format_string(b->context, "%s_int64s", stem), DTYPE_I64);
}

static Value *label_encoder(Builder *b, Call *call)
{
    ml_refuse_strings(call, "classes_strings");
    arg_ignore(call, "default_string");
    Value *x = onnx_input(call, 0), *keys = typed_list(b, call, "keys");
    Value *values = typed_list(b, call, "values");
    ir_require_equal(b, last_size(keys), last_size(values), "the numbers of keys and values");
    Value *defaults[] = {arg_as_or(call, "default_int64", values->dtype, -1),
                         arg_as_or(call, "default_float", values->dtype, -0.0)};
    Value *otherwise = arg_given(call, "default_tensor")
                           ? arg_as_or(call, "default_tensor", values->dtype, 0)
                           : defaults[dtype_is_float(values->dtype)];
    Value *table[] = {values, along_axis(b, otherwise, 0, 1)};
    int last = x->shape.rank;
    Value *none = ir_from_size(b, last_size(keys));
    Value *is_key = matches(b, ir_unsqueeze(b, x, last), ir_cast(b, keys, x->dtype));
    Value *found = ir_reduce(b, ELEMENT_MIN, ir_select(b, is_key, positions(b, is_key, last), none),
                             axis_bit(last));
    return onnx_select(b, ir_concat(b, 2, table, 0), 0, ir_drop_axes(b, found, axis_bit(last)));
}

/* A library has no maps, so the scores stay a matrix, with a column for each label in turn. */
static Value *zip_map(Builder *b, Call *call)
{
    (void)b;
    arg_ignore(call, "classlabels_int64s");
    arg_ignore(call, "classlabels_strings");
    return ml_rows(call, false);
}

static const Operator rows[] = {
    ML("Scaler", scaler),
    ML("Imputer", imputer),
    ML("Normalizer", normalizer),
    ML("Binarizer", binarizer),
    ML("ArrayFeatureExtractor", feature_extractor),
    ML("FeatureVectorizer", feature_vectorizer),
    ML("OneHotEncoder", one_hot_encoder),
    ML("LabelEncoder", label_encoder),
    ML("ZipMap", zip_map),
};
OPERATOR_GROUP(onnx_ml_features, rows);
