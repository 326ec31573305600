/* ONNX's Loop, in the first of three ways that fits it.
 *
 * If its values keep their shapes it is a plain `loop`, and what it gives at each step goes into a
 * row of a tensor that it carries. Otherwise build_loop() learns how their sizes change; sequences
 * whose lengths change are packed for that, and what it gives at each step is one more of them. A
 * short loop over tensors that cannot be packed together is unrolled. */
#include "operators/onnx/sequence.h"
#include "operators/regions.h"

enum { MOST_UNROLLED = 64, MOST_VALUES = 4000000 };

typedef struct {
    Call *call;
    Builder *b;
    Size limit; /* or NULL */
    Value *go;  /* or NULL, and then the body's condition does not count */
    int carried, count;
    Argument *first;     /* `count` values: the carried ones, then empty sequences */
    SequenceForm *forms; /* for each, if it is packed */
    bool has_new_form;
    Argument results;
} Loop;

/* Gives the body's condition, then its other results. */
static Argument run_body(const Loop *loop, Builder *b, Size step, const Argument *values)
{
    Argument *parameters = NEW_ARRAY(b->context, Argument, 2 + loop->carried);
    parameters[0] = argument_tensor(ir_from_size(b, step));
    parameters[1] = argument_tensor(ir_integer(b, DTYPE_BOOL, 1));
    for (int i = 0; i < loop->carried; i++)
        parameters[2 + i] = values[i];
    Argument yields =
        onnx_subgraph(loop->call, b, "body", 2 + loop->carried, parameters, 1 + loop->count);
    yields.items[0] = argument_tensor(
        loop->go ? ir_cast(b, onnx_yielded_tensor(b, yields, 0), DTYPE_BOOL) : parameters[1].value);
    return yields;
}

static bool is_always_true(Builder *b, Value *go)
{
    return !go || (onnx_is_traced(b, go) && size_is(onnx_element(b, go), 1));
}

/* Replaces `values` by those of the next step, and gives the condition. */
static Value *advance(const Loop *loop, Builder *b, Size step, Argument *values)
{
    Argument yields = run_body(loop, b, step, values);
    for (int i = 0; i < loop->carried; i++)
        values[i] = yields.items[1 + i];
    for (int i = loop->carried; i < loop->count; i++)
        values[i] = sequence_argument(b, sequence_append(b, sequence_of(b, values[i]),
                                                         onnx_yielded_tensor(b, yields, 1 + i)));
    return yields.items[0].value;
}

static void set_results(Loop *loop, Argument values)
{
    Builder *b = loop->b;
    for (int i = loop->carried; i < loop->count; i++) {
        Sequence steps = sequence_pack(b, sequence_of(b, values.items[i]));
        values.items[i] = argument_tensor(sequence_stacked(b, steps));
    }
    loop->results = values;
}

static bool keeps_shapes(const Loop *loop, Argument yields)
{
    for (int i = 0; i < loop->carried; i++)
        if (yields.items[1 + i].kind != ARGUMENT_TENSOR ||
            !shape_same(&yields.items[1 + i].value->shape, &loop->first[i].value->shape))
            return false;
    return true;
}

/* Leaves no results if the loop does not fit. */
static void build_plain(void *data)
{
    Loop *loop = data;
    Builder *b = loop->b;
    Value **values = NEW_ARRAY(b->context, Value *, 1 + loop->count);
    values[0] = ir_integer(b, DTYPE_I64, 0); /* how many steps were taken */
    for (int i = 0; i < loop->carried; i++) {
        if (loop->first[i].kind != ARGUMENT_TENSOR)
            return;
        values[1 + i] = loop->first[i].value;
    }
    if (loop->count > loop->carried && !loop->limit)
        return;
    Node *node = ir_loop_begin(b, loop->limit, loop->go ? loop->go : ir_integer(b, DTYPE_BOOL, 1),
                               1 + loop->carried, values);
    Region *body = node->regions[0];
    Builder inner = builder_at_end(b->program, body);
    Size step = node->symbols[0];
    Argument yields = run_body(loop, &inner, step,
                               tensor_results(b, loop->carried, body->parameters.items + 1).items);
    if (!keeps_shapes(loop, yields))
        return;
    PUSH(b->context, body->yields, yields.items[0].value);
    PUSH(b->context, body->yields, ir_from_size(&inner, size_add_int(step, 1)));
    for (int i = 0; i < loop->carried; i++)
        PUSH(b->context, body->yields, yields.items[1 + i].value);
    for (int i = loop->carried; i < loop->count; i++)
        onnx_stack_steps(b, node, onnx_yielded_tensor(b, yields, 1 + i), step, loop->limit);
    bool runs_out = is_always_true(&inner, yields.items[0].value) && is_always_true(b, loop->go);
    ir_loop_finish(b, node);

    loop->results = tensor_results(b, loop->count, node->results + 1);
    if (runs_out || loop->count == loop->carried)
        return;
    Size steps = ir_read(b, node->results[0], (Range){0, size_range(loop->limit).high});
    for (Argument *y = loop->results.items + loop->carried; y < loop->results.items + loop->count;
         y++)
        y->value = ir_slice(b, y->value, 0, ir_size(b, 0), size_min(steps, loop->limit), 1);
}

