/* What the decompositions of TensorFlow Lite's operators share. Integer results are those of
 * TensorFlow Lite Micro's reference kernels, so each follows its kernel's order of roundings.
 *
 * A call has its options by name, and three lists:
 *
 *     inputs        a tensor or None for each
 *     quantization  for each input None, [scale, zero point], or [scales, zero points, axis]
 *     outputs       for each [type, shape with -1 where it may vary, quantization] */
#ifndef INGOT_OPERATORS_TFLITE_TFLITE_H
#define INGOT_OPERATORS_TFLITE_TFLITE_H

#include "ir/integer.h"
#include "operators/vocabulary.h"

/* An element q stands for scale * (q - zero). */
typedef struct Tensor {
    Value *value; /* NULL for an input that is left out, and for an output that is not made yet */
    DType dtype;
    double scale; /* a float32's value; 0 if it is not quantized */
    int32_t zero;
    /* If each channel has its own. Then the two above are the first channel's. */
    const Array *scales, *zeros;
    int64_t axis;
} Tensor;

typedef struct Layer {
    Builder *builder;
    Call *call;
    int variant; /* of the row */
    int input_count, output_count;
    Tensor *inputs, *outputs; /* there is always room for one output */
} Layer;

/* Gives the first output. One that has several stores them all in `outputs`, and gives NULL. */
typedef struct {
    Value *(*build)(Builder *b, Layer *l);
} LayerKind;

enum { ANY_OUTPUTS = -1 }; /* the variant of a row that may have none */

Argument tflite_decompose(Builder *b, Call *call);
#define TFLITE_ROW(name, function, ...)                                                        \
    {name, .general = tflite_decompose, .data = &(const LayerKind){function}, .aliases = true, \
     __VA_ARGS__}
#define TFLITE(name, function, number) TFLITE_ROW("tflite." name, function, .variant = (number))

/* Inputs. Each fails if it is missing or of another form. */
Tensor layer_input(const Layer *l, int position);
Tensor layer_input_of_rank(const Layer *l, int position, int lowest, int highest);
Value *layer_input_of_type(const Layer *l, int position, DType dtype);
Tensor layer_optional(const Layer *l, int position); /* all zeros if it is left out */
Tensor layer_state(const Layer *l, int position);    /* a variable, which may be written */
/* The elements of an integer input. They are read at run time unless they follow from shapes. */
SizeList layer_sizes(const Layer *l, int position);
SizeList layer_sizes_of_count(const Layer *l, int position, int count);
Size layer_size(const Layer *l, int position); /* of an input that has one element */
int64_t layer_known(const Layer *l, Size size, const char *what);
int layer_axis(const Layer *l, int position, int rank); /* an input that is one known axis */
Shape layer_shape(const Layer *l, int position);
Shape layer_declared_shape(const Layer *l); /* of the first output, with -1 where it may vary */
int64_t layer_positive(const Layer *l, const char *option, int64_t absent);
void layer_require_outputs(const Layer *l, int count);

static inline bool is_quantized(Tensor x)
{
    return x.scale != 0;
}

static inline Size dim(Tensor x, int axis)
{
    return x.value->shape.dims[axis < 0 ? x.value->shape.rank + axis : axis];
}

static inline int rank_of(Tensor x)
{
    return x.value->shape.rank;
}

/* Whether the operator works on quantized integers. Fails unless both tensors say the same, and
 * if so have 8 or 16 bits and one scale each. */
bool layer_is_quantized(const Layer *l, Tensor x, Tensor y);
NORETURN void layer_refuse_type(const Layer *l, Tensor x);
void layer_warn_of_first_term(const Layer *l, Tensor x); /* for the sums that start wrong */
Value *layer_floats(const Layer *l, Tensor x);           /* fails unless it is float32 or float64 */

/* The option `activation`: applied to plain numbers, or as the range of the first output. */
enum { ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_RELU_1, ACTIVATION_RELU_6, ACTIVATION_TANH };
Value *layer_activate(const Layer *l, Value *x);
IntegerRange layer_range(const Layer *l);

/* Quantized arithmetic, in i32. */
Value *centred(Builder *b, Tensor x); /* less its zero point */
Value *rescaled(Builder *b, Value *x, double scale);
Value *requantized(Builder *b, Value *x, double scale, IntegerRange range);
IntegerRange whole_range(Tensor x);
int32_t quantized_number(Tensor x, float number); /* the nearest that x's type has */
Value *dequantized(Builder *b, Tensor x);
Tensor table_domain(Builder *b, Tensor x); /* each value of an 8-bit x, for ir_lookup() */
Value *rounded_away(Builder *b, Value *x); /* a float to a whole float, with ties away from 0 */
/* A float that counts steps, rounded and saturated as an element of `like`. */
Value *steps_as(Builder *b, Value *steps, Tensor like);

/* A contraction whose result ends in `channel_rank` axes of output channels. */
typedef struct Product {
    Shape shape, summed;
    Map x, weights;
    int channel_rank;
    int channel_axis; /* of the weights */
} Product;

/* Of x[..., depth] with each row of weights[channels, depth]. */
Product product_with_rows(Builder *b, Tensor x, Tensor weights);
/* For a float x. The weights may be quantized, and stay narrow. `bias` may be NULL. */
Value *float_sums(Builder *b, const Product *p, Tensor x, Tensor weights, Value *bias);
/* In `dtype`, less the zero points. */
Value *integer_sums(Builder *b, const Product *p, DType dtype, Tensor x, Tensor weights,
                    Value *bias);

/* A window that slides along the height (0) or the width (1) of an image. */
typedef struct Window {
    Size count, before; /* its positions, and the padding at the start */
    int64_t stride, dilation;
} Window;

/* From the options `padding`, `stride_h`, `dilation_h` and so on. */
Window layer_window(const Layer *l, int axis, Size length, Size taps);

#endif
