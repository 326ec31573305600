/* The vocabulary of numerical decompositions, so that each reads like its formula. A `double`
 * operand stands for a number of the tensor's type. */
#ifndef INGOT_OPERATORS_VOCABULARY_H
#define INGOT_OPERATORS_VOCABULARY_H

#include "operators/geometry.h"

#include <math.h>

#define UNARY_SHORTHAND(name, op)                   \
    static inline Value *name(Builder *b, Value *x) \
    {                                               \
        return ir_unary(b, ELEMENT_##op, x);        \
    }
#define BINARY_SHORTHAND(name, op)                            \
    static inline Value *name(Builder *b, Value *x, Value *y) \
    {                                                         \
        return ir_binary(b, ELEMENT_##op, x, y);              \
    }
#define NUMBER_SHORTHAND(name, op)                            \
    static inline Value *name(Builder *b, Value *x, double y) \
    {                                                         \
        return ir_binary_number(b, ELEMENT_##op, x, y);       \
    }

UNARY_SHORTHAND(ir_neg, NEG)
UNARY_SHORTHAND(ir_abs, ABS)
UNARY_SHORTHAND(ir_not, NOT)
UNARY_SHORTHAND(ir_floor, FLOOR)
UNARY_SHORTHAND(ir_round, ROUND)
UNARY_SHORTHAND(ir_sqrt, SQRT)
UNARY_SHORTHAND(ir_exp, EXP)
UNARY_SHORTHAND(ir_expm1, EXPM1)
UNARY_SHORTHAND(ir_log, LOG)
UNARY_SHORTHAND(ir_log1p, LOG1P)
UNARY_SHORTHAND(ir_tanh, TANH)
UNARY_SHORTHAND(ir_erf, ERF)
UNARY_SHORTHAND(ir_sin, SIN)
UNARY_SHORTHAND(ir_cos, COS)
UNARY_SHORTHAND(ir_atan, ATAN)
BINARY_SHORTHAND(ir_pow, POW)
BINARY_SHORTHAND(ir_min, MIN)
BINARY_SHORTHAND(ir_max, MAX)
BINARY_SHORTHAND(ir_and, AND)
BINARY_SHORTHAND(ir_or, OR)
BINARY_SHORTHAND(ir_xor, XOR)
BINARY_SHORTHAND(ir_eq, EQ)
BINARY_SHORTHAND(ir_ne, NE)
BINARY_SHORTHAND(ir_lt, LT)
BINARY_SHORTHAND(ir_le, LE)
NUMBER_SHORTHAND(plus, ADD)
NUMBER_SHORTHAND(times, MUL)
NUMBER_SHORTHAND(over, DIV)
NUMBER_SHORTHAND(at_least, MAX)
NUMBER_SHORTHAND(at_most, MIN)
NUMBER_SHORTHAND(equals, EQ)
NUMBER_SHORTHAND(below, LT)

static inline Value *number_like(Builder *b, const Value *x, double number)
{
    return ir_number(b, x->dtype, number);
}

static inline Value *above(Builder *b, Value *x, double y)
{
    return ir_lt(b, number_like(b, x, y), x);
}

/* `number` where the condition holds, and x elsewhere. */
static inline Value *number_if(Builder *b, Value *condition, double number, Value *x)
{
    return ir_select(b, condition, number_like(b, x, number), x);
}

/* x where the condition holds, and zero elsewhere. */
static inline Value *only_if(Builder *b, Value *condition, Value *x)
{
    return ir_select(b, condition, x, number_like(b, x, 0));
}

static inline Value *subtract_from(Builder *b, double x, Value *y)
{
    return ir_sub(b, number_like(b, y, x), y);
}

static inline Value *reciprocal(Builder *b, Value *x)
{
    return ir_div(b, number_like(b, x, 1), x);
}

static inline Value *square(Builder *b, Value *x)
{
    return ir_mul(b, x, x);
}

static inline uint32_t axis_bit(int axis)
{
    return 1U << axis;
}

/* The mask of the axes in [first, end). */
static inline uint32_t axes_between(int first, int end)
{
    return axis_bit(end) - axis_bit(first);
}

static inline Size last_size(const Value *x)
{
    return x->shape.dims[x->shape.rank - 1];
}

/* Types. */
DType floating_dtype(DType dtype); /* float32 for integers and bool */
Value *size_as(Builder *b, Size size, DType dtype);
/* The argument, a tensor or a number, as a tensor of `dtype`. */
Value *arg_as_or(Call *call, const char *name, DType dtype, double absent);
/* x times, or plus, an argument that may be absent. */
Value *times_arg(Call *call, Value *x, const char *name);
Value *plus_arg(Call *call, Value *x, const char *name);
/* A tensor argument whose rank must be within [lowest, highest]. */
Value *arg_of_rank(Call *call, const char *name, int lowest, int highest);
/* An integer argument within [lowest, INT32_MAX], for each of `count` axes. */
void arg_ints_from(Call *call, const char *name, int count, int64_t absent, int64_t lowest,
                   int64_t *items);
/* The position of a string argument among `choices`, which ends in NULL. Absent means the first. */
int arg_choice(Call *call, const char *name, const char *const *choices);
Argument tensor_results(Builder *b, int count, Value *const *values);
#define RESULTS(b, ...) \
    tensor_results(b, (int)COUNT_OF(((Value *[]){__VA_ARGS__})), (Value *[]){__VA_ARGS__})

/* Elementwise. */
Value *is_nan(Builder *b, Value *x);
Value *is_infinite(Builder *b, Value *x);
Value *has_sign_bit(Builder *b, Value *x);
Value *copy_sign(Builder *b, Value *magnitude, Value *sign);
Value *power_of(Builder *b, Value *x, double exponent);
Value *polynomial(Builder *b, Value *x, int count, const double *highest_first);
Value *sigmoid(Builder *b, Value *x);
Value *log_sigmoid(Builder *b, Value *x);
Value *cardinal_sine(Builder *b, Value *x);
Value *gelu(Builder *b, Value *x);
Value *x_log_y(Builder *b, Value *x, Value *y);
Value *log_add_exp(Builder *b, Value *x, Value *y);
Value *hypotenuse(Builder *b, Value *x, Value *y);
Value *arc_tangent(Builder *b, Value *y, Value *x);
/* Keys' interpolation kernel, whose usual sharpness is -0.5 or -0.75. */
Value *cubic_kernel(Builder *b, Value *offset, double sharpness);
Value *bessel_i0(Builder *b, Value *x);

/* Shapes and indices. */
/* A vector as axis `axis` of a tensor of rank `rank`, whose other axes have size 1. */
Value *along_axis(Builder *b, Value *vector, int axis, int rank);
Value *count_up(Builder *b, Size count); /* 0, 1, ... as i64 */
/* Each element's position on an axis, in a shape that broadcasts to that of x. */
Value *positions(Builder *b, const Value *x, int axis);
/* Elements start, start + 1, ... of an axis, which are zero where they fall outside it. */
Value *slice_or_zero(Builder *b, Value *x, int axis, Size start, Size length);
/* As torch.gather. `indices` is in range, has x's rank, and broadcasts on the other axes. */
Value *take_along(Builder *b, Value *x, int axis, Value *indices);
/* The nearest index below `extent` to a position, which is truncated if it is a float. */
Value *clamped_index(Builder *b, Value *position, Size extent);
/* Index `index` of an axis, without that axis. */
Value *element_at(Builder *b, Value *x, int axis, Size index);
/* As torch.index_select, for a vector of indices that are in range. */
Value *take_rows(Builder *b, Value *x, Value *indices);
void require_indices(Builder *b, Value *indices, Size extent, const char *message);

/* Reductions, which keep their axes with size 1. */
Size count_over(Builder *b, const Value *x, uint32_t axes);
Value *sum_over(Builder *b, Value *x, uint32_t axes);
Value *mean_over(Builder *b, Value *x, uint32_t axes);
/* The mean for taking away from x: exact if x is constant, and as precise as x's spread needs. */
Value *centre_over(Builder *b, Value *x, uint32_t axes);
Value *pivot_over(Builder *b, Value *x, uint32_t axes); /* the element that it measures from */
Value *norm_over(Builder *b, Value *x, uint32_t axes, double order);
/* x, scaled down wherever that norm exceeds `limit`. */
Value *limit_norm(Builder *b, Value *x, uint32_t axes, double order, double limit);
/* The position of the first largest (MAX) or smallest (MIN) element. NaN wins. */
Value *position_of_extreme(Builder *b, ElementOp op, Value *x, int axis);
/* With `zero_if_masked`, a row that is all -infinity gives zeros and not NaN. */
Value *softmax_over(Builder *b, Value *x, uint32_t axes, bool zero_if_masked);
Value *log_softmax_over(Builder *b, Value *x, uint32_t axes);
Value *log_sum_exp_over(Builder *b, Value *x, uint32_t axes);

/* A loop of `steps` rounds. Between the two calls, `carried` holds the values at the start of a
 * round: build the next ones through `body` and store them there. Afterwards it holds the last. */
typedef struct {
    Builder body;
    Size step;
    Value **carried;
} Repeat;
Repeat repeat_begin(Builder *b, Size steps, int count, Value **carried);
void repeat_finish(Builder *b, Repeat *repeat);

/* Layers. `weight` and `bias` may be NULL. */
Value *matrix_product(Builder *b, Value *x, Value *y);
Value *product_with_transpose(Builder *b, Value *x, Value *y);
Value *linear_layer(Builder *b, Value *x, Value *matrix, Value *bias);
/* In grouped-query attention, neighbouring heads of the query share one of x. */
Value *share_heads(Builder *b, Value *x, const Value *query);
/* Non-maximum suppression along the last axis, whose boxes are in order of score. Each of the first
 * `most` survivors removes the later ones that it overlaps. `edges` holds two low coordinates, then
 * two high ones. */
Value *surviving_boxes(Builder *b, Value *const *edges, Value *alive, Size most, Value *threshold);
Value *layer_norm_over(Builder *b, Value *x, uint32_t axes, Value *weight, Value *bias, double eps);
Value *drop_out(Call *call, Value *x, double rate);

#endif
