/* ONNX's RNN, GRU and LSTM: one product for the inputs of every step, then a loop for each
 * direction. Unlike PyTorch's they have peepholes, clipping and a length for each sequence. */
#include "operators/grids.h"
#include "operators/onnx/onnx.h"

enum { RNN = 1, GRU = 3, LSTM = 4 }; /* a row's variant, which is its number of gates */
enum { X, W, R, B, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES }; /* the inputs */

typedef struct {
    Call *call;
    int gates, direction;
    Size width;
    Value *recurrence, *bias, *peepholes; /* the last may be NULL */
} Cell;

static Value *gate(Builder *b, const Cell *cell, Value *all, int axis, int index)
{
    return ir_slice(b, all, axis, size_mul_int(cell->width, index), cell->width, 1);
}

static const char *activation_name(const Cell *cell, int index, int role)
{
    Argument names = arg_list(cell->call, "activations");
    if (index < names.count && names.items[index].kind == ARGUMENT_STRING)
        return names.items[index].string;
    return role == 0 && cell->gates != RNN ? "Sigmoid" : "Tanh";
}

/* Activation `role` of this direction: the gates', then the candidate's, then the output's. Each
 * activation that has an alpha or a beta takes the next of that list. */
static Value *activate(Builder *b, const Cell *cell, int role, Value *x)
{
    static const char *const lists[] = {"activation_alpha", "activation_beta"};
    int roles = cell->gates == RNN ? 1 : cell->gates - 1, index = cell->direction * roles + role;
    double parameters[2];
    for (int k = 0; k < 2; k++) {
        int taken = 0;
        for (int i = 0; i < index; i++)
            taken += onnx_activation_parameters(b, activation_name(cell, i, i % roles)) > k;
        const Array *list = onnx_list_array(cell->call, lists[k], DTYPE_F64);
        if (cell->gates == RNN && array_count(list) == 2) /* as ONNX Runtime reads it */
            taken = index;
        parameters[k] = taken < array_count(list) ? ((const double *)list->data)[taken] : NAN;
    }
    double limit = arg_float_or(cell->call, "clip", INFINITY);
    if (limit != INFINITY && role < 2)
        x = at_most(b, at_least(b, x, -limit), limit);
    return onnx_activate(b, cell->call, activation_name(cell, index, role), parameters, x);
}

static Value *step_gru(Builder *b, const Cell *cell, Value *fed, Value *hidden)
{
    Value *recalled = linear_layer(b, hidden, cell->recurrence, cell->bias);
    Value *sum = ir_add(b, fed, recalled), *memory;
    Value *keep = activate(b, cell, 0, gate(b, cell, sum, 1, 0));
    Value *reset = activate(b, cell, 0, gate(b, cell, sum, 1, 1));
    if (arg_int_or(cell->call, "linear_before_reset", 0))
        memory = ir_mul(b, reset, gate(b, cell, recalled, 1, 2));
    else
        memory = linear_layer(b, ir_mul(b, reset, hidden), gate(b, cell, cell->recurrence, 0, 2),
                              gate(b, cell, cell->bias, 0, 2));
    Value *candidate = activate(b, cell, 1, ir_add(b, gate(b, cell, fed, 1, 2), memory));
    return ir_add(b, candidate, ir_mul(b, keep, ir_sub(b, hidden, candidate)));
}

static Value *lstm_gate(Builder *b, const Cell *cell, Value *sum, int index, Value *memory)
{
    Value *x = gate(b, cell, sum, 1, index);
    if (cell->peepholes)
        x = ir_add(b, x, ir_mul(b, gate(b, cell, cell->peepholes, 0, index), memory));
    return activate(b, cell, 0, x);
}

/* Replaces `state`, the hidden values and for an LSTM its cells, by those of the next step. */
static void step(Builder *b, const Cell *cell, Value *fed, Value **state)
{
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    if (cell->gates == GRU) {
        state[0] = step_gru(b, cell, fed, state[0]);
        return;
    }
    int highest = (int)arg_int_or(cell->call, "_highest_level", 0); /* from DynamicQuantizeLSTM */
    Value *hidden = highest ? on_dynamic_grid(b, state[0], highest) : state[0];
    Value *sum = ir_add(b, fed, linear_layer(b, hidden, cell->recurrence, cell->bias));
    if (cell->gates == RNN) {
        state[0] = activate(b, cell, 0, sum);
        return;
    }
    Value *admit = lstm_gate(b, cell, sum, INPUT, state[1]);
    Value *keep = arg_int_or(cell->call, "input_forget", 0)
                      ? subtract_from(b, 1, admit)
                      : lstm_gate(b, cell, sum, FORGET, state[1]);
    Value *candidate = activate(b, cell, 1, gate(b, cell, sum, 1, CANDIDATE));
    state[1] = ir_add(b, ir_mul(b, keep, state[1]), ir_mul(b, admit, candidate));
    state[0] = ir_mul(b, lstm_gate(b, cell, sum, OUTPUT, state[1]), activate(b, cell, 2, state[1]));
}

