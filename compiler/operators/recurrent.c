/* LSTM, GRU and plain RNN. Each layer and direction projects its whole input in one product, and
 * then loops over time with the state and the outputs so far as carried values. */
#include "operators/grids.h"
#include "operators/vocabulary.h"

typedef enum { CELL_TANH, CELL_RELU, CELL_GRU, CELL_LSTM } CellKind;

typedef struct {
    CellKind kind;
    Value *input_weight, *state_weight;
    Value *input_bias, *state_bias, *projection; /* each may be NULL */
    int highest_level; /* of the dynamic grids on which its weights meet their inputs; 0 for none */
} Cell;

/* Only an LSTM has a `memory`. */
typedef struct {
    Value *hidden, *memory;
} State;

static Value *gate(Builder *b, const Cell *cell, Value *gates, int number)
{
    Size width = size_div_int(last_size(gates), cell->kind == CELL_LSTM ? 4 : 3);
    return ir_slice(b, gates, gates->shape.rank - 1, size_mul_int(width, number), width, 1);
}

static Value *as_factor(Builder *b, const Cell *cell, Value *x)
{
    return cell->highest_level ? on_dynamic_grid(b, x, cell->highest_level) : x;
}

/* Capture adds this argument for a layer that PyTorch has quantized dynamically. */
static int highest_level(Call *call)
{
    return (int)min_int(max_int(arg_int_or(call, "_highest_level", 0), 0), UINT8_MAX);
}

/* A GRU scales part of the state's bias by a gate. The others add it once, outside the loop. */
static Value *project_input(Builder *b, const Cell *cell, Value *x)
{
    Value *bias = cell->input_bias;
    if (cell->state_bias && cell->kind != CELL_GRU)
        bias = bias ? ir_add(b, bias, cell->state_bias) : cell->state_bias;
    return linear_layer(b, as_factor(b, cell, x), cell->input_weight, bias);
}

static State step_gru(Builder *b, const Cell *cell, Value *projected, Value *hidden)
{
    Value *recurrent =
        linear_layer(b, as_factor(b, cell, hidden), cell->state_weight, cell->state_bias);
    Value *gates = sigmoid(b, ir_add(b, projected, recurrent));
    Value *kept = gate(b, cell, recurrent, 2);
    kept = ir_mul(b, kept, gate(b, cell, gates, 0));
    Value *candidate = ir_tanh(b, ir_add(b, gate(b, cell, projected, 2), kept));
    Value *change = ir_sub(b, hidden, candidate);
    return (State){ir_add(b, candidate, ir_mul(b, change, gate(b, cell, gates, 1))), NULL};
}

static State step(Builder *b, const Cell *cell, Value *projected, State state)
{
    enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATE_COUNT };
    if (cell->kind == CELL_GRU)
        return step_gru(b, cell, projected, state.hidden);
    Value *total =
        ir_add(b, product_with_transpose(b, as_factor(b, cell, state.hidden), cell->state_weight),
               projected);
    if (cell->kind != CELL_LSTM)
        return (State){cell->kind == CELL_TANH ? ir_tanh(b, total) : at_least(b, total, 0), NULL};

    Value *gates[GATE_COUNT];
    for (int i = 0; i < GATE_COUNT; i++)
        gates[i] = (i == CANDIDATE ? ir_tanh : sigmoid)(b, gate(b, cell, total, i));
    Value *kept = ir_mul(b, gates[FORGET], state.memory);
    state.memory = ir_add(b, kept, ir_mul(b, gates[INPUT], gates[CANDIDATE]));
    state.hidden = ir_mul(b, gates[OUTPUT], ir_tanh(b, state.memory));
    if (cell->projection)
        state.hidden = product_with_transpose(b, state.hidden, cell->projection);
    return state;
}

/* Gives the hidden state at every time of x, [time, batch, features], and updates `state`. Where
 * `is_live`, [time, batch, 1] or NULL, is false a sequence has ended and keeps its state. */
