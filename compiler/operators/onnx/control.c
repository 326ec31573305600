/* ONNX's If, Loop and Scan. What a loop gives at each step goes into a row of a tensor that the
 * loop carries, so such a loop needs a limit on its steps. */
#include "operators/onnx/sequence.h"

Argument onnx_subgraph(Call *call, Builder *b, const char *name, int count,
                       const Argument *parameters, int least)
{
    Argument graph = arg(call, name);
    if (graph.kind != ARGUMENT_REGION)
        fail(b->context, "`%s` must be a graph", name);
    Argument yields = call_region(call, b, graph.region, count, parameters);
    if (yields.count < least)
        fail(b->context, "`%s` must give at least %d values, but gives %d", name, least,
             yields.count);
    return yields;
}

Value *onnx_yielded_tensor(Builder *b, Argument yields, int position)
{
    if (yields.items[position].kind != ARGUMENT_TENSOR)
        fail(b->context, "result %d of its graph must be a tensor, but is %s", position,
             argument_description(yields.items[position]));
    return yields.items[position].value;
}

static ValueList run_subgraph(Call *call, Builder *b, const char *name, ValueList inputs)
{
    Argument *parameters = tensor_results(b, inputs.count, inputs.items).items;
    Argument yields = onnx_subgraph(call, b, name, inputs.count, parameters, 0);
    ValueList outputs = {0};
    for (int i = 0; i < yields.count; i++)
        PUSH(b->context, outputs, onnx_yielded_tensor(b, yields, i));
    return outputs;
}

/* Packs two sequences of different lengths alike. Gives false if only a fork can serve both. */
static bool make_alike(Builder *sides, Argument *x, Argument *y)
{
    if (!is_sequence(*x) || !is_sequence(*y))
        return x->kind == ARGUMENT_TENSOR && y->kind == ARGUMENT_TENSOR &&
               x->value->shape.rank == y->value->shape.rank;
    if (!x->size && !y->size) {
        bool agree = x->count == y->count;
        for (int i = 0; agree && i < x->count; i++)
            agree = make_alike(sides, &x->items[i], &y->items[i]);
        if (agree || !x->count || !y->count)
            return agree;
    }
    Sequence first = sequence_of(&sides[0], *x), second = sequence_of(&sides[1], *y);
    if (!x->count || !y->count)
        return false;
    first = sequence_pack(&sides[0], first);
    second = sequence_like(&sides[1], second, first);
    *x = sequence_argument(&sides[0], sequence_like(&sides[0], first, second));
    *y = sequence_argument(&sides[1], second);
    return true;
}

static void push_tensors(Context *context, ValueList *tensors, Argument argument)
{
    if (!is_sequence(argument))
        PUSH(context, *tensors, argument.value);
    for (int i = 0; is_sequence(argument) && i < argument.count; i++)
        push_tensors(context, tensors, argument.items[i]);
}

/* `form` with the next of `tensors` in place of each of its own. */
static Argument with_tensors(Builder *b, Argument form, Value *const **tensors)
{
    if (!is_sequence(form))
        return argument_tensor(*(*tensors)++);
    form.items = argument_list(b, form.count, form.items).items;
    for (int i = 0; i < form.count; i++)
        form.items[i] = with_tensors(b, form.items[i], tensors);
    return form;
}