static Argument in_form(const Loop *loop, Builder *b, const Argument *values)
{
    Argument list = argument_list(b, loop->count, values);
    for (int i = 0; i < loop->count; i++)
        if (loop->forms[i].shape.rank)
            list.items[i] = sequence_argument(
                b, sequence_in_form(b, sequence_of(b, values[i]), loop->forms[i]));
    return list;
}

/* If a pass changed a sequence in a way that its form cannot hold, starts again with one that can.
 */
static void check_form(Loop *loop, Builder *b, int index, Argument before, Argument after)
{
    if (!is_sequence(before) || !is_sequence(after)) {
        require_alike(b, before, after, "its values before and after a step");
        return;
    }
    SequenceForm form = loop->forms[index];
    bool fits = form.shape.rank ? form.is_ragged || !after.count ||
                                      !sequence_pack(b, sequence_of(b, after)).ends
                                : !after.size && after.count == before.count;
    if (fits)
        return;
    Sequence example = sequence_of(b, after.count ? after : before);
    loop->forms[index] = sequence_form(b, example, b->region->owner);
    loop->has_new_form = true;
    fail(b->context, "a sequence changes its form");
}

static Argument flat_list(Builder *b, int sizes, const Size *leading, Argument values)
{
    ValueList tensors = {0};
    sequence_list_tensors(b, values, &tensors);
    Argument *items = NEW_ARRAY(b->context, Argument, sizes + tensors.count);
    for (int i = 0; i < sizes + tensors.count; i++)
        items[i] = i < sizes ? argument_int(leading[i]) : argument_tensor(tensors.items[i - sizes]);
    return argument_list(b, sizes + tensors.count, items);
}

/* The parameters are the step and then the tensors. The results are those tensors once more. */
static Argument build_pass(Builder *b, Argument parameters, void *data)
{
    Loop *loop = data;
    Size step = parameters.items[0].size, next = size_add_int(step, 1);
    Argument before = sequence_with_tensors(b, loop->results, parameters.items + 1);
    Argument after = argument_list(b, before.count, before.items);
    Size go = onnx_element(b, advance(loop, b, step, after.items));
    go = loop->limit ? size_and(go, size_less(next, loop->limit)) : go;
    for (int i = 0; i < loop->count; i++)
        check_form(loop, b, i, before.items[i], after.items[i]);
    after = in_form(loop, b, after.items);
    return flat_list(b, 2, (Size[]){go, next}, argument_list(b, 2, (Argument[]){after, after}));
}

static Argument build_side(Builder *b, Argument side, void *data)
{
    Loop *loop = data;
    if (side.size->value)
        return flat_list(b, 0, NULL, loop->results);
    Argument carried = flat_list(b, 1, (Size[]){ir_size(b, 0)}, loop->results);
    const char **names = NEW_ARRAY(b->context, const char *, carried.count);
    for (int i = 0; i < carried.count; i++)
        names[i] = onnx_size_name(b);
    return build_loop(
        b,
        &(LoopRequest){.carried = carried, .names = names, .build_body = build_pass, .data = loop});
}

