/* What the decompositions of ONNX's operators share. A call has its node's tensors in the list
 * `inputs`, its attributes by name, and the opset in its name. ONNX never writes to a tensor, so
 * no result needs storage of its own, and the importer has widened every 16-bit float. */
#ifndef INGOT_OPERATORS_ONNX_ONNX_H
#define INGOT_OPERATORS_ONNX_ONNX_H

#include "operators/onnx/types.h"
#include "operators/vocabulary.h"

/* A row with one result, and a row with several. The dots of a domain are underscores here. */
#define DOMAIN_ROW(domain, name, ...) {domain "." name, .aliases = true, __VA_ARGS__}
#define ONNX(name, ...) DOMAIN_ROW("onnx", name, .tensor = __VA_ARGS__)
#define ONNX_MANY(name, ...) DOMAIN_ROW("onnx", name, .general = __VA_ARGS__)
#define MICROSOFT(name, ...) DOMAIN_ROW("com_microsoft", name, .tensor = __VA_ARGS__)
#define MICROSOFT_MANY(name, ...) DOMAIN_ROW("com_microsoft", name, .general = __VA_ARGS__)
#define ML(name, ...) DOMAIN_ROW("ai_onnx_ml", name, .tensor = __VA_ARGS__)
#define ML_MANY(name, ...) DOMAIN_ROW("ai_onnx_ml", name, .general = __VA_ARGS__)

int onnx_opset(const Call *call);
int onnx_output_count(const Call *call);
/* As many of the values as the node asks for. */
Argument onnx_outputs(Call *call, int count, Value *const *values);
#define OUTPUTS(call, ...) \
    onnx_outputs(call, (int)COUNT_OF(((Value *[]){__VA_ARGS__})), (Value *[]){__VA_ARGS__})
Value *onnx_input(Call *call, int position);
Value *onnx_input_of_rank(Call *call, int position, int lowest, int highest);
Value *onnx_input_or_null(Call *call, int position);
ValueList onnx_inputs(Call *call); /* at least one, and none absent */
DType onnx_dtype_or(Call *call, const char *name, DType absent);
int onnx_axis(Call *call, const Value *x, int absent); /* the attribute `axis`; x has one */

/* An attribute that is a list of numbers or a tensor, as a vector, which is empty if it is absent.
 */
const Array *onnx_list_array(Call *call, const char *name, DType dtype);
Value *onnx_list(Call *call, const char *name, DType dtype);
int64_t onnx_positive(Call *call, const char *name); /* an attribute from 1 to INT32_MAX */
/* Fails if the node has this input, and says that `what` is not supported. */
void onnx_refuse_input(Call *call, int position, const char *what);

/* Integers that are an input in newer opsets and an attribute in older ones. Empty if absent.
 * `position` may be NO_INPUT. */
enum { NO_INPUT = INT32_MAX };
SizeList onnx_integers(Call *call, int position, const char *name);
/* The same as distinct axes of a tensor of rank `rank`, in `axes`. Returns how many. */
int onnx_axes(Call *call, int position, const char *name, int rank, int *axes);
uint32_t onnx_axis_mask(Call *call, int position, const char *name, int rank);
Shape onnx_shape(Call *call, int position, const char *name); /* no size is negative */
Size onnx_scalar_or(Call *call, int position, int64_t absent);
int64_t onnx_known(Builder *b, Size size, const char *name); /* fails unless it is constant */
const Array *onnx_known_array(Builder *b, const Value *x, const char *name);

/* The elements of a small integer or bool tensor as sizes. They are worked out at compile time if
 * they come from shapes and constants, and read at run time otherwise. */
SizeList onnx_elements(Builder *b, Value *x);
const char *onnx_size_name(Builder *b);    /* its node's, which is how --max finds it */
bool onnx_is_traced(Builder *b, Value *x); /* whether none would be read at run time */
Size onnx_element(Builder *b, Value *x);   /* of a tensor that has just one */

/* Decomposes an ATen operator and gives its first result. */
Value *onnx_aten(Call *call, const char *name, int count, const Argument *arguments);
#define ATEN(call, name, ...)                                                 \
    onnx_aten(call, "aten." name, (int)COUNT_OF(((Argument[]){__VA_ARGS__})), \
              (Argument[]){__VA_ARGS__})
#define TENSOR(name, x) argument_named(name, (x) ? argument_tensor(x) : (Argument){0})
#define INTEGER(b, name, number) argument_named(name, argument_int(ir_size(b, number)))
#define REAL(name, number) argument_named(name, argument_float(number))
Argument onnx_size_list(Builder *b, const char *name, int count, const Size *sizes);

/* Decomposes a standard operator of the newest opset through `b`, on one input. */
Value *onnx_apply(Builder *b, Call *call, const char *name, Value *x, int count,
                  const Argument *attributes);

/* An activation that another operator names, in any case. It takes up to two parameters, for which
 * NaN means the default. */
int onnx_activation_parameters(Builder *b, const char *name);
Value *onnx_activate(Builder *b, Call *call, const char *name, const double *parameters, Value *x);

/* A cast whose result is widened again if it is a 16-bit float. */
Value *onnx_round_to(Builder *b, Value *x, DType dtype);
/* x with its axes [first, end) as one. */
Value *onnx_merge_axes(Builder *b, Value *x, int first, int end);
/* Negative indices count from the end. The run fails on one that is out of range. */
Value *onnx_wrap_indices(Builder *b, Value *indices, Size extent);
ValueList onnx_split(Builder *b, Value *x, int axis, SizeList lengths);
/* As NonZero of a mask: a row for each axis, and a column for each true element. */
Value *onnx_coordinates(Builder *b, Value *x);
/* As Gather: the axis gives way to those of the indices. */
Value *onnx_select(Builder *b, Value *x, int axis, Value *indices);
/* The convolution that the call's attributes describe. `bias` may be NULL. */
Value *onnx_convolve(Builder *b, Call *call, Value *x, Value *weight, Value *bias);
/* y plus `addend`, which may be NULL, through the activation that the call may name. */
Value *onnx_finish_convolution(Builder *b, Call *call, Value *y, Value *addend);
Value *onnx_gemm(Builder *b, Call *call);
Value *onnx_rms_norm(Builder *b, Value *x, uint32_t axes, double epsilon);
/* Decomposes the graph in an attribute through `b`, and gives a list of at least `least` yields. */
Argument onnx_subgraph(Call *call, Builder *b, const char *name, int count,
                       const Argument *parameters, int least);
Value *onnx_yielded_tensor(Builder *b, Argument yields, int position);
/* Gives a loop whose body has its other yields one more result: `length` rows, of which each step
 * fills the one at `position` with `row`. */
void onnx_stack_steps(Builder *b, Node *loop, Value *row, Size position, Size length);

#endif