/* A branch that cannot be taken is never decomposed: it may not even fit these shapes. */
static Argument choose(Builder *b, Call *call)
{
    static const char *const branches[] = {"then_branch", "else_branch"};
    Size condition = onnx_element(b, ir_cast(b, onnx_input(call, 0), DTYPE_BOOL));
    Truth truth = call_truth(call, condition);
    int count = onnx_output_count(call);
    Argument yields[2];
    if (truth != UNKNOWN) {
        arg_ignore(call, branches[truth == PROVED]);
        yields[0] = onnx_subgraph(call, b, branches[truth == REFUTED], 0, NULL, count);
        return argument_list(b, count, yields[0].items);
    }
    Node *node = ir_if_begin(b, condition);
    Builder sides[2];
    for (int i = 0; i < 2; i++) {
        sides[i] = builder_at_end(b->program, node->regions[i]);
        yields[i] = onnx_subgraph(call, &sides[i], branches[i], 0, NULL, count);
        yields[i].count = count;
    }
    for (int i = 0; i < count; i++) {
        if (!make_alike(sides, &yields[0].items[i], &yields[1].items[i])) {
            node_remove(node);
            return call_fork(call, condition);
        }
    }
    for (int i = 0; i < 2; i++)
        push_tensors(b->context, &node->regions[i]->yields, yields[i]);
    ir_if_finish(b, node);
    return with_tensors(b, yields[0], &(Value *const *){node->results});
}

static void refuse_if_changing(Size leaf, void *data)
{
    const Node *loop = data;
    if (leaf == loop->symbols[0] || leaf->symbol->region == loop->regions[0])
        fail(leaf->context, "what it gives at each step must keep one shape");
}

void onnx_stack_steps(Builder *b, Node *loop, Value *row, Size position, Size length)
{
    Region *body = loop->regions[0];
    Builder before = builder_before(b->program, loop), inner = builder_at_end(b->program, body);
    Shape shape = shape_of(1, &length);
    Map map = {.rank = 1, .index = {position}};
    for (int axis = 0; axis < row->shape.rank; axis++) {
        size_visit_leaves(row->shape.dims[axis], refuse_if_changing, loop);
        shape_append(&shape, row->shape.dims[axis]);
        map.index[map.rank++] = size_index(axis, row->shape.dims[axis]);
    }
    node_add_operand(b->program, loop, ir_fill(&before, row->dtype, shape, (Scalar){0}));
    Value *rows = region_add_parameter(b->program, body, row->dtype, shape);
    PUSH(b->context, body->yields,
         ir_scatter(&inner, rows, row, &map, SCATTER_REPLACE, 0, NULL, NULL));
}

static void require_outputs(Builder *b, ValueList outputs, int least)
{
    if (outputs.count < least)
        fail(b->context, "its body must give at least %d values, but gives %d", least,
             outputs.count);
}

static Argument loop(Builder *b, Call *call)
{
    Value *most = onnx_input_or_null(call, 0), *go = onnx_input_or_null(call, 1);
    Value *yes = ir_integer(b, DTYPE_BOOL, 1);
    Size limit = most ? onnx_element(b, most) : NULL;
    /* Exporters write "no limit" as the largest integer. */
    limit = limit && size_range(limit).low < INT32_MAX ? size_max_int(limit, 0) : NULL;
    ValueList carried = {0};
    PUSH(b->context, carried, ir_integer(b, DTYPE_I64, 0)); /* how many steps were taken */
    for (int i = 2; i < arg_list(call, "inputs").count; i++)
        PUSH(b->context, carried, onnx_input(call, i));

    Node *node = ir_loop_begin(b, limit, go ? go : yes, carried.count, carried.items);
    Region *body = node->regions[0];
    Builder inner = builder_at_end(b->program, body);
    ValueList inputs = {0};
    PUSH(b->context, inputs, ir_from_size(&inner, node->symbols[0]));
    PUSH(b->context, inputs, yes);
    for (int i = 1; i < carried.count; i++)
        PUSH(b->context, inputs, body->parameters.items[i]);
    ValueList outputs = run_subgraph(call, &inner, "body", inputs);
    require_outputs(b, outputs, carried.count);
    PUSH(b->context, body->yields, go ? outputs.items[0] : yes);
    PUSH(b->context, body->yields, plus(&inner, inputs.items[0], 1));
    for (int i = 1; i < carried.count; i++)
        PUSH(b->context, body->yields, outputs.items[i]);
    if (outputs.count > carried.count && !limit)
        fail(b->context, "a loop that gives a value at each step needs a trip count");
    for (int i = carried.count; i < outputs.count; i++)
        onnx_stack_steps(b, node, outputs.items[i], node->symbols[0], limit);
    bool runs_out = size_is(onnx_element(&inner, body->yields.items[0]), 1) &&
                    size_is(onnx_scalar_or(call, 1, 1), 1);
    ir_loop_finish(b, node);

    int count = node->result_count - 1;
    Value **results = duplicate(b->context, (void *)(node->results + 1), count, sizeof *results);
    if (runs_out || outputs.count == carried.count)
        return onnx_outputs(call, count, results);
    Size steps = size_min(ir_read(b, node->results[0], (Range){0, size_range(limit).high}), limit);
    for (int i = carried.count - 1; i < count; i++)
        results[i] = ir_slice(b, results[i], 0, ir_size(b, 0), steps, 1);
    return onnx_outputs(call, count, results);
}

