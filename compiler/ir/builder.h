/* Appends primitives to a region, inferring their shapes and attaching the context's location.
 *
 * Types must already agree: promotion is the operator's business. Axes are in [0, rank). Shapes
 * that provably disagree are a fail(), and those that might disagree get a run-time check. A
 * function may return one of its operands, or anything else of equal value. */
#ifndef INGOT_IR_BUILDER_H
#define INGOT_IR_BUILDER_H

#include "ir/map.h"

typedef struct Builder {
    Context *context;
    Program *program;
    Region *region;
    Node *before; /* NULL appends */
} Builder;

Builder builder_at_end(Program *program, Region *region);
Builder builder_before(Program *program, Node *node);

/* Any node, unchecked and as yet without results. */
Node *ir_node(Builder *b, Op op, int operand_count, Value *const *operands, Attributes attributes);
/* Any node with one result. */
Value *ir_value(Builder *b, Op op, int operand_count, Value *const *operands, Attributes attributes,
                DType dtype, Shape shape);
/* A lasting copy for a node's attributes, without its condition if that is proved. */
const Map *ir_keep_map(Builder *b, const Map *map);

/* Calls `rewrite` on each node, nested regions first, with its operands resolved and a builder
 * placed before it. A non-NULL answer replaces the node's only result and removes the node. */
void region_rewrite(Program *program, Region *region,
                    Value *(*rewrite)(Builder *b, Node *node, void *data), void *data);

/* Sources. */
Size ir_size(Builder *b, int64_t value);
Value *ir_constant(Builder *b, Constant *constant);
Value *ir_array(Builder *b, Array array); /* keeps array.data */
Value *ir_fill(Builder *b, DType dtype, Shape shape, Scalar value);
Value *ir_number(Builder *b, DType dtype, double value); /* rank 0 */
Value *ir_integer(Builder *b, DType dtype, int64_t value);
Value *ir_undefined(Builder *b, DType dtype, Shape shape);
Value *ir_iota(Builder *b, Shape shape, Size formula);
Value *ir_from_size(Builder *b, Size size); /* an i64 scalar */
Value *ir_random(Builder *b, DType dtype, Shape shape);

/* Elementwise. Operands broadcast as in PyTorch. */
Value *ir_elementwise(Builder *b, ElementOp op, DType result, Value *const *operands);
Value *ir_unary(Builder *b, ElementOp op, Value *x);
Value *ir_binary(Builder *b, ElementOp op, Value *x, Value *y);
Value *ir_binary_number(Builder *b, ElementOp op, Value *x, double y);
Value *ir_select(Builder *b, Value *condition, Value *if_true, Value *if_false);
Value *ir_cast(Builder *b, Value *x, DType dtype);
/* The same bytes as other elements, little-endian. Another width changes the last axis. */
Value *ir_bytes_as(Builder *b, Value *x, DType dtype);
DType dtype_of_bits(DType dtype); /* the unsigned type of that width */
Value *ir_add(Builder *b, Value *x, Value *y);
Value *ir_sub(Builder *b, Value *x, Value *y);
Value *ir_mul(Builder *b, Value *x, Value *y);
Value *ir_div(Builder *b, Value *x, Value *y);

/* Index maps. None of these is an alias. */
Value *ir_map(Builder *b, Value *x, Shape shape, const Map *map);
/* `otherwise` is broadcast to `shape`, and taken where the map's condition fails. */
Value *ir_map_or(Builder *b, Value *x, Shape shape, const Map *map, Value *otherwise);
Shape ir_broadcast_shapes(Builder *b, const Shape *x, const Shape *y);
Map ir_broadcast_map(Builder *b, const Shape *from, const Shape *to);
Value *ir_broadcast(Builder *b, Value *x, Shape shape);
Value *ir_reshape(Builder *b, Value *x, Shape shape);     /* requires equal counts */
Value *ir_permute(Builder *b, Value *x, const int *axes); /* result axis k is x's axes[k] */
Value *ir_move_axis(Builder *b, Value *x, int from, int to);
Value *ir_unsqueeze(Builder *b, Value *x, int axis);
Value *ir_drop_axes(Builder *b, Value *x, uint32_t axes); /* takes index 0 of each */
/* Elements start, start + step, ... of an axis, which the caller knows to be in range. */
Value *ir_slice(Builder *b, Value *x, int axis, Size start, Size length, int64_t step);
Value *ir_concat(Builder *b, int count, Value *const *parts, int axis);

