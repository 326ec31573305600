/* ONNX's If and Scan, and what they share with Loop. */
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
    if (!x->size && !y->size && x->count == y->count) {
        bool agree = true;
        for (int i = 0; agree && i < x->count; i++)
            agree = make_alike(sides, &x->items[i], &y->items[i]);
        return agree;
    }
    Argument *both[] = {x, y};
    SequenceForm form = {0};
    for (int i = 0; i < 2; i++)
        if (both[i]->count && !form.is_ragged)
            form =
                sequence_form(&sides[i], sequence_of(&sides[i], *both[i]), sides[i].region->owner);
    for (int i = 0; i < 2; i++)
        *both[i] = sequence_argument(
            &sides[i], sequence_in_form(&sides[i], sequence_of(&sides[i], *both[i]), form));
    return true;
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
        sequence_list_tensors(b, yields[i], &node->regions[i]->yields);
    ir_if_finish(b, node);
    return sequence_with_tensors(b, yields[0],
                                 tensor_results(b, node->result_count, node->results).items);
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
    ONNX_MANY("Scan", scan),
};
OPERATOR_GROUP(onnx_control, rows);
