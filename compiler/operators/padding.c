/* Padding in PyTorch's four modes, and the sliding blocks of unfold and fold. A pad is an index
 * map, so an amount may have either sign, and need not be known until the run. */
#include "operators/geometry.h"

#include <string.h>

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_REPLICATE, PAD_CIRCULAR, PAD_MODE_COUNT } PadMode;

static PadMode arg_mode(Call *call)
{
    static const char *const names[] = {"constant", "reflect", "replicate", "circular"};
    const char *name = arg_string_or(call, "mode", names[call->row->variant]);
    for (PadMode mode = 0; mode < PAD_MODE_COUNT; mode++)
        if (!strcmp(name, names[mode]))
            return mode;
    fail(call->builder->context, "there is no padding mode \"%s\"", name);
}

/* Reflection and replication work from the tensor's own edges, even where the other side is
 * cropped. A circular pad crops first. `position` counts from the tensor's first element. */
static Size source_index(Builder *b, PadMode mode, Size position, Size extent, Size before,
                         Size after)
{
    Size last = size_add_int(extent, -1);
    Size widest = size_max(before, after);
    if (mode == PAD_REFLECT) {
        ir_check(b, size_and(size_less(before, extent), size_less(after, extent)), CHECK_ASSERTION,
                 "reflecting by %s needs a larger size than that, but the size is %s",
                 size_text(widest), size_text(extent));
        Size mirrored = size_max(position, size_mul_int(position, -1));
        return size_min(mirrored, size_sub(size_mul_int(last, 2), mirrored));
    }
    if (mode == PAD_REPLICATE) {
        ir_check(b, size_nonnegative(last), CHECK_ASSERTION, "there is no element to replicate");
        return size_min(size_max_int(position, 0), last);
    }
    Size cropped = size_max_int(size_mul_int(before, -1), 0);
    Size kept = size_add(size_sub(extent, cropped), size_min_int(after, 0));
    ir_check(b, size_less_equal(widest, kept), CHECK_ASSERTION,
             "padding by %s would wrap more than once around a size of %s", size_text(widest),
             size_text(kept));
    return size_add(cropped, size_mod(size_sub(position, cropped), size_max_int(kept, 1)));
}

static Value *pad(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    PadMode mode = arg_mode(call);
    const char *name = arg_given(call, "padding") ? "padding" : "pad";
    Argument amounts = arg_list(call, name);
    if (amounts.count % 2 || amounts.count / 2 > x->shape.rank)
        fail(b->context, "%d amounts do not suit the shape %s", amounts.count,
             shape_text(b->context, &x->shape));

    Shape shape = x->shape;
    Map map = map_identity(&shape);
    for (int i = 0, axis = shape.rank - 1; i < amounts.count; i += 2, axis--) {
        Size extent = shape.dims[axis];
        Size before = argument_size(b, amounts.items[i], name);
        Size after = argument_size(b, amounts.items[i + 1], name);
        shape.dims[axis] = checked_extent(b, size_add(size_add(before, extent), after));
        Size position = size_sub(size_index(axis, shape.dims[axis]), before);
        map.index[axis] = position;
        if (size_range(before).high <= 0 && size_range(after).high <= 0)
            continue;
        if (mode == PAD_CONSTANT)
            map_require(&map, size_within(position, extent));
        else
            map.index[axis] = source_index(b, mode, position, extent, before, after);
    }
    Value *value = arg_given(call, "value") ? argument_as(b, arg(call, "value"), x->dtype)
                                            : ir_integer(b, x->dtype, 0);
    return ir_map_or(b, x, shape, &map, value);
}

/* Images are [batch, channels, height, width], and their blocks are
 * [batch, channels, kernel height, kernel width, rows, columns]. */
typedef struct {
    Shape blocks, columns; /* `columns` is `blocks` as PyTorch merges its axes */
    Map to_image;
    bool is_dense; /* both strides are 1 */
} Blocks;

