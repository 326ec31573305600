/* LSTM, GRU and plain RNN. Each layer and direction projects its whole input in one product, and
 * then loops over time with the state and the outputs so far as carried values. */
#include "operators/formula.h"

typedef enum { CELL_TANH, CELL_RELU, CELL_GRU, CELL_LSTM } CellKind;

typedef struct {
    CellKind kind;
    Value *input_weight, *state_weight;
    Value *input_bias, *state_bias, *projection; /* each may be NULL */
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

/* A GRU scales part of the state's bias by a gate. The others add it once, outside the loop. */
static Value *project_input(Builder *b, const Cell *cell, Value *x)
{
    Value *bias = cell->input_bias;
    if (cell->state_bias && cell->kind != CELL_GRU)
        bias = bias ? ir_add(b, bias, cell->state_bias) : cell->state_bias;
    return linear_layer(b, x, cell->input_weight, bias);
}

static State step_gru(Builder *b, const Cell *cell, Value *projected, Value *hidden)
{
    Value *recurrent = linear_layer(b, hidden, cell->state_weight, cell->state_bias);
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
        ir_add(b, product_with_transpose(b, state.hidden, cell->state_weight), projected);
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

/* Gives the hidden state at every time of x, [time, batch, features], and updates `state`. */
static Value *run_over_time(Builder *b, const Cell *cell, Value *x, State *state, bool backwards)
{
    Size length = x->shape.dims[0];
    Value *projected = project_input(b, cell, x);
    Shape shape = {3, {length, state->hidden->shape.dims[0], last_size(state->hidden)}};
    Value *carried[] = {ir_undefined(b, x->dtype, shape), state->hidden, state->memory};
    int count = state->memory ? 3 : 2;
    Value *yes = ir_integer(b, DTYPE_BOOL, 1);

    Node *loop = ir_loop_begin(b, length, yes, count, carried);
    Builder body = builder_at_end(b->program, loop->regions[0]);
    Value **now = body.region->parameters.items;
    Size time = backwards ? size_sub(size_add_int(length, -1), loop->symbols[0]) : loop->symbols[0];
    State next = step(&body, cell, element_at(&body, projected, 0, time),
                      (State){now[1], state->memory ? now[2] : NULL});
    Map map = {.rank = 3,
               .index = {time, size_index(0, shape.dims[1]), size_index(1, shape.dims[2])}};
    next.hidden = ir_reshape(&body, next.hidden, state->hidden->shape);
    Value *outputs = ir_scatter(&body, now[0], next.hidden, &map, SCATTER_REPLACE, 0, NULL, NULL);
    PUSH(b->context, body.region->yields, yes);
    PUSH(b->context, body.region->yields, outputs);
    PUSH(b->context, body.region->yields, next.hidden);
    if (state->memory)
        PUSH(b->context, body.region->yields, ir_reshape(&body, next.memory, state->memory->shape));
    ir_loop_finish(b, loop);

    *state = (State){loop->results[1], state->memory ? loop->results[2] : NULL};
    return loop->results[0];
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
                          is_projected ? next[plain] : NULL};
    return cells;
}

static Argument decompose_layers(Builder *b, Call *call)
{
    if (arg_given(call, "batch_sizes"))
        fail(b->context, "packed sequences are not supported; pass the padded tensor");
    Value *x = arg_of_rank(call, "input", 3, 3);
    int batch_axis = arg_bool_or(call, "batch_first", false) ? 0 : 1;
    int directions = arg_bool_or(call, "bidirectional", false) ? 2 : 1;
    double rate = arg_float_or(call, "dropout", 0) * arg_bool_or(call, "train", false);
    int64_t layers;
    arg_ints_from(call, "num_layers", 1, 1, 1, &layers);
    int count = (int)min_int(layers * directions, INT32_MAX);
    const Cell *cells = read_cells(b, call, count);
    State initial = read_state(b, call, 3);
    Value *parts[] = {initial.hidden, initial.memory};
    for (int i = 0; i < 2 && parts[i]; i++)
        ir_require_equal(b, parts[i]->shape.dims[0], ir_size(b, count), "the states and the cells");

    x = ir_move_axis(b, x, batch_axis, 1);
    ValueList hiddens = {0};
    ValueList memories = {0};
    for (int cell = 0; cell < count;) {
        Value *outputs[2];
        for (int direction = 0; direction < directions; direction++, cell++) {
            State state = {element_at(b, initial.hidden, 0, ir_size(b, cell)), NULL};
            if (initial.memory)
                state.memory = element_at(b, initial.memory, 0, ir_size(b, cell));
            outputs[direction] = run_over_time(b, &cells[cell], x, &state, direction == 1);
            PUSH(b->context, hiddens, ir_unsqueeze(b, state.hidden, 0));
            if (state.memory)
                PUSH(b->context, memories, ir_unsqueeze(b, state.memory, 0));
        }
        x = drop_out(call, ir_concat(b, directions, outputs, 2), cell < count ? rate : 0);
    }
    Value *results[] = {ir_move_axis(b, x, 1, batch_axis), NULL, NULL};
    results[1] = ir_concat(b, count, hiddens.items, 0);
    if (initial.memory)
        results[2] = ir_concat(b, count, memories.items, 0);
    return tensor_results(b, initial.memory ? 3 : 2, results);
}

static Argument decompose_cell(Builder *b, Call *call)
{
    Cell cell = {(CellKind)call->row->variant,     arg_of_rank(call, "w_ih", 2, 2),
                 arg_of_rank(call, "w_hh", 2, 2),  arg_tensor_or_null(call, "b_ih"),
                 arg_tensor_or_null(call, "b_hh"), NULL};
    Value *x = arg_of_rank(call, "input", 1, 2);
    State next = step(b, &cell, project_input(b, &cell, x), read_state(b, call, x->shape.rank));
    return next.memory ? RESULTS(b, next.hidden, next.memory) : argument_tensor(next.hidden);
}

static const Operator rows[] = {
    {"aten.lstm", .general = decompose_layers, .variant = CELL_LSTM},
    {"aten.gru", .general = decompose_layers, .variant = CELL_GRU},
    {"aten.rnn_tanh", .general = decompose_layers, .variant = CELL_TANH},
    {"aten.rnn_relu", .general = decompose_layers, .variant = CELL_RELU},
    {"aten.lstm_cell", .general = decompose_cell, .variant = CELL_LSTM},
    {"aten.gru_cell", .general = decompose_cell, .variant = CELL_GRU},
    {"aten.rnn_tanh_cell", .general = decompose_cell, .variant = CELL_TANH},
    {"aten.rnn_relu_cell", .general = decompose_cell, .variant = CELL_RELU},
};
OPERATOR_GROUP(recurrent, rows);
