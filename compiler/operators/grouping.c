/* Operators that put elements into groups: searching among boundaries, distinct values, histograms
 * and bags of embeddings. */
#include "operators/vocabulary.h"

static Value *search_row(Builder *b, Value *sorted, Value *index)
{
    if (sorted->shape.rank > 1)
        return take_along(b, sorted, sorted->shape.rank - 1, index);
    Map map = {.rank = 1, .index = {size_index(index->shape.rank, last_size(sorted))}};
    return ir_gather(b, sorted, index->shape, &map, 1, &index, sorted->shape.dims);
}

/* Eager's bisection, unrolled, so that even unsorted input and NaN give its answers. */
static Value *search_sorted(Builder *b, Value *sorted, Value *x, bool right)
{
    Size length = last_size(sorted);
    /* A search that has finished may look one past the end. */
    sorted =
        slice_or_zero(b, sorted, sorted->shape.rank - 1, ir_size(b, 0), size_add_int(length, 1));
    Value *start = ir_broadcast(b, ir_integer(b, DTYPE_I64, 0), x->shape);
    Value *end = ir_from_size(b, length);
    for (int64_t left = min_int(size_range(length).high, 1LL << 40); left > 0; left /= 2) {
        Value *middle = ir_binary_number(b, ELEMENT_SHR, ir_add(b, start, end), 1);
        Value *probe = search_row(b, sorted, middle);
        Value *is_past = ir_binary(b, right ? ELEMENT_LT : ELEMENT_LE, x, probe);
        start = ir_select(b, is_past, start, ir_min(b, plus(b, middle, 1), end));
        end = ir_select(b, is_past, middle, end);
    }
    return start;
}

/* The row's data is the name of the sorted argument. */
static Value *decompose_searchsorted(Builder *b, Call *call)
{
    static const char *const sides[] = {"left", "right", NULL};
    Value *sorted = arg_of_rank(call, call->row->data, 1, MAX_RANK);
    int rank = sorted->shape.rank;
    Argument operands[] = {argument_tensor(sorted), arg(call, "self")};
    DType dtype = promote_arguments(b, 2, operands);
    Value *x = argument_as(b, operands[1], dtype);
    if (rank > 1 && x->shape.rank != rank)
        fail(b->context, "the sorted rows have %d dimensions, but the values have %d", rank,
             x->shape.rank);
    if (arg_given(call, "sorter")) {
        Value *order = arg_of_rank(call, "sorter", rank, rank);
        require_indices(b, order, last_size(sorted), "`sorter` holds an index out of range");
        sorted = take_along(b, sorted, rank - 1, order);
    }
    bool right = arg_choice(call, "side", sides);
    right |= arg_bool_or(call, "right", false);
    Value *found = search_sorted(b, ir_cast(b, sorted, dtype), x, right);
    return ir_cast(b, found, arg_bool_or(call, "out_int32", false) ? DTYPE_I32 : DTYPE_I64);
}

/* Finds the last of the sorted set that is not above x. NaN sorts last, and is passed over. */
static Value *is_among_sorted(Builder *b, Value *x, Value *set)
{
    Size count = last_size(set), room = size_max_int(count, 1);
    set = slice_or_zero(b, take_rows(b, set, ir_sort(b, set, 0, false)), 0, ir_size(b, 0), room);
    Value *at = ir_broadcast(b, ir_integer(b, DTYPE_I64, 0), x->shape);
    Value *last = ir_from_size(b, size_add_int(room, -1));
    for (int64_t left = size_range(room).high; left > 1; left -= left / 2) {
        Value *next = ir_min(b, ir_add(b, at, ir_integer(b, DTYPE_I64, left / 2)), last);
        at = ir_select(b, ir_le(b, search_row(b, set, next), x), next, at);
    }
    return ir_and(b, ir_eq(b, search_row(b, set, at), x),
                  size_as(b, size_less(ir_size(b, 0), count), DTYPE_BOOL));
}

/* Whether sorting would pay, and there is a bound to plan its memory for. */
static bool is_worth_sorting(Size count)
{
    enum { FEWEST_SEARCHED = 64 };
    return size_range(count).high >= FEWEST_SEARCHED && size_range(count).high <= INT32_MAX;
}