static Value *run_over_time(Builder *b, const Cell *cell, Value *x, Value *is_live, State *state,
                            bool backwards)
{
    Size length = x->shape.dims[0];
    Value *projected = project_input(b, cell, x);
    Shape shape = {3, {length, state->hidden->shape.dims[0], last_size(state->hidden)}};
    Value *carried[] = {state->hidden, ir_undefined(b, x->dtype, shape), state->memory};

    Repeat r = repeat_begin(b, length, state->memory ? 3 : 2, carried);
    Builder *body = &r.body;
    Size time = backwards ? size_sub(size_add_int(length, -1), r.step) : r.step;
    State now = {carried[0], carried[2]};
    State next = step(body, cell, element_at(body, projected, 0, time), now);
    if (is_live) {
        Value *moves = element_at(body, is_live, 0, time);
        next.hidden = ir_select(body, moves, next.hidden, now.hidden);
        next.memory = now.memory ? ir_select(body, moves, next.memory, now.memory) : NULL;
    }
    Map map = {3, {time, size_index(0, shape.dims[1]), size_index(1, shape.dims[2])}, NULL};
    carried[0] = ir_reshape(body, next.hidden, now.hidden->shape);
    carried[1] = ir_scatter(body, carried[1], carried[0], &map, SCATTER_REPLACE, 0, NULL, NULL);
    carried[2] = next.memory;
    repeat_finish(b, &r);

    *state = (State){carried[0], carried[2]};
    return carried[1];
}

/* A packed sequence has the rows of the live sequences, time after time. */
typedef struct {
    Value *is_live; /* [time, batch, 1] */
    Value *row;     /* the same: where each element is, or one past the last row */
    Size extent;    /* of `row` */
} Packing;

static Packing read_packing(Builder *b, Call *call, Size batch, Size row_count)
{
    Value *sizes = ir_cast(b, along_axis(b, arg_tensor(call, "batch_sizes"), 0, 3), DTYPE_I64);
    Value *member = along_axis(b, count_up(b, batch), 1, 3);
    Packing p = {ir_lt(b, member, sizes), .extent = size_add_int(row_count, 1)};
    Value *row = ir_add(b, ir_sub(b, ir_scan(b, ELEMENT_ADD, sizes, 0), sizes), member);
    p.row = ir_select(b, p.is_live, row, ir_from_size(b, row_count));
    require_indices(b, p.row, p.extent, "`batch_sizes` does not fit the packed data");
    return p;
}

static Value *unpack(Builder *b, const Packing *p, Value *data)
{
    Shape shape = shape_of(2, p->row->shape.dims);
    for (int axis = 1; axis < data->shape.rank; axis++)
        shape_append(&shape, data->shape.dims[axis]);
    data = slice_or_zero(b, data, 0, ir_size(b, 0), p->extent);
    return ir_reshape(b, take_rows(b, data, p->row), shape);
}

static Value *repack(Builder *b, const Packing *p, Value *x)
{
    Map map = {2, {size_index(3, p->extent), size_index(2, last_size(x))}, NULL};
    Value *zeros = ir_broadcast(b, number_like(b, x, 0), (Shape){2, {p->extent, last_size(x)}});
    Value *data = ir_scatter(b, zeros, x, &map, SCATTER_REPLACE, 1, &p->row, &p->extent);
    return ir_slice(b, data, 0, ir_size(b, 0), size_add_int(p->extent, -1), 1);
}