static Blocks arg_blocks(Call *call, const Shape *image)
{
    Builder *b = call->builder;
    int64_t kernel[2], dilation[2], padding[2], stride[2];
    arg_ints(call, "kernel_size", 2, 1, kernel);
    arg_ints(call, "dilation", 2, 1, dilation);
    arg_ints(call, "padding", 2, 0, padding);
    arg_ints(call, "stride", 2, 1, stride);
    Blocks result = {.blocks = {6, {image->dims[0], image->dims[1]}},
                     .to_image = map_identity(image),
                     .is_dense = stride[0] == 1 && stride[1] == 1};
    Size *dims = result.blocks.dims;
    for (int k = 0; k < 2; k++) {
        if (kernel[k] < 1 || dilation[k] < 1 || stride[k] < 1 || padding[k] < 0)
            fail(b->context, "its kernel, dilation and stride must be positive");
        Size extent = image->dims[2 + k];
        Size margin = ir_size(b, padding[k]);
        Size reach = size_add_int(size_mul_int(ir_size(b, kernel[k] - 1), dilation[k]), 1);
        Size slack = checked_extent(b, size_sub(size_add(extent, size_mul_int(margin, 2)), reach));
        dims[2 + k] = ir_size(b, kernel[k]);
        dims[4 + k] = size_add_int(size_div_int(slack, stride[k]), 1);
        Size position = size_add(size_mul_int(size_index(2 + k, dims[2 + k]), dilation[k]),
                                 size_mul_int(size_index(4 + k, dims[4 + k]), stride[k]));
        result.to_image.index[2 + k] = size_sub(position, margin);
        map_require(&result.to_image, size_within(result.to_image.index[2 + k], extent));
    }
    result.columns = (Shape){
        3, {dims[0], size_mul(dims[1], size_mul(dims[2], dims[3])), size_mul(dims[4], dims[5])}};
    return result;
}

static Value *image_to_columns(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    require_rank(b, x, 3, 4);
    bool lacks_batch = x->shape.rank == 3;
    x = lacks_batch ? ir_unsqueeze(b, x, 0) : x;
    Blocks blocks = arg_blocks(call, &x->shape);
    x = ir_map_or(b, x, blocks.blocks, &blocks.to_image, ir_integer(b, x->dtype, 0));
    return ir_drop_axes(b, ir_reshape(b, x, blocks.columns), lacks_batch);
}

/* With a block at every position, each pixel can fetch its terms, one from each tap. */
static Value *sum_taps(Builder *b, Value *x, const Blocks *blocks, const Shape *image)
{
    Shape shape = blocks->blocks;
    for (int k = 0; k < 2; k++)
        shape.dims[4 + k] = image->dims[2 + k];
    Map map = map_identity(&shape);
    for (int k = 0; k < 2; k++) {
        Size block = size_index(4 + k, blocks->blocks.dims[4 + k]);
        map.index[4 + k] =
            size_sub(map.index[4 + k], size_sub(blocks->to_image.index[2 + k], block));
        map_require(&map, size_within(map.index[4 + k], blocks->blocks.dims[4 + k]));
    }
    uint32_t taps = 1U << 2 | 1U << 3;
    x = ir_map_or(b, x, shape, &map, ir_integer(b, x->dtype, 0));
    return ir_drop_axes(b, ir_reduce(b, ELEMENT_ADD, x, taps), taps);
}

static Value *columns_to_image(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    require_rank(b, x, 2, 3);
    bool lacks_batch = x->shape.rank == 2;
    x = lacks_batch ? ir_unsqueeze(b, x, 0) : x;
    Shape plane = arg_shape(call, "output_size");
    Shape kernel = arg_shape(call, "kernel_size");
    if (plane.rank != 2 || kernel.rank != 2)
        fail(b->context, "`output_size` and `kernel_size` must have two items");
    Size channels = size_div(x->shape.dims[1], size_max_int(shape_count(b->context, &kernel), 1));
    Shape image = {4, {x->shape.dims[0], channels, plane.dims[0], plane.dims[1]}};
    Blocks blocks = arg_blocks(call, &image);
    for (int axis = 1; axis < 3; axis++)
        ir_require_equal(b, x->shape.dims[axis], blocks.columns.dims[axis],
                         "the sizes of the input and of the blocks");
    Map split = map_reshape(b->context, &blocks.columns, &blocks.blocks);
    x = ir_map(b, x, blocks.blocks, &split);
    Value *sum = blocks.is_dense ? sum_taps(b, x, &blocks, &image)
                                 : ir_scatter(b, ir_fill(b, x->dtype, image, (Scalar){0}), x,
                                              &blocks.to_image, ELEMENT_ADD, 0, NULL, NULL);
    return ir_drop_axes(b, sum, lacks_batch);
}

#define PAD(mode) pad, .variant = (mode), .format = FORMAT_SUGGESTED, MOVES

static const Operator paddings[] = {
    {"aten.pad", PAD(PAD_CONSTANT)},
    {"aten.constant_pad_nd", PAD(PAD_CONSTANT)},
    {"aten.reflection_pad1d", PAD(PAD_REFLECT)},
    {"aten.reflection_pad2d", PAD(PAD_REFLECT)},
    {"aten.reflection_pad3d", PAD(PAD_REFLECT)},
    {"aten.replication_pad1d", PAD(PAD_REPLICATE)},
    {"aten.replication_pad2d", PAD(PAD_REPLICATE)},
    {"aten.replication_pad3d", PAD(PAD_REPLICATE)},
    {"aten._pad_circular", PAD(PAD_CIRCULAR)},
    {"aten.im2col", image_to_columns, MOVES},
    {"aten.col2im", .tensor = columns_to_image},
};
OPERATOR_GROUP(padding, paddings);
