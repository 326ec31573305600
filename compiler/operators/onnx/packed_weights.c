/* ONNX Runtime's operators whose weights lie several to a byte, with a scale for each block. */
#include "operators/onnx/quantized.h"

static int read_bits(Builder *b, Call *call)
{
    int64_t bits = arg_int_or(call, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
        fail(b->context, "its weights have %lld bits, but need 2, 4 or 8", (long long)bits);
    return (int)bits;
}

/* The first `length` fields along the last axis, each byte's from its low bits up or else down. */
static Value *unpacked(Builder *b, Value *bytes, int bits, Size length, bool starts_high)
{
    int last = bytes->shape.rank - 1;
    if (bytes->dtype != DTYPE_U8 || last < 0)
        fail(b->context, "its packed numbers must be a tensor of uint8");
    Size count = ir_size(b, 8 / bits), place = size_mul_int(size_index(0, count), bits);
    place = starts_high ? size_sub(ir_size(b, 8 - bits), place) : place;
    Value *shifts = ir_cast(b, ir_iota(b, shape_of(1, &count), place), DTYPE_U8);
    Value *fields = ir_binary(b, ELEMENT_SHR, ir_unsqueeze(b, bytes, last + 1), shifts);
    fields = ir_binary_number(b, ELEMENT_AND, fields, (1 << bits) - 1);
    fields = bits == 8 ? bytes : onnx_merge_axes(b, fields, last, last + 2);
    ir_check(b, size_less_equal(length, last_size(fields)), CHECK_SIZE_MISMATCH,
             "a packed row has %s numbers, but needs %s", size_text(last_size(fields)),
             size_text(length));
    return ir_slice(b, fields, last, ir_size(b, 0), length, 1);
}

static Value *in_rows(Builder *b, Value *x, Size rows)
{
    return ir_reshape(b, x, (Shape){2, {rows, size_div(shape_count(b->context, &x->shape), rows)}});
}

static Value *from_blocks(Builder *b, Value *integers, Value *scales, Value *zeros, int axis,
                          int64_t block)
{
    zeros = zeros ? ir_cast(b, zeros, scales->dtype) : NULL;
    return from_levels(b, integers, onnx_spread(b, scales, integers, axis, block),
                       onnx_spread(b, zeros, integers, axis, block));
}

static Value *blocked_product(Builder *b, Call *call)
{
    enum { X, WEIGHTS, SCALES, ZEROS, GROUPS, BIAS };
    arg_ignore(call, "accuracy_level"); /* the least that is asked for, and float32 is the most */
    onnx_refuse_input(call, GROUPS, "`g_idx`");
    int bits = read_bits(b, call);
    int64_t block = onnx_positive(call, "block_size");
    Size rows = ir_size(b, onnx_positive(call, "N")), depth = ir_size(b, onnx_positive(call, "K"));
    Value *integers = unpacked(b, in_rows(b, onnx_input(call, WEIGHTS), rows), bits, depth, false);
    Value *scales = in_rows(b, onnx_input(call, SCALES), rows);
    Value *zeros = onnx_input_or_null(call, ZEROS);
    zeros = zeros ? in_rows(b, zeros, rows) : ir_integer(b, DTYPE_I32, 1 << (bits - 1));
    if (zeros->dtype == DTYPE_U8)
        zeros = unpacked(b, zeros, bits, last_size(scales), false);
    return linear_layer(b, onnx_input(call, X), from_blocks(b, integers, scales, zeros, 1, block),
                        onnx_input_or_null(call, BIAS));
}

/* A table of uint8 is packed along its last axis, unless it is ONNX's own 4-bit type. */
static Value *blocked_gather(Builder *b, Call *call)
{
    enum { TABLE, INDICES, SCALES, ZEROS };
    Value *table = onnx_input_of_rank(call, TABLE, 1, MAX_RANK),
          *zeros = onnx_input_or_null(call, ZEROS);
    int bits = read_bits(b, call), rank = table->shape.rank;
    Value *scales = onnx_input_of_rank(call, SCALES, rank, rank);
    int64_t block;
    arg_ints_from(call, "block_size", 1, 128, 1, &block);
    if (!arg_int_or(call, "_small_type", 0)) {
        table = unpacked(b, table, bits, size_mul_int(last_size(table), 8 / bits), false);
        zeros = zeros ? unpacked(b, zeros, bits, last_size(scales), false)
                      : ir_integer(b, DTYPE_I32, 1 << (bits - 1));
    }
    table =
        from_blocks(b, table, scales, zeros, arg_axis_or(call, "quantize_axis", rank, 1), block);
    return onnx_select(b, table, arg_axis_or(call, "gather_axis", rank, 0),
                       onnx_input(call, INDICES));
}

/* bitsandbytes' four bits pick one of sixteen numbers: a tiny float, or a quantile of the normal
 * distribution. Blocks run on across the rows. */
static Value *coded_product(Builder *b, Call *call)
{
    enum { CODES = 16 };
    static const float codes[][CODES] = {
        {0, 1 / 192.0F, 2 / 3.0F, 1, 1 / 3.0F, 0.5F, 1 / 6.0F, 0.25F, 0, -1 / 192.0F, -2 / 3.0F, -1,
         -1 / 3.0F, -0.5F, -1 / 6.0F, -0.25F},
        {-1, -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
         0.079580300F, 0.16093020F, 0.24611230F, 0.33791524F, 0.44070983F, 0.56261700F, 0.72295684F,
         1},
    };
    arg_ignore(call, "training_mode");
    int64_t kind = arg_int(call, "quant_type");
    if (kind < 0 || kind >= (int64_t)COUNT_OF(codes))
        fail(b->context, "`quant_type` is %lld, but must be 0 or 1", (long long)kind);
    Shape shape = {2, {ir_size(b, onnx_positive(call, "N")), ir_size(b, onnx_positive(call, "K"))}};
    Value *bytes = onnx_input_of_rank(call, 1, 1, 1), *picks;
    if (shape.dims[1]->value % 2)
        picks = ir_reshape(b, unpacked(b, bytes, 4, shape_count(b->context, &shape), true), shape);
    else
        picks = unpacked(b, in_rows(b, bytes, shape.dims[0]), 4, shape.dims[1], true);
    Array table = {DTYPE_F32, 1, {CODES}, duplicate(b->context, codes[kind], CODES, sizeof(float))};
    Size count = ir_size(b, CODES);
    Value *index = ir_cast(b, picks, DTYPE_I64);
    Value *weights = ir_gather(b, ir_array(b, table), shape,
                               &(Map){1, {size_index(2, count)}, NULL}, 1, &index, &count);
    Value *scales = onnx_spread(b, onnx_input_of_rank(call, 2, 1, 1), flattened(b, weights), 0,
                                onnx_positive(call, "block_size"));
    weights = ir_mul(b, weights, scales->shape.rank ? ir_reshape(b, scales, shape) : scales);
    return arg_int_or(call, "transB", 1) ? product_with_transpose(b, onnx_input(call, 0), weights)
                                         : matrix_product(b, onnx_input(call, 0), weights);
}

static const Operator rows[] = {
    MICROSOFT("MatMulNBits", blocked_product),
    MICROSOFT("GatherBlockQuantized", blocked_gather),
    MICROSOFT("MatMulBnb4", coded_product),
};
OPERATOR_GROUP(onnx_packed_weights, rows);