static Value *is_among(Builder *b, Value *x, Value *set)
{
    if (is_worth_sorting(last_size(set)) && is_worth_sorting(shape_count(b->context, &x->shape)))
        return is_among_sorted(b, x, set);
    uint32_t last = axis_bit(x->shape.rank);
    Value *matches = ir_eq(b, ir_unsqueeze(b, x, x->shape.rank), set);
    return ir_drop_axes(b, ir_reduce(b, ELEMENT_MAX, matches, last), last);
}

static Value *decompose_isin(Builder *b, Call *call)
{
    arg_ignore(call, "assume_unique");
    Argument operands[] = {
        arg(call, arg_given(call, "element") ? "element" : "elements"),
        arg(call, arg_given(call, "test_element") ? "test_element" : "test_elements"),
    };
    DType dtype = promote_arguments(b, 2, operands);
    Value *x = argument_as(b, operands[0], dtype);
    Value *found = is_among(b, x, flattened(b, argument_as(b, operands[1], dtype)));
    return arg_bool_or(call, "invert", false) ? ir_not(b, found) : found;
}

/* Row g of the result combines the rows of x whose group is g, starting from `initial`. */
static Value *combine_groups(Builder *b, ElementOp op, Value *x, Value *groups, Size count,
                             double initial)
{
    Shape shape = x->shape;
    shape.dims[0] = count;
    Map map = map_identity(&x->shape);
    map.index[0] = size_index(shape.rank, count);
    groups = along_axis(b, groups, 0, shape.rank);
    Value *base = ir_broadcast(b, number_like(b, x, initial), shape);
    return ir_scatter(b, base, x, &map, op, 1, &groups, &count);
}

/* Stable sorts by each column, from the last to the first. */
static Value *lexicographic_order(Builder *b, Value *table)
{
    Size columns = last_size(table);
    if (size_is(columns, 1))
        return ir_sort(b, flattened(b, table), 0, false);
    Value *order = count_up(b, table->shape.dims[0]);
    Repeat r = repeat_begin(b, columns, 1, &order);
    Value *column = element_at(&r.body, table, 1, size_sub(size_add_int(columns, -1), r.step));
    order =
        take_rows(&r.body, order, ir_sort(&r.body, take_rows(&r.body, column, order), 0, false));
    repeat_finish(b, &r);
    return order;
}

static Value *differs_from_previous(Builder *b, Value *table)
{
    Size count = table->shape.dims[0];
    Value *changes = ir_ne(b, table, slice_or_zero(b, table, 0, ir_size(b, -1), count));
    changes = flattened(b, ir_reduce(b, ELEMENT_MAX, changes, axis_bit(1)));
    return ir_or(b, changes, equals(b, count_up(b, count), 0));
}

enum { CONSECUTIVE = 1, WITHOUT_COUNTS = 2 };

static Argument decompose_unique(Builder *b, Call *call)
{
    arg_ignore(call, "sorted");
    Value *x = arg_tensor(call, "self");
    bool has_axis = arg_given(call, "dim");
    int axis = arg_axis_or(call, "dim", x->shape.rank, 0);
    Value *items = has_axis && x->shape.rank ? ir_move_axis(b, x, axis, 0) : flattened(b, x);
    Size count = items->shape.dims[0];
    Shape rows = {2, {count, count_over(b, items, axes_between(1, items->shape.rank))}};
    Value *table = ir_reshape(b, items, rows);
    Value *order =
        call->row->variant == CONSECUTIVE ? count_up(b, count) : lexicographic_order(b, table);

    Value *is_first = differs_from_previous(b, take_rows(b, table, order));
    Value *firsts = ir_compact(b, is_first);
    call_observe(call, last_size(firsts));
    Value *groups = plus(b, ir_scan(b, ELEMENT_ADD, ir_cast(b, is_first, DTYPE_I64), 0), -1);
    Value *inverse = combine_groups(b, SCATTER_REPLACE, groups, order, count, 0);
    Value *ones = ir_broadcast(b, number_like(b, groups, 1), groups->shape);
    Value *nothing = count_up(b, ir_size(b, 0));
    Value *results[] = {
        ir_move_axis(b, take_rows(b, items, take_rows(b, order, firsts)), 0, axis),
        inverse,
        combine_groups(b, ELEMENT_ADD, ones, groups, last_size(firsts), 0),
    };
    if (!has_axis)
        results[1] = ir_reshape(b, inverse, x->shape);
    if (!arg_bool_or(call, "return_inverse", false) && !has_axis)
        results[1] = nothing;
    if (!arg_bool_or(call, "return_counts", false) && !has_axis)
        results[2] = nothing;
    return tensor_results(b, call->row->variant == WITHOUT_COUNTS ? 2 : 3, results);
}

