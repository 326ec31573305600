/* Reads the bytes of a tensor as elements of another type. */
#include "ir/builder.h"

DType dtype_of_bits(DType dtype)
{
    static const DType types[] = {
        [1] = DTYPE_U8, [2] = DTYPE_U16, [4] = DTYPE_U32, [8] = DTYPE_U64};
    return types[dtype_bytes(dtype)];
}

static Value *bitcast(Builder *b, Value *x, DType dtype)
{
    if (x->dtype == dtype)
        return x;
    bool involves_bool = x->dtype == DTYPE_BOOL || dtype == DTYPE_BOOL;
    return ir_elementwise(b, involves_bool ? ELEMENT_CAST : ELEMENT_BITCAST, dtype,
                          (Value *[]){x, NULL, NULL});
}

/* The bit position of each narrow piece within a wide element, little-endian. */
static Value *piece_shifts(Builder *b, int pieces, int piece_bytes, DType wide)
{
    Size count = ir_size(b, pieces);
    return ir_cast(
        b, ir_iota(b, shape_of(1, &count), size_mul_int(size_index(0, count), 8 * piece_bytes)),
        wide);
}

static Shape shape_as(const Value *x, DType dtype)
{
    Shape shape = x->shape;
    if (dtype_bytes(x->dtype) != dtype_bytes(dtype)) {
        Size bytes = size_mul_int(shape.dims[shape.rank - 1], dtype_bytes(x->dtype));
        shape.dims[shape.rank - 1] = size_div_int(bytes, dtype_bytes(dtype));
    }
    return shape;
}

Value *ir_bytes_as(Builder *b, Value *x, DType dtype)
{
    int from = dtype_bytes(x->dtype);
    int to = dtype_bytes(dtype);
    Shape shape = shape_as(x, dtype);
    Value *bits = bitcast(b, x, dtype_of_bits(x->dtype));
    if (from > to) {
        bits = ir_unsqueeze(b, bits, shape.rank);
        bits = ir_binary(b, ELEMENT_SHR, bits, piece_shifts(b, from / to, to, bits->dtype));
    } else if (from < to) {
        Shape pieces = shape;
        shape_append(&pieces, ir_size(b, to / from));
        bits = ir_cast(b, ir_reshape(b, bits, pieces), dtype_of_bits(dtype));
        bits = ir_binary(b, ELEMENT_SHL, bits, piece_shifts(b, to / from, from, bits->dtype));
        bits = ir_reduce(b, ELEMENT_ADD, bits, 1U << shape.rank);
    }
    if (from != to)
        bits = ir_reshape(b, ir_cast(b, bits, dtype_of_bits(dtype)), shape);
    return bitcast(b, bits, dtype);
}

Value *ir_view_bytes_as(Builder *b, Value *x, DType dtype)
{
    if (x->dtype == dtype)
        return x;
    if (dtype_bytes(x->dtype) != dtype_bytes(dtype) && !x->shape.rank)
        fail(b->context, "a tensor without dimensions cannot be viewed as a type of another width");
    Shape shape = shape_as(x, dtype);
    if (dtype_bytes(x->dtype) < dtype_bytes(dtype))
        ir_require_equal(b, size_mul_int(x->shape.dims[shape.rank - 1], dtype_bytes(x->dtype)),
                         size_mul_int(shape.dims[shape.rank - 1], dtype_bytes(dtype)),
                         "the bytes of a row before and after a view");
    return ir_value(b, OP_REINTERPRET, 1, &x, (Attributes){0}, dtype, shape);
}