static void build_changing(void *data)
{
    Loop *loop = data;
    Builder *b = loop->b;
    Size enters = loop->go ? onnx_element(b, loop->go) : ir_size(b, 1);
    enters = loop->limit ? size_and(enters, size_less(ir_size(b, 0), loop->limit)) : enters;
    loop->results = in_form(loop, b, loop->first);
    Argument tensors = build_branch(b, enters, build_side, loop);
    set_results(loop, sequence_with_tensors(b, loop->results, tensors.items));
}

static void build_unrolled(void *data)
{
    Loop *loop = data;
    Builder *b = loop->b;
    Argument values = argument_list(b, loop->count, loop->first);
    Value *go = loop->go;
    for (int64_t step = 0; step < loop->limit->value; step++) {
        if (!is_always_true(b, go) || b->program->value_count > MOST_VALUES)
            return;
        go = advance(loop, b, ir_size(b, step), values.items);
    }
    set_results(loop, values);
}

/* Gives whether it left results. If not, it leaves nothing at all, and `error` may say why. */
static bool attempt(Loop *loop, void (*build)(void *), const char **error)
{
    Context *context = loop->b->context;
    Region *region = loop->b->region;
    const Node *last = region->last;
    const Location *location = context->location;
    const char *subject = context->subject;
    int symbol_count = size_symbol_count(context);
    loop->results.kind = ARGUMENT_NONE;
    Status status = context_try(context, build, loop);
    if (status == STATUS_OK && loop->results.kind != ARGUMENT_NONE)
        return true;
    if (region->failure)
        fail_verbatim(context, context->error);
    *error = status == STATUS_OK ? NULL : context->error;
    while (region->last != last)
        node_remove(region->last);
    size_forget_symbols(context, symbol_count);
    context->location = location;
    context->subject = subject;
    return false;
}

static bool may_unroll(const Loop *loop)
{
    for (const Region *region = loop->b->region; region->owner; region = region->owner->parent)
        if (region->owner->op == OP_LOOP)
            return false;
    return loop->limit && size_is_constant(loop->limit) && loop->limit->value <= MOST_UNROLLED;
}

static Argument decompose_loop(Builder *b, Call *call)
{
    Argument inputs = arg_list(call, "inputs"), body = arg(call, "body");
    Value *most = onnx_input_or_null(call, 0), *go = onnx_input_or_null(call, 1);
    Size limit = most ? onnx_element(b, most) : NULL;
    Loop loop = {.call = call, .b = b, .carried = (int)max_int(inputs.count - 2, 0)};
    /* Exporters write "no limit" as the largest integer. */
    loop.limit = limit && size_range(limit).low < INT32_MAX ? size_max_int(limit, 0) : NULL;
    loop.go = go ? ir_cast(b, go, DTYPE_BOOL) : NULL;
    loop.count = (int)max_int(body.region ? body.region->yields.count - 1 : 0, loop.carried);
    loop.first = NEW_ARRAY(b->context, Argument, loop.count);
    loop.forms = NEW_ARRAY(b->context, SequenceForm, loop.count);
    for (int i = 0; i < loop.count; i++) {
        loop.first[i] = i < loop.carried ? inputs.items[2 + i] : argument_list(b, 0, NULL);
        if (!is_sequence(loop.first[i]))
            onnx_input(call, 2 + i);
        else if (loop.first[i].size)
            loop.forms[i] = sequence_form(b, sequence_of(b, loop.first[i]), NULL);
    }

    const char *error = NULL, *other_error;
    bool is_built = attempt(&loop, build_plain, &error);
    /* Each sequence may be packed, and then become ragged. */
    for (int tries = 0; !is_built && !error && tries <= 2 * loop.count; tries++) {
        loop.has_new_form = false;
        is_built = attempt(&loop, build_changing, &error);
        error = loop.has_new_form && tries < 2 * loop.count ? NULL : error;
    }
    if (!is_built && !(may_unroll(&loop) && attempt(&loop, build_unrolled, &other_error)))
        fail_verbatim(b->context, error);
    return argument_list(b, (int)min_int(loop.count, onnx_output_count(call)), loop.results.items);
}

static const Operator rows[] = {
    ONNX_MANY("Loop", decompose_loop),
};
OPERATOR_GROUP(onnx_loop, rows);