static Value *decompose_bincount(Builder *b, Call *call)
{
    Value *x = ir_cast(b, arg_of_rank(call, "self", 1, 1), DTYPE_I64);
    Value *weights = arg_tensor_or_null(call, "weights");
    if (weights && weights->dtype != DTYPE_F32)
        weights = ir_cast(b, weights, DTYPE_F64);
    Value *least = ir_from_size(b, arg_size_or(call, "minlength", ir_size(b, 0)));
    Value *needed = plus(b, at_least(b, ir_reduce(b, ELEMENT_MAX, x, 1), -1), 1);
    Size bins = ir_read(b, ir_max(b, needed, least), (Range){0, INT64_MAX});
    call_observe(call, bins);
    require_indices(b, x, bins, "bincount found a negative number");
    weights = ir_broadcast(b, weights ? weights : number_like(b, x, 1), x->shape);
    return combine_groups(b, ELEMENT_ADD, weights, x, bins, 0);
}

static Value *decompose_histc(Builder *b, Call *call)
{
    Value *x = flattened(b, arg_tensor(call, "self"));
    int64_t bins;
    arg_ints_from(call, "bins", 1, 100, 1, &bins);
    Value *low = arg_as_or(call, "min", x->dtype, 0);
    Value *high = arg_as_or(call, "max", x->dtype, 0);
    Value *is_open = ir_eq(b, low, high);
    low = ir_select(b, is_open, ir_reduce(b, ELEMENT_MIN, x, 1), low);
    high = ir_select(b, is_open, ir_reduce(b, ELEMENT_MAX, x, 1), high);
    Value *margin = ir_cast(b, ir_eq(b, low, high), x->dtype);
    low = ir_sub(b, low, margin);
    high = ir_add(b, high, margin);
    Value *bin = times(b, ir_sub(b, x, low), (double)bins);
    bin = clamped_index(b, ir_div(b, bin, ir_sub(b, high, low)), ir_size(b, bins));
    Value *is_counted = ir_cast(b, ir_eq(b, x, ir_min(b, ir_max(b, x, low), high)), x->dtype);
    return combine_groups(b, ELEMENT_ADD, is_counted, bin, ir_size(b, bins), 0);
}

/* For each position below `count`, how many of `starts` are not above it. */
static Value *count_started(Builder *b, Value *starts, Size count)
{
    Size room = size_add_int(count, 1);
    Value *ones = ir_broadcast(b, ir_integer(b, DTYPE_I32, 1), starts->shape);
    Value *marks = combine_groups(b, ELEMENT_ADD, ones, clamped_index(b, starts, room), room, 0);
    return ir_slice(b, ir_scan(b, ELEMENT_ADD, marks, 0), 0, ir_size(b, 0), count, 1);
}

/* From each of `count` offsets to the next, where those past the last are `end`. */
static Value *gaps_between(Builder *b, Value *offsets, Size end, Size count)
{
    Value *last = ir_from_size(b, end), *edges[2];
    for (int i = 0; i < 2; i++) {
        Map map = {1, {size_add_int(size_index(0, count), i)}, NULL};
        map.condition = size_less(map.index[0], last_size(offsets));
        edges[i] = ir_min(b, ir_map_or(b, offsets, shape_of(1, &count), &map, last), last);
    }
    return ir_sub(b, edges[1], edges[0]);
}

enum { PADDING_IS_WRAPPED = 1 }; /* so that -1 means none, and not the last row */