static Argument decompose_pack(Builder *b, Call *call)
{
    Value *x = arg_of_rank(call, "input", 2, MAX_RANK);
    x = ir_move_axis(b, x, arg_bool_or(call, "batch_first", false), 0);
    Value *lengths = ir_cast(b, arg_of_rank(call, "lengths", 1, 1), DTYPE_I64);
    Size batch = x->shape.dims[1];
    ir_require_equal(b, last_size(lengths), batch, "the numbers of lengths and of sequences");
    Value *following = at_least(b, slice_or_zero(b, lengths, 0, ir_size(b, 1), batch), 1);
    ir_check_all(b, ir_le(b, following, lengths), CHECK_ASSERTION,
                 "the lengths to pack must be positive and in decreasing order");
    Range range = {1, size_range(x->shape.dims[0]).high};
    Size longest = ir_read(b, ir_reduce(b, ELEMENT_MAX, lengths, 1), range);
    ir_check(b, size_less_equal(longest, x->shape.dims[0]), CHECK_INDEX,
             "a length to pack exceeds that of the input");

    Value *is_live = ir_lt(b, ir_unsqueeze(b, count_up(b, longest), 1), lengths);
    Value *sizes = flattened(b, sum_over(b, ir_cast(b, is_live, DTYPE_I64), axis_bit(1)));
    x = ir_slice(b, x, 0, ir_size(b, 0), longest, 1);
    Shape flat = shape_of(x->shape.rank - 1, x->shape.dims + 1);
    flat.dims[0] = size_mul(longest, batch);
    Value *live = ir_compact(b, flattened(b, is_live));
    return RESULTS(b, take_rows(b, ir_reshape(b, x, flat), live), sizes);
}

static Argument decompose_unpack(Builder *b, Call *call)
{
    Value *data = arg_of_rank(call, "data", 1, MAX_RANK);
    Value *widest = ir_reduce(b, ELEMENT_MAX, arg_of_rank(call, "batch_sizes", 1, 1), 1);
    Size batch = ir_read(b, widest, (Range){1, size_range(data->shape.dims[0]).high});
    call_observe(call, batch);
    Packing p = read_packing(b, call, batch, data->shape.dims[0]);
    Value *lengths = flattened(b, sum_over(b, ir_cast(b, p.is_live, DTYPE_I64), axis_bit(0)));
    Size total = size_max(arg_size(call, "total_length"), p.row->shape.dims[0]);
    Value *x = slice_or_zero(b, unpack(b, &p, data), 0, ir_size(b, 0), total);
    Value *time = positions(b, x, 0);
    Value *is_live = ir_lt(b, time, along_axis(b, lengths, 1, x->shape.rank));
    x = ir_select(b, is_live, x, arg_as_or(call, "padding_value", x->dtype, 0));
    return RESULTS(b, ir_move_axis(b, x, 0, arg_bool_or(call, "batch_first", false)), lengths);
}

static State read_state(Builder *b, Call *call, int rank)
{
    ValueList parts = arg_tensors(call, "hx");
    int count = call->row->variant == CELL_LSTM ? 2 : 1;
    bool fits = parts.count == count;
    for (int i = 0; fits && i < count; i++)
        fits = parts.items[i] && parts.items[i]->shape.rank == rank;
    if (!fits)
        fail(b->context, "`hx` must be %d tensors of %d dimensions", count, rank);
    ir_require_equal(b, parts.items[0]->shape.dims[0], parts.items[count - 1]->shape.dims[0],
                     "the first sizes of the two parts of `hx`");
    return (State){parts.items[0], count == 2 ? parts.items[1] : NULL};
}

static Cell *read_cells(Builder *b, Call *call, int count)
{
    ValueList weights = arg_tensors(call, "params");
    bool has_biases = arg_bool_or(call, "has_biases", true);
    int plain = has_biases ? 4 : 2;
    bool is_projected = weights.count / count == plain + 1;
    bool fits = weights.count % count == 0 && weights.count / count == plain + is_projected;
    for (int i = 0; fits && i < weights.count; i++)
        fits = weights.items[i] != NULL;
    if (!fits)
        fail(b->context, "%d tensors are not the weights of %d cells", weights.count, count);
    Cell *cells = NEW_ARRAY(b->context, Cell, count);
    Value **next = weights.items;
    for (int i = 0; i < count; i++, next += plain + is_projected)
        cells[i] = (Cell){(CellKind)call->row->variant,
                          next[0],
                          next[1],
                          has_biases ? next[2] : NULL,
                          has_biases ? next[3] : NULL,
                          is_projected ? next[plain] : NULL,
                          highest_level(call)};
    return cells;
}

