/* Branches, loops and variables. A variable is a constant that is written. */
#include "operators/onnx/onnx.h"
#include "operators/tflite/tflite.h"

static ValueList run_subgraph(const Layer *l, Builder *b, const char *name, ValueList inputs,
                              int count)
{
    Argument *parameters = tensor_results(b, inputs.count, inputs.items).items;
    Argument yields = onnx_subgraph(l->call, b, name, inputs.count, parameters, count);
    ValueList outputs = {0};
    for (int i = 0; i < count; i++)
        PUSH(b->context, outputs, onnx_yielded_tensor(b, yields, i));
    return outputs;
}

static ValueList all_inputs(const Layer *l)
{
    ValueList values = {0};
    for (int i = 0; i < l->input_count; i++)
        PUSH(l->builder->context, values, layer_input(l, i).value);
    return values;
}

static Value *give(Layer *l, Value *const *results)
{
    for (int i = 0; i < l->output_count; i++)
        l->outputs[i].value = results[i];
    return NULL;
}

static Value *branch(Builder *b, Layer *l)
{
    static const char *const sides[] = {"then", "else"};
    Size condition = onnx_element(b, ir_cast(b, arg_tensor(l->call, "condition"), DTYPE_BOOL));
    Truth truth = size_truth(condition);
    if (truth != UNKNOWN) {
        arg_ignore(l->call, sides[truth == PROVED]);
        return give(
            l, run_subgraph(l, b, sides[truth == REFUTED], all_inputs(l), l->output_count).items);
    }
    Node *node = ir_if_begin(b, condition);
    for (int i = 0; i < 2; i++) {
        Builder side = builder_at_end(b->program, node->regions[i]);
        node->regions[i]->yields = run_subgraph(l, &side, sides[i], all_inputs(l), l->output_count);
    }
    ir_if_finish(b, node);
    return give(l, node->results);
}

static Value *goes_on(const Layer *l, Builder *b, ValueList values)
{
    return ir_cast(b, run_subgraph(l, b, "condition", values, 1).items[0], DTYPE_BOOL);
}

static Value *repeat(Builder *b, Layer *l)
{
    layer_require_outputs(l, l->input_count);
    ValueList values = all_inputs(l);
    Node *node = ir_loop_begin(b, NULL, goes_on(l, b, values), values.count, values.items);
    Region *body = node->regions[0];
    Builder inner = builder_at_end(b->program, body);
    values = run_subgraph(l, &inner, "body", body->parameters, values.count);
    PUSH(b->context, body->yields, goes_on(l, &inner, values));
    for (int i = 0; i < values.count; i++)
        PUSH(b->context, body->yields, values.items[i]);
    ir_loop_finish(b, node);
    return give(l, node->results);
}

/* The input is a variable that says whether it has run. */
static Value *run_once(Builder *b, Layer *l)
{
    Value *flag = layer_state(l, 0).value;
    layer_require_outputs(l, 0);
    Node *node = ir_if_begin(b, ir_read(b, ir_cast(b, flag, DTYPE_BOOL), (Range){0, 1}));
    Builder first = builder_at_end(b->program, node->regions[1]);
    run_subgraph(l, &first, "body", (ValueList){0}, 0);
    ir_write(&first, flag, number_like(&first, flag, 1));
    ir_if_finish(b, node);
    return NULL;
}

static Value *read_variable(Builder *b, Layer *l)
{
    (void)b;
    return layer_input(l, 0).value;
}

static Value *assign_variable(Builder *b, Layer *l)
{
    Value *variable = layer_state(l, 0).value;
    layer_require_outputs(l, 0);
    ir_write(b, variable, ir_reshape(b, layer_input(l, 1).value, variable->shape));
    return NULL;
}

static const Operator rows[] = {
    TFLITE_ROW("tflite.IF", branch, .variant = ANY_OUTPUTS),
    TFLITE_ROW("tflite.WHILE", repeat, .variant = ANY_OUTPUTS),
    TFLITE_ROW("tflite.CALL_ONCE", run_once, .variant = ANY_OUTPUTS, .has_effect = true),
    TFLITE_ROW("tflite.ASSIGN_VARIABLE", assign_variable, .variant = ANY_OUTPUTS,
               .has_effect = true),
    TFLITE("READ_VARIABLE", read_variable, 0),
};
OPERATOR_GROUP(tflite_control, rows);
