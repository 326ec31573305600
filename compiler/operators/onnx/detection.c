/* ONNX's operators for object detection. */
#include "operators/onnx/onnx.h"

static Value *scalar_or(Builder *b, Call *call, int position, DType dtype, double absent)
{
    Value *x = onnx_input_or_null(call, position);
    return x ? ir_cast(b, ir_reshape(b, x, (Shape){0}), dtype) : ir_number(b, dtype, absent);
}

/* For each batch and class, the boxes' low and high edges in order of score. */
static void read_edges(Builder *b, Call *call, const Value *scores, Value *order, Value **edges)
{
    Value *boxes = onnx_input_of_rank(call, 0, 3, 3), *fields[4];
    ir_require_equal(b, last_size(boxes), ir_size(b, 4), "the coordinates of a box");
    for (int i = 0; i < 4; i++) {
        Value *field = ir_unsqueeze(b, element_at(b, boxes, 2, ir_size(b, i)), 1);
        fields[i] = take_along(b, ir_broadcast(b, field, scores->shape), 2, order);
    }
    bool is_centred = arg_int_or(call, "center_point_box", 0);
    for (int i = 0; i < 2; i++) {
        Value *half = times(b, fields[2 + i], 0.5);
        edges[i] = is_centred ? ir_sub(b, fields[i], half) : ir_min(b, fields[i], fields[2 + i]);
        edges[2 + i] =
            is_centred ? ir_add(b, fields[i], half) : ir_max(b, fields[i], fields[2 + i]);
    }
}

/* Every batch and class is suppressed at once, among as many boxes as the fullest has candidates.
 */
static Value *non_max_suppression(Builder *b, Call *call)
{
    Value *scores = onnx_input_of_rank(call, 1, 3, 3), *edges[4];
    Value *floor = scalar_or(b, call, 4, scores->dtype, -INFINITY);
    Value *is_candidate = ir_lt(b, floor, scores);
    Value *candidates = sum_over(b, ir_cast(b, is_candidate, DTYPE_I32), axis_bit(2));
    candidates = at_least(b, ir_reduce(b, ELEMENT_MAX, candidates, axes_between(0, 3)), 0);
    Size boxes = last_size(scores);
    Size width = size_min(ir_read(b, candidates, (Range){0, size_range(boxes).high}), boxes);
    Value *keys = ir_select(b, is_candidate, scores, number_like(b, scores, -INFINITY));
    Value *order = ir_slice(b, ir_sort(b, keys, 2, true), 2, ir_size(b, 0), width, 1);
    read_edges(b, call, scores, order, edges);
    Value *most = at_least(b, scalar_or(b, call, 2, DTYPE_I64, 0), 0);
    Value *alive = surviving_boxes(b, edges, ir_lt(b, floor, take_along(b, keys, 2, order)),
                                   size_min(ir_read(b, most, (Range){0, INT64_MAX}), width),
                                   scalar_or(b, call, 3, edges[0]->dtype, 0));
    Value *place = ir_scan(b, ELEMENT_ADD, ir_cast(b, alive, DTYPE_I64), 2);
    alive = ir_and(b, alive, ir_le(b, place, most));

    Value *found = onnx_coordinates(b, alive), *at[3];
    for (int i = 0; i < 3; i++)
        at[i] = element_at(b, found, 0, ir_size(b, i));
    const Size *dims = order->shape.dims;
    Map map = {.rank = 3,
               .index = {size_index(1, dims[0]), size_index(2, dims[1]), size_index(3, dims[2])}};
    at[2] = ir_gather(b, order, at[0]->shape, &map, 3, at, dims);
    for (int i = 0; i < 3; i++)
        at[i] = ir_unsqueeze(b, at[i], 1);
    return ir_concat(b, 3, at, 1);
}

static Value *roi_align(Builder *b, Call *call)
{
    static const char *const modes[] = {"avg", NULL};
    static const char *const grids[] = {"half_pixel", "output_half_pixel", NULL};
    arg_choice(call, "mode", modes);
    Value *boxes = onnx_input_of_rank(call, 1, 2, 2);
    Value *images = ir_unsqueeze(b, ir_cast(b, onnx_input_of_rank(call, 2, 1, 1), boxes->dtype), 1);
    bool is_aligned =
        onnx_opset(call) >= 16 && !arg_choice(call, "coordinate_transformation_mode", grids);
    Argument arguments[] = {
        TENSOR("input", onnx_input(call, 0)),
        argument_named("rois", argument_tensor(ir_concat(b, 2, (Value *[]){images, boxes}, 1))),
        REAL("spatial_scale", arg_float_or(call, "spatial_scale", 1)),
        INTEGER(b, "pooled_height", arg_int_or(call, "output_height", 1)),
        INTEGER(b, "pooled_width", arg_int_or(call, "output_width", 1)),
        INTEGER(b, "sampling_ratio", arg_int_or(call, "sampling_ratio", 0)),
        INTEGER(b, "aligned", is_aligned),
    };
    return onnx_aten(call, "torchvision.roi_align", COUNT_OF(arguments), arguments);
}

static Value *deformed_convolution(Builder *b, Call *call)
{
    arg_ignore(call, "kernel_shape");
    int64_t stride[2], dilation[2], pads[4];
    arg_ints_from(call, "strides", 2, 1, 1, stride);
    arg_ints_from(call, "dilations", 2, 1, 1, dilation);
    arg_ints_from(call, "pads", 4, 0, 0, pads);
    Value *x = onnx_input_of_rank(call, 0, 4, 4), *mask = onnx_input_or_null(call, 4);
    for (int i = 0; i < 2; i++)
        x = slice_or_zero(b, x, 2 + i, ir_size(b, -pads[i]),
                          size_add_int(x->shape.dims[2 + i], pads[i] + pads[2 + i]));
    Argument arguments[] = {
        TENSOR("input", x),
        TENSOR("weight", onnx_input(call, 1)),
        TENSOR("offset", onnx_input(call, 2)),
        TENSOR("bias", onnx_input_or_null(call, 3)),
        TENSOR("mask", mask ? mask : x),
        INTEGER(b, "use_mask", mask != NULL),
        INTEGER(b, "stride_h", stride[0]),
        INTEGER(b, "stride_w", stride[1]),
        INTEGER(b, "dilation_h", dilation[0]),
        INTEGER(b, "dilation_w", dilation[1]),
        INTEGER(b, "groups", arg_int_or(call, "group", 1)),
        INTEGER(b, "offset_groups", arg_int_or(call, "offset_group", 1)),
    };
    return onnx_aten(call, "torchvision.deform_conv2d", COUNT_OF(arguments), arguments);
}

static const Operator rows[] = {
    ONNX("NonMaxSuppression", non_max_suppression),
    ONNX("DeformConv", deformed_convolution),
    ONNX("RoiAlign", roi_align),
};
OPERATOR_GROUP(onnx_detection, rows);