static Argument decompose_layers(Builder *b, Call *call)
{
    bool is_packed = arg_given(call, "batch_sizes");
    Value *x = is_packed ? arg_of_rank(call, "data", 2, 2) : arg_of_rank(call, "input", 3, 3);
    int batch_axis = arg_bool_or(call, "batch_first", false) ? 0 : 1;
    int directions = arg_bool_or(call, "bidirectional", false) ? 2 : 1;
    double rate = arg_float_or(call, "dropout", 0) * arg_bool_or(call, "train", false);
    int64_t layers;
    arg_ints_from(call, "num_layers", 1, 1, 1, &layers);
    int count = (int)min_int(layers * directions, INT32_MAX);
    const Cell *cells = read_cells(b, call, count);
    State initial = read_state(b, call, 3);
    ir_require_equal(b, initial.hidden->shape.dims[0], ir_size(b, count),
                     "the states and the cells");

    Packing packing = {0};
    if (is_packed)
        packing = read_packing(b, call, initial.hidden->shape.dims[1], x->shape.dims[0]);
    x = is_packed ? unpack(b, &packing, x) : ir_move_axis(b, x, batch_axis, 1);
    ValueList hiddens = {0};
    ValueList memories = {0};
    for (int cell = 0; cell < count;) {
        Value *outputs[2];
        for (int direction = 0; direction < directions; direction++, cell++) {
            State state = {element_at(b, initial.hidden, 0, ir_size(b, cell)), NULL};
            if (initial.memory)
                state.memory = element_at(b, initial.memory, 0, ir_size(b, cell));
            outputs[direction] =
                run_over_time(b, &cells[cell], x, packing.is_live, &state, direction == 1);
            PUSH(b->context, hiddens, ir_unsqueeze(b, state.hidden, 0));
            if (state.memory)
                PUSH(b->context, memories, ir_unsqueeze(b, state.memory, 0));
        }
        x = drop_out(call, ir_concat(b, directions, outputs, 2), cell < count ? rate : 0);
    }
    Value *results[] = {NULL, NULL, NULL};
    results[0] = is_packed ? repack(b, &packing, x) : ir_move_axis(b, x, 1, batch_axis);
    results[1] = ir_concat(b, count, hiddens.items, 0);
    if (initial.memory)
        results[2] = ir_concat(b, count, memories.items, 0);
    return tensor_results(b, initial.memory ? 3 : 2, results);
}

static Argument decompose_cell(Builder *b, Call *call)
{
    Cell cell = {(CellKind)call->row->variant,
                 arg_of_rank(call, "w_ih", 2, 2),
                 arg_of_rank(call, "w_hh", 2, 2),
                 arg_tensor_or_null(call, "b_ih"),
                 arg_tensor_or_null(call, "b_hh"),
                 NULL,
                 highest_level(call)};
    Value *x = arg_of_rank(call, "input", 1, 2);
    State next = step(b, &cell, project_input(b, &cell, x), read_state(b, call, x->shape.rank));
    return next.memory ? RESULTS(b, next.hidden, next.memory) : argument_tensor(next.hidden);
}

static const Operator rows[] = {
    {"aten.lstm", .general = decompose_layers, .variant = CELL_LSTM},
    {"aten.gru", .general = decompose_layers, .variant = CELL_GRU},
    {"aten.rnn_tanh", .general = decompose_layers, .variant = CELL_TANH},
    {"aten.rnn_relu", .general = decompose_layers, .variant = CELL_RELU},
    {"aten._pack_padded_sequence", .general = decompose_pack},
    {"aten._pad_packed_sequence", .general = decompose_unpack},
    {"aten.lstm_cell", .general = decompose_cell, .variant = CELL_LSTM},
    {"aten.gru_cell", .general = decompose_cell, .variant = CELL_GRU},
    {"aten.rnn_tanh_cell", .general = decompose_cell, .variant = CELL_TANH},
    {"aten.rnn_relu_cell", .general = decompose_cell, .variant = CELL_RELU},
};
OPERATOR_GROUP(recurrent, rows);