/* The rest are as in OPS. `extents` has one size for each of `indices`, which are broadcast. */
Value *ir_gather(Builder *b, Value *x, Shape shape, const Map *map, int index_count,
                 Value *const *indices, const Size *extents);
#define SCATTER_REPLACE ELEMENT_COUNT
Value *ir_scatter(Builder *b, Value *base, Value *updates, const Map *map, ElementOp combine,
                  int index_count, Value *const *indices, const Size *extents);
Value *ir_reduce(Builder *b, ElementOp op, Value *x, uint32_t axes);
Value *ir_contract(Builder *b, DType dtype, Shape shape, Shape summed, Value *x, const Map *x_map,
                   Value *y, const Map *y_map);
Value *ir_scan(Builder *b, ElementOp op, Value *x, int axis);
Value *ir_sort(Builder *b, Value *x, int axis, bool descending);
/* ir_sort()'s positions at `ranks`, which is in range and broadcasts on the other axes. */
Value *ir_sort_select(Builder *b, Value *x, int axis, Value *ranks);
Value *ir_compact(Builder *b, Value *mask);
Value *ir_fft(Builder *b, FftKind kind, Value *x);
Value *ir_factor(Builder *b, FactorKind kind, Value *x, Size left, Size right);
Value *ir_clone(Builder *b, Value *x);

/* Run-time sizes and checks. */
/* The one element of an integer or bool tensor. The run fails if it is outside `range`. */
Size ir_read(Builder *b, Value *x, Range range);
Size ir_read_named(Builder *b, Value *x, Range range, const char *name);
/* Products of sums grow fast, so a sum of many terms is better known by a symbol of its own. */
bool ir_size_needs_name(Size size);
Size ir_name_size(Builder *b, Size size); /* `size` itself if it needs none */
/* A proved condition adds nothing. A refuted one is a fail() in a function's own body, and a failed
 * run in a nested region, which may never run. A bound on a lone symbol narrows that symbol. */
void ir_check(Builder *b, Size condition, CheckKind kind, const char *format, ...) PRINTF_LIKE(4);
/* For what no run can get past: fails the build of the region, or else the compilation. */
NORETURN void ir_refute(Builder *b, CheckKind kind, const char *format, ...) PRINTF_LIKE(3);
/* As ir_check(), for a bool tensor that must be true throughout. */
void ir_check_all(Builder *b, Value *condition, CheckKind kind, const char *message);
void ir_require_equal(Builder *b, Size x, Size y, const char *what);
/* For a question that decides a rank, a broadcast or an alias. If it is UNKNOWN this takes the
 * example's answer, or `usual` without one, and checks it at run time. */
bool ir_decide(Builder *b, Size condition, bool usual, const char *question);

/* Control flow. Make the node, fill each region through builder_at_end(), push its yields, and
 * finish. Branches must agree in types and ranks; sizes that differ become new symbols. */
Node *ir_if_begin(Builder *b, Size condition);
void ir_if_finish(Builder *b, Node *node);
/* Or, one at a time: what is x after the first side and y after the second, and the next result. */
Size ir_if_merge_size(Builder *b, Node *node, Size x, Size y);
Value *ir_if_merge_value(Builder *b, Node *node);
Node *ir_loop_begin_named(Builder *b, Size limit, Value *go, const char *counter_name);
Node *ir_loop_begin(Builder *b, Size limit, Value *go, int carried_count, Value *const *carried);
void ir_loop_finish(Builder *b, Node *node);

/* Aliases and writes, for decompositions. */
Value *ir_view(Builder *b, Value *x, Shape shape, const Map *map);
Value *ir_view_reshape(Builder *b, Value *x, Shape shape);
Value *ir_view_contiguous(Builder *b, Value *x, Format format);
Value *ir_view_strided(Builder *b, Value *x, Shape shape, const Size *strides, Size offset);
Value *ir_view_bytes_as(Builder *b, Value *x, DType dtype);
Value *ir_fresh(Builder *b, Value *x, Format format, int like_count, Value *const *like);
Value *ir_corner(Builder *b, Value *room, Shape shape);
Value *ir_place(Builder *b, Value *x, Value *room, const char *message);
void ir_write(Builder *b, Value *target, Value *x); /* x is broadcast */

#endif
