/* A tree ensemble, read from either of the forms that ai.onnx.ml has for it. */
#ifndef INGOT_OPERATORS_ONNX_ML_FOREST_H
#define INGOT_OPERATORS_ONNX_ML_FOREST_H

#include "operators/onnx/ml/ml.h"

/* How a feature can compare with a threshold. */
enum { IS_LESS = 1, IS_EQUAL = 2, IS_GREATER = 4, IS_MISSING = 8 };

typedef struct {
    int64_t feature;
    double threshold;
    int true_when;       /* a set of the outcomes above */
    int64_t children[2]; /* if false, and if true */
    bool is_leaf;
} TreeNode;

typedef struct {
    int64_t node, target;
    double weight;
} Vote;

/* Every child, root and voting node is one of `nodes`, and only leaves vote. */
typedef struct {
    LIST(TreeNode) nodes;
    LIST(int64_t) roots;
    LIST(Vote) votes;
} Forest;

/* The form of TreeEnsembleClassifier and TreeEnsembleRegressor, whose votes are in attributes that
 * start with `prefix`. */
Forest forest_from_ids(Call *call, const char *prefix);
Forest forest_from_positions(Call *call); /* the form of TreeEnsemble */
/* The attribute `name`, or `name`_as_tensor, in float64. */
const Array *forest_reals(Call *call, const char *name);

#endif
