/* Sorting, and the order statistics that are read from a sorted axis. Among equal elements the
 * earlier comes first, also where eager leaves their order open. */
#include "operators/vocabulary.h"

typedef struct {
    Value *x; /* at least a vector */
    int axis, rank;
    Value *order, *values;
} Sorted;

static Sorted sort_axis(Builder *b, Value *x, int axis, bool descending)
{
    Sorted s = {at_least_vector(b, x), axis, .rank = x->shape.rank};
    s.order = ir_sort(b, s.x, axis, descending);
    s.values = take_along(b, s.x, axis, s.order);
    return s;
}

static Sorted read_sorted(Builder *b, Call *call, bool descending)
{
    Value *x = arg_tensor(call, "self");
    int last = x->shape.rank > 0 ? x->shape.rank - 1 : 0;
    return sort_axis(b, x, arg_axis_or(call, "dim", x->shape.rank, last), descending);
}

static Size length_of(const Sorted *s)
{
    return s->x->shape.dims[s->axis];
}

static Argument values_and_order(Builder *b, const Sorted *s, bool keeps_axis)
{
    uint32_t dropped = keeps_axis && s->rank > 0 ? 0 : axis_bit(s->axis);
    Value *values = ir_drop_axes(b, s->values, dropped);
    return RESULTS(b, values, ir_drop_axes(b, s->order, dropped));
}

static Argument decompose_sort(Builder *b, Call *call)
{
    arg_ignore(call, "stable");
    Sorted s = read_sorted(b, call, arg_bool_or(call, "descending", false));
    return values_and_order(b, &s, true);
}

static Value *decompose_argsort(Builder *b, Call *call)
{
    return decompose_sort(b, call).items[1].value;
}

static Value *decompose_msort(Builder *b, Call *call)
{
    Sorted s = sort_axis(b, arg_tensor(call, "self"), 0, false);
    return values_and_order(b, &s, true).items[0].value;
}

static void require_ranks(Builder *b, const Sorted *s, Size first, Size count)
{
    Size fits = size_less_equal(size_add(first, count), length_of(s));
    ir_check(b, size_and(fits, size_nonnegative(size_min(first, count))), CHECK_INDEX,
             "`k` is out of range for a dimension of size %s", size_text(length_of(s)));
}

static void keep_positions(Builder *b, Sorted *s, Value *order)
{
    s->order = order;
    s->values = take_along(b, s->x, s->axis, order);
}

/* Of an ascending sort. A few ranks are selected one by one, which leaves the sort unused. */
static void keep_rank(Builder *b, Sorted *s, Value *rank)
{
    enum { MOST_SELECTED = 2 };
    while (rank->shape.rank < s->x->shape.rank)
        rank = ir_unsqueeze(b, rank, 0);
    rank = clamped_index(b, rank, length_of(s));
    keep_positions(b, s,
                   size_range(rank->shape.dims[s->axis]).high <= MOST_SELECTED
                       ? ir_sort_select(b, s->x, s->axis, rank)
                       : take_along(b, s->order, s->axis, rank));
}

static Argument decompose_topk(Builder *b, Call *call)
{
    arg_ignore(call, "sorted");
    bool largest = arg_bool_or(call, "largest", true);
    Sorted s = read_sorted(b, call, largest);
    Size k = arg_size(call, "k");
    if (largest && size_is(k, 1))
        s.order = position_of_extreme(b, ELEMENT_MAX, s.x, s.axis);
    require_ranks(b, &s, ir_size(b, 0), k);
    keep_positions(b, &s, ir_slice(b, s.order, s.axis, ir_size(b, 0), k, 1));
    return values_and_order(b, &s, true);
}

static Argument decompose_kthvalue(Builder *b, Call *call)
{
    Sorted s = read_sorted(b, call, false);
    Size rank = size_add_int(arg_size(call, "k"), -1);
    require_ranks(b, &s, rank, ir_size(b, 1));
    keep_rank(b, &s, ir_from_size(b, rank));
    return values_and_order(b, &s, arg_bool_or(call, "keepdim", false));
}

static void require_elements(Builder *b, const Sorted *s)
{
    ir_check(b, size_less(ir_size(b, 0), length_of(s)), CHECK_ASSERTION, "the dimension is empty");
}

/* NaN sorts last, so this is also the rank of the first. */
static Value *count_numbers(Builder *b, const Sorted *s)
{
    DType dtype = size_range(length_of(s)).high <= INT32_MAX ? DTYPE_I32 : DTYPE_I64;
    Value *is_number = ir_cast(b, ir_eq(b, s->x, s->x), dtype);
    return ir_cast(b, sum_over(b, is_number, axis_bit(s->axis)), DTYPE_I64);
}

enum { SKIPS_NAN = 1 };

static void keep_median(Builder *b, Call *call, Sorted *s)
{
    require_elements(b, s);
    Value *numbers = count_numbers(b, s);
    Value *length = ir_from_size(b, length_of(s));
    Value *count = ir_select(b, equals(b, numbers, 0), length, numbers);
    Value *rank = over(b, plus(b, count, -1), 2);
    if (call->row->variant != SKIPS_NAN)
        rank = ir_select(b, ir_eq(b, numbers, length), rank, numbers);
    keep_rank(b, s, rank);
}