/* The other results serve only the backward pass, and are None here. */
static Argument decompose_embedding_bag(Builder *b, Call *call)
{
    enum { MODE_SUM, MODE_MEAN, MODE_MAX };
    arg_ignore(call, "scale_grad_by_freq");
    arg_ignore(call, "sparse");
    Value *table = arg_of_rank(call, "weight", 2, 2);
    Value *indices = ir_cast(b, flattened(b, arg_tensor(call, "indices")), DTYPE_I64);
    Value *offsets = ir_cast(b, arg_of_rank(call, "offsets", 1, 1), DTYPE_I64);
    require_indices(b, indices, table->shape.dims[0], "an index lies outside the embedding table");
    Size bags = size_add_int(last_size(offsets), -arg_bool_or(call, "include_last_offset", false));
    bags = size_max_int(bags, 0);

    /* Padding goes to one more bag, which is dropped, as does whatever is past the last offset. */
    Size padding = arg_size_or(call, "padding_idx", table->shape.dims[0]);
    if (call->row->variant != PADDING_IS_WRAPPED)
        padding =
            size_add(padding, size_mul(size_less(padding, ir_size(b, 0)), table->shape.dims[0]));
    Size all_bags = size_add_int(bags, 1);
    Value *bag =
        clamped_index(b, plus(b, count_started(b, offsets, last_size(indices)), -1), all_bags);
    bool has_padding = size_truth(size_within(padding, table->shape.dims[0])) != REFUTED;
    if (has_padding)
        bag = ir_select(b, ir_eq(b, indices, ir_from_size(b, padding)), ir_from_size(b, bags), bag);

    Value *rows = take_rows(b, table, indices);
    if (arg_given(call, "per_sample_weights"))
        rows = ir_mul(b, rows, along_axis(b, arg_tensor(call, "per_sample_weights"), 0, 2));
    /* Each count waits for the one before, which takes floats several times as long. */
    Value *ones = ir_broadcast(b, ir_integer(b, DTYPE_I64, 1), indices->shape);
    Value *sizes = has_padding ? combine_groups(b, ELEMENT_ADD, ones, bag, all_bags, 0)
                               : gaps_between(b, offsets, last_size(indices), all_bags);
    sizes = ir_unsqueeze(b, ir_cast(b, sizes, rows->dtype), 1);
    int64_t mode = arg_int_or(call, "mode", MODE_SUM);
    Value *y = mode == MODE_MAX ? combine_groups(b, ELEMENT_MAX, rows, bag, all_bags, -INFINITY)
                                : combine_groups(b, ELEMENT_ADD, rows, bag, all_bags, 0);
    if (mode != MODE_SUM)
        y = only_if(b, above(b, sizes, 0), mode == MODE_MEAN ? ir_div(b, y, sizes) : y);
    return RESULTS(b, ir_slice(b, y, 0, ir_size(b, 0), bags, 1), NULL, NULL, NULL);
}

/* What F.embedding does first if it has a `max_norm`: it shrinks the rows that it will read. */
static Value *decompose_embedding_renorm(Builder *b, Call *call)
{
    Value *table = arg_of_rank(call, "self", 2, 2);
    Value *indices = ir_cast(b, flattened(b, arg_tensor(call, "indices")), DTYPE_I64);
    require_indices(b, indices, table->shape.dims[0], "an index lies outside the embedding table");
    Value *rows = limit_norm(b, take_rows(b, table, indices), axis_bit(1),
                             arg_float_or(call, "norm_type", 2), arg_float_or(call, "max_norm", 0));
    Map map = {2, {size_index(2, table->shape.dims[0]), size_index(1, last_size(table))}, NULL};
    indices = ir_unsqueeze(b, indices, 1);
    return ir_scatter(b, table, rows, &map, SCATTER_REPLACE, 1, &indices, table->shape.dims);
}

static const Operator rows[] = {
    {"aten.searchsorted", .tensor = decompose_searchsorted, .data = "sorted_sequence"},
    {"aten.bucketize", .tensor = decompose_searchsorted, .data = "boundaries"},
    {"aten.isin", .tensor = decompose_isin},
    {"aten._unique", .general = decompose_unique, .variant = WITHOUT_COUNTS},
    {"aten._unique2", .general = decompose_unique},
    {"aten.unique_dim", .general = decompose_unique},
    {"aten.unique_consecutive", .general = decompose_unique, .variant = CONSECUTIVE},
    {"aten.unique_dim_consecutive", .general = decompose_unique, .variant = CONSECUTIVE},
    {"aten.bincount", .tensor = decompose_bincount},
    {"aten.histc", .tensor = decompose_histc},
    {"aten.embedding_renorm", .tensor = decompose_embedding_renorm},
    {"aten.embedding_bag", .general = decompose_embedding_bag},
    {"aten._embedding_bag", .general = decompose_embedding_bag, .variant = PADDING_IS_WRAPPED},
    {"aten._embedding_bag_forward_only", .general = decompose_embedding_bag,
     .variant = PADDING_IS_WRAPPED},
};
OPERATOR_GROUP(grouping, rows);
