/* What the operators of ai.onnx.ml share. Where the standard is vague, as about a classifier with
 * one score for two classes, they follow ONNX Runtime, which converters are tested against. */
#ifndef INGOT_OPERATORS_ONNX_ML_ML_H
#define INGOT_OPERATORS_ONNX_ML_ML_H

#include "operators/onnx/onnx.h"

typedef enum { POST_NONE, POST_SOFTMAX, POST_LOGISTIC, POST_SOFTMAX_ZERO, POST_PROBIT } Post;

/* The input as [rows, features]. It is float32, unless it is float64 and `keeps_double`. */
Value *ml_rows(Call *call, bool keeps_double);
/* An attribute as a matrix of that many rows. */
Value *ml_matrix(Call *call, const char *name, Size rows);
/* Fails if the attribute, which holds strings, is there. */
void ml_refuse_strings(Call *call, const char *name);
Value *ml_labels(Call *call, const char *name); /* a vector that is not empty */
Value *ml_best_label(Builder *b, Value *labels, Value *scores);
Post ml_post(Call *call); /* the attribute `post_transform` */
Value *ml_transform(Builder *b, Call *call, Post post, Value *scores);
Value *ml_pair(Builder *b, Value *first, Value *second); /* two columns side by side */

#endif
