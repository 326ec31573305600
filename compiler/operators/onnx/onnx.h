/* What the decompositions of ONNX's operators share. A call has its node's tensors in the list
 * `inputs`, its attributes by name, and the opset in its name. ONNX never writes to a tensor, so
 * no result needs storage of its own, and the importer has widened every 16-bit float. */
#ifndef INGOT_OPERATORS_ONNX_ONNX_H
#define INGOT_OPERATORS_ONNX_ONNX_H

#include "operators/onnx/types.h"
#include "operators/vocabulary.h"

/* A row with one result, and a row with several. */
#define ONNX(name, function, ...) {"onnx." name, .tensor = (function), .aliases = true, __VA_ARGS__}
#define ONNX_MANY(name, function, ...) \
    {"onnx." name, .general = (function), .aliases = true, __VA_ARGS__}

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
Size onnx_element(Builder *b, Value *x); /* of a tensor that has just one */

/* Decomposes an ATen operator and gives its first result. */
Value *onnx_aten(Call *call, const char *name, int count, const Argument *arguments);
#define ATEN(call, name, ...)                                                 \
    onnx_aten(call, "aten." name, (int)COUNT_OF(((Argument[]){__VA_ARGS__})), \
              (Argument[]){__VA_ARGS__})
#define TENSOR(name, x) argument_named(name, (x) ? argument_tensor(x) : (Argument){0})
#define INTEGER(b, name, number) argument_named(name, argument_int(ir_size(b, number)))
#define REAL(name, number) argument_named(name, argument_float(number))
Argument onnx_size_list(Builder *b, const char *name, int count, const Size *sizes);

/* A cast whose result is widened again if it is a 16-bit float. */
Value *onnx_round_to(Builder *b, Value *x, DType dtype);
/* x with its axes [first, end) as one. */
Value *onnx_merge_axes(Builder *b, Value *x, int first, int end);
/* Negative indices count from the end. The run fails on one that is out of range. */
Value *onnx_wrap_indices(Builder *b, Value *indices, Size extent);
/* As NonZero of a mask: a row for each axis, and a column for each true element. */
Value *onnx_coordinates(Builder *b, Value *x);
/* As Gather: the axis gives way to those of the indices. */
Value *onnx_select(Builder *b, Value *x, int axis, Value *indices);
/* The convolution that the call's attributes describe. `bias` may be NULL. */
Value *onnx_convolve(Builder *b, Call *call, Value *x, Value *weight, Value *bias);
/* Gives a loop whose body has its other yields one more result: `length` rows, of which each step
 * fills the one at `position` with `row`. */
void onnx_stack_steps(Builder *b, Node *loop, Value *row, Size position, Size length);

#endif
