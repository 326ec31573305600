/* ONNX Runtime's NCHWc operators. A blocked tensor claims the shape [n, c, h, w], but its elements
 * lie in the order [n, c / block, h, w, block], which the standard operators between these ones
 * may see. So each of them undoes that order, does the standard thing, and restores it. */
#include "operators/onnx/onnx.h"

#include <string.h>

static Size block_size(Builder *b, Call *call)
{
    if (!arg_int_or(call, "block", 0))
        fail(b->context,
             "ONNX Runtime put this model's channels in blocks, and the file does not say how "
             "large. Give --channel-block 16 if it was optimized on a CPU with AVX-512, or 8 on "
             "another x86; or save it at ORT_ENABLE_EXTENDED, which also compiles to faster code");
    return ir_size(b, onnx_positive(call, "block"));
}

static Value *unblocked(Builder *b, Call *call, int position)
{
    Value *x = onnx_input_of_rank(call, position, 4, 4);
    const Size *d = x->shape.dims;
    Size block = block_size(b, call);
    Value *y = ir_reshape(b, x, (Shape){5, {d[0], size_div(d[1], block), d[2], d[3], block}});
    return onnx_merge_axes(b, ir_move_axis(b, y, 4, 2), 1, 3);
}

static Value *blocked(Builder *b, Call *call, Value *x)
{
    const Size *d = x->shape.dims;
    Size block = block_size(b, call);
    Value *y = ir_reshape(b, x, (Shape){5, {d[0], size_div(d[1], block), block, d[2], d[3]}});
    return ir_reshape(b, ir_move_axis(b, y, 2, 4), x->shape);
}

static Value *reorder_input(Builder *b, Call *call)
{
    Value *x = onnx_input_of_rank(call, 0, 4, 4);
    x = arg_int_or(call, "channels_last", 0) ? ir_move_axis(b, x, 3, 1) : x;
    Size block = block_size(b, call),
         padded = size_mul(size_div_up(x->shape.dims[1], block), block);
    return blocked(b, call, slice_or_zero(b, x, 1, ir_size(b, 0), padded));
}

static Value *reorder_output(Builder *b, Call *call)
{
    Size channels = ir_size(b, onnx_positive(call, "channels"));
    Value *y = slice_or_zero(b, unblocked(b, call, 0), 1, ir_size(b, 0), channels);
    return arg_int_or(call, "channels_last", 0) ? ir_move_axis(b, y, 1, 3) : y;
}

/* A filter's outputs are in blocks, and its inputs too unless they are fewer than a block. Then,
 * if it is not depthwise, it reads a plain tensor. */
static Value *convolution(Builder *b, Call *call)
{
    Value *filter = onnx_input_of_rank(call, 1, 4, 4);
    Shape shape = filter->shape;
    const Size *d = shape.dims;
    Size block = block_size(b, call);
    bool is_thin = onnx_known(b, d[1], "the size of the filter") < block->value;
    Size inner = is_thin ? ir_size(b, 1) : block;
    Shape stored = {6, {size_div(d[0], block), size_div(d[1], inner), d[2], d[3], inner, block}};
    filter = ir_permute(b, ir_reshape(b, filter, stored), (int[]){0, 5, 1, 4, 2, 3});
    bool reads_plain = is_thin && arg_int_or(call, "group", 1) == 1;
    Value *y = onnx_convolve(b, call, reads_plain ? onnx_input(call, 0) : unblocked(b, call, 0),
                             ir_reshape(b, filter, shape), onnx_input_or_null(call, 2));
    Value *addend = onnx_input_or_null(call, 3) ? unblocked(b, call, 3) : NULL;
    return blocked(b, call, onnx_finish_convolution(b, call, y, addend));
}

static Value *pool(Builder *b, Call *call)
{
    Value *x = unblocked(b, call, 0);
    LIST(Argument) attributes = {0};
    for (int i = 0; i < call->count; i++)
        if (!call->was_read[i])
            PUSH(b->context, attributes, arg_at(call, i));
    const char *name = strchr(call->row->name, '.') + 1;
    return blocked(b, call, onnx_apply(b, call, name, x, attributes.count, attributes.items));
}

static Value *upsample(Builder *b, Call *call)
{
    const char *coordinates = arg_string_or(call, "coordinate_transformation_mode", "asymmetric");
    Argument attributes[] = {
        arg(call, "scales"),
        arg(call, "mode"),
        argument_named("coordinate_transformation_mode", argument_string(coordinates)),
        argument_named("nearest_mode", argument_string("floor")),
    };
    Value *x = unblocked(b, call, 0);
    return blocked(b, call, onnx_apply(b, call, "Resize", x, COUNT_OF(attributes), attributes));
}

#define BLOCKED(name, function) DOMAIN_ROW("com_microsoft_nchwc", name, .tensor = (function))

static const Operator rows[] = {
    BLOCKED("ReorderInput", reorder_input),
    BLOCKED("ReorderOutput", reorder_output),
    BLOCKED("Conv", convolution),
    BLOCKED("Upsample", upsample),
    BLOCKED("MaxPool", pool),
    BLOCKED("AveragePool", pool),
    BLOCKED("GlobalMaxPool", pool),
    BLOCKED("GlobalAveragePool", pool),
};
OPERATOR_GROUP(onnx_blocked, rows);