static Argument decompose_median(Builder *b, Call *call)
{
    if (arg_given(call, "dim")) {
        Sorted s = read_sorted(b, call, false);
        keep_median(b, call, &s);
        return values_and_order(b, &s, arg_bool_or(call, "keepdim", false));
    }
    /* The median of nothing is NaN. */
    Value *x = flattened(b, arg_tensor(call, "self"));
    Size length = last_size(x);
    Sorted s =
        sort_axis(b, slice_or_zero(b, x, 0, ir_size(b, 0), size_max_int(length, 1)), 0, false);
    keep_median(b, call, &s);
    Value *is_empty = size_as(b, size_equal(length, ir_size(b, 0)), DTYPE_BOOL);
    return argument_tensor(number_if(b, is_empty, NAN, ir_drop_axes(b, s.values, 1)));
}

/* The end of the first longest run. */
static Argument decompose_mode(Builder *b, Call *call)
{
    Sorted s = read_sorted(b, call, false);
    Value *rank = positions(b, s.x, s.axis);
    Value *previous = slice_or_zero(b, s.values, s.axis, ir_size(b, -1), length_of(&s));
    Value *run_start =
        ir_scan(b, ELEMENT_MAX, only_if(b, ir_ne(b, s.values, previous), rank), s.axis);
    Value *end = position_of_extreme(b, ELEMENT_MAX, ir_sub(b, rank, run_start), s.axis);
    keep_positions(b, &s, take_along(b, s.order, s.axis, end));
    return values_and_order(b, &s, arg_bool_or(call, "keepdim", false));
}

static Value *value_at_rank(Builder *b, const Sorted *s, Value *rank)
{
    Sorted at = *s;
    keep_rank(b, &at, rank);
    return at.values;
}

static Value *interpolate_ranks(Builder *b, Call *call, const Sorted *s, Value *rank)
{
    enum { LINEAR, MIDPOINT, LOWER, HIGHER, NEAREST };
    static const char *const methods[] = {"linear", "midpoint", "lower", "higher", "nearest", NULL};
    int method = arg_choice(call, "interpolation", methods);
    if (method == NEAREST)
        return value_at_rank(b, s, ir_round(b, rank));
    Value *lower = value_at_rank(b, s, rank);
    Value *higher = value_at_rank(b, s, ir_unary(b, ELEMENT_CEIL, rank));
    if (method == LOWER || method == HIGHER)
        return method == LOWER ? lower : higher;
    Value *weight =
        method == LINEAR ? ir_sub(b, rank, ir_floor(b, rank)) : number_like(b, rank, 0.5);
    return ir_add(b, lower, ir_mul(b, weight, ir_sub(b, higher, lower)));
}

static Value *decompose_quantile(Builder *b, Call *call)
{
    Value *x = arg_tensor(call, "self");
    Value *q = arg_as_or(call, "q", x->dtype, 0.5);
    Value *is_fraction = ir_eq(b, q, at_most(b, at_least(b, q, 0), 1));
    ir_check_all(b, is_fraction, CHECK_ASSERTION, "a quantile must be from 0 to 1");
    Sorted s = arg_given(call, "dim") ? read_sorted(b, call, false)
                                      : sort_axis(b, flattened(b, x), 0, false);
    require_elements(b, &s);

    Value *last = size_as(b, size_add_int(length_of(&s), -1), x->dtype);
    Value *last_number = plus(b, ir_cast(b, count_numbers(b, &s), x->dtype), -1);
    Value *rank = ir_mul(b, along_axis(b, q, s.axis, s.x->shape.rank), last_number);
    if (call->row->variant != SKIPS_NAN)
        rank = ir_select(b, ir_eq(b, last_number, last), rank, last);
    Value *quantiles = ir_move_axis(b, interpolate_ranks(b, call, &s, rank), s.axis, 0);

    Shape shape = q->shape;
    uint32_t reduced = arg_axes(call, "dim", x->shape.rank);
    bool keeps_axes = arg_bool_or(call, "keepdim", false);
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (keeps_axes || !(reduced & axis_bit(axis)))
            shape_append(&shape, reduced & axis_bit(axis) ? ir_size(b, 1) : x->shape.dims[axis]);
    return ir_reshape(b, quantiles, shape);
}

static const Operator rows[] = {
    {"aten.sort", .general = decompose_sort, .format = FORMAT_PRESERVE},
    {"aten.argsort", .tensor = decompose_argsort, .format = FORMAT_PRESERVE},
    {"aten.msort", .tensor = decompose_msort, .format = FORMAT_PRESERVE},
    {"aten.topk", .general = decompose_topk},
    {"aten.kthvalue", .general = decompose_kthvalue},
    {"aten.median", .general = decompose_median},
    {"aten.nanmedian", .general = decompose_median, .variant = SKIPS_NAN},
    {"aten.mode", .general = decompose_mode},
    {"aten.quantile", .tensor = decompose_quantile},
    {"aten.nanquantile", .tensor = decompose_quantile, .variant = SKIPS_NAN},
};
OPERATOR_GROUP(sorting, rows);