static int64_t item_or_zero(Call *call, const char *name, int index)
{
    SizeList items = onnx_integers(call, NO_INPUT, name);
    return index < items.count ? onnx_known(call->builder, items.items[index], name) : 0;
}

static int scanned_axis(Call *call, const char *name, int index, const Value *x)
{
    if (!x->shape.rank)
        fail(call->builder->context, "a scalar cannot be scanned");
    return wrap_axis(call->builder, item_or_zero(call, name, index), x->shape.rank);
}

static Size scanned_position(Call *call, const char *name, int index, const Node *loop)
{
    Size step = loop->symbols[0];
    return item_or_zero(call, name, index) ? size_sub(size_add_int(loop->attributes.size, -1), step)
                                           : step;
}

static Argument scan(Builder *b, Call *call)
{
    ValueList all = onnx_inputs(call);
    int64_t scanned = arg_int(call, "num_scan_inputs");
    if (scanned < 1 || scanned > all.count)
        fail(b->context, "`num_scan_inputs` does not fit its %d inputs", all.count);
    int carried = all.count - (int)scanned;
    Value *yes = ir_integer(b, DTYPE_BOOL, 1), **sequences = all.items + carried;
    Size length = sequences[0]->shape.dims[scanned_axis(call, "scan_input_axes", 0, sequences[0])];

    Node *node = ir_loop_begin(b, length, yes, carried, all.items);
    Region *body = node->regions[0];
    Builder before = builder_before(b->program, node), inner = builder_at_end(b->program, body);
    ValueList inputs = {0};
    for (int i = 0; i < carried; i++)
        PUSH(b->context, inputs, body->parameters.items[i]);
    for (int i = 0; i < scanned; i++) {
        int axis = scanned_axis(call, "scan_input_axes", i, sequences[i]);
        ir_require_equal(&before, sequences[i]->shape.dims[axis], length, "the scanned lengths");
        Size position = scanned_position(call, "scan_input_directions", i, node);
        PUSH(b->context, inputs, element_at(&inner, sequences[i], axis, position));
    }
    ValueList outputs = run_subgraph(call, &inner, "body", inputs);
    require_outputs(b, outputs, carried);
    PUSH(b->context, body->yields, yes);
    for (int i = 0; i < carried; i++)
        PUSH(b->context, body->yields, outputs.items[i]);
    for (int i = 0; carried + i < outputs.count; i++)
        onnx_stack_steps(b, node, outputs.items[carried + i],
                         scanned_position(call, "scan_output_directions", i, node), length);
    ir_loop_finish(b, node);

    Value **results = NEW_ARRAY(b->context, Value *, node->result_count);
    for (int i = 0; i < node->result_count; i++) {
        Value *y = node->results[i];
        results[i] =
            i < carried
                ? y
                : ir_move_axis(b, y, 0, scanned_axis(call, "scan_output_axes", i - carried, y));
    }
    return onnx_outputs(call, node->result_count, results);
}

static const Operator rows[] = {
    ONNX_MANY("If", choose),
    ONNX_MANY("Loop", loop),
    ONNX_MANY("Scan", scan),
};
OPERATOR_GROUP(onnx_control, rows);