/* This direction's part of an input whose shape without that axis is `shape`; zeros if absent. */
static Value *own_part(Builder *b, const Cell *cell, int position, int axis, Shape shape)
{
    if (position > R && !onnx_input_or_null(cell->call, position))
        return ir_broadcast(b, number_like(b, onnx_input(cell->call, X), 0), shape);
    Value *x = onnx_input_of_rank(cell->call, position, shape.rank + 1, shape.rank + 1);
    ir_check(b, size_less(ir_size(b, cell->direction), x->shape.dims[axis]), CHECK_SIZE_MISMATCH,
             "input %d lacks a direction", position);
    return ir_broadcast(b, element_at(b, x, axis, ir_size(b, cell->direction)), shape);
}

/* Its results are the last state, and then the hidden values of every step. */
static Node *run_direction(Builder *b, Cell *cell, Value *x, bool runs_back, int state_axis)
{
    const Size *dims = x->shape.dims;
    Size rows = size_mul_int(cell->width, cell->gates);
    Value *biases = own_part(b, cell, B, 0, (Shape){1, {size_mul_int(rows, 2)}});
    Value *fed = linear_layer(b, x, own_part(b, cell, W, 0, (Shape){2, {rows, dims[2]}}),
                              ir_slice(b, biases, 0, ir_size(b, 0), rows, 1));
    cell->bias = ir_slice(b, biases, 0, rows, rows, 1);
    cell->recurrence = own_part(b, cell, R, 0, (Shape){2, {rows, cell->width}});
    if (onnx_input_or_null(cell->call, PEEPHOLES))
        cell->peepholes =
            own_part(b, cell, PEEPHOLES, 0, (Shape){1, {size_mul_int(cell->width, 3)}});
    int count = cell->gates == LSTM ? 2 : 1;
    Value *yes = ir_integer(b, DTYPE_BOOL, 1), *state[2] = {0};
    for (int i = 0; i < count; i++)
        state[i] =
            own_part(b, cell, FIRST_HIDDEN + i, state_axis, (Shape){2, {dims[1], cell->width}});

    Node *loop = ir_loop_begin(b, dims[0], yes, count, state);
    Region *body = loop->regions[0];
    Builder inner = builder_at_end(b->program, body);
    Size time =
        runs_back ? size_sub(size_add_int(dims[0], -1), loop->symbols[0]) : loop->symbols[0];
    for (int i = 0; i < count; i++)
        state[i] = body->parameters.items[i];
    step(&inner, cell, element_at(&inner, fed, 0, time), state);
    /* Past the end of a sequence its state stands still, and its output is zero. */
    Value *lengths = onnx_input_or_null(cell->call, LENGTHS);
    Value *is_live = lengths ? ir_lt(&inner, size_as(&inner, time, lengths->dtype),
                                     along_axis(&inner, lengths, 0, 2))
                             : yes;
    PUSH(b->context, body->yields, yes);
    for (int i = 0; i < count; i++)
        PUSH(b->context, body->yields,
             ir_select(&inner, is_live, state[i], body->parameters.items[i]));
    onnx_stack_steps(b, loop, only_if(&inner, is_live, state[0]), time, dims[0]);
    ir_loop_finish(b, loop);
    return loop;
}

static Argument recurrent(Builder *b, Call *call)
{
    enum { FORWARD, REVERSE, BOTH };
    static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};
    int way = arg_choice(call, "direction", directions), count = way == BOTH ? 2 : 1;
    int batch_first = arg_int_or(call, "layout", 0) != 0;
    Value *x = ir_move_axis(b, onnx_input_of_rank(call, X, 3, 3), batch_first, 0);
    Cell cell = {.call = call, .gates = call->row->variant};
    cell.width = last_size(onnx_input_of_rank(call, R, 3, 3));
    ir_require_equal(b, cell.width, arg_size_or(call, "hidden_size", cell.width),
                     "the width of R and `hidden_size`");

    int states = cell.gates == LSTM ? 2 : 1;
    Value *parts[3][2] = {0}, *outputs[3];
    for (cell.direction = 0; cell.direction < count; cell.direction++) {
        const Node *loop =
            run_direction(b, &cell, x, way == REVERSE || cell.direction, batch_first);
        Value *steps = ir_move_axis(b, loop->results[states], 0, batch_first);
        parts[0][cell.direction] = ir_unsqueeze(b, steps, 1 + batch_first);
        for (int i = 0; i < states; i++)
            parts[1 + i][cell.direction] = ir_unsqueeze(b, loop->results[i], batch_first);
    }
    for (int i = 0; i <= states; i++)
        outputs[i] = ir_concat(b, count, parts[i], (i == 0) + batch_first);
    return onnx_outputs(call, 1 + states, outputs);
}

static const Operator rows[] = {
    ONNX_MANY("RNN", recurrent, .variant = RNN),
    ONNX_MANY("GRU", recurrent, .variant = GRU),
    ONNX_MANY("LSTM", recurrent, .variant = LSTM),
};
OPERATOR_GROUP(onnx_recurrent, rows);
