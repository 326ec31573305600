/* Turns the operators of a subgraph into calls, such as "tflite.CONV_2D". The subgraphs of IF,
 * WHILE and CALL_ONCE become regions. A variable is a constant that is written, and its handle is
 * followed here, so no call sees one. */
#include "import/tflite/reader.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_NESTING = 12, LONGEST_LABEL = 100, LONGEST_VARIABLE = 1000 };
enum { OPERATOR_BYTES = 2048, OPERAND_BYTES = 1024 }; /* about what the calls take */

typedef struct Variable {
    const char *name;
    Constant *contents; /* NULL until it is first read or assigned */
} Variable;

typedef struct Scope {
    Reader *reader;
    Builder *b;
    int64_t index;
    int depth;
    FlatVector tensors;
    Slot *slots;
} Scope;

/* The operator that is being imported. */
typedef struct {
    const char *name;
    FlatTable options;
    FlatVector inputs, outputs;
} Operation;

static SlotList import_subgraph(Reader *reader, Builder *b, int64_t index, SlotList inputs,
                                int depth);

static Declared declared(const Scope *scope, int64_t tensor)
{
    return tflite_declared(scope->reader, flat_table_at(scope->tensors, tensor, "tensor"));
}

static FlatTable subgraph_at(const Reader *reader, int64_t index)
{
    return flat_table_at(flat_tables(reader->model, MODEL_SUBGRAPHS), index, "subgraph");
}

static Variable *variable_named(Reader *reader, const char *name)
{
    Variable *variable = table_get_string(reader->variables, name);
    if (!variable) {
        variable = NEW(reader->context, Variable);
        variable->name = name;
        table_set_string(reader->variables, name, variable);
    }
    return variable;
}

static Constant *contents_of(Reader *reader, Variable *variable, const Declared *like)
{
    if (like->is_handle)
        fail(reader->context, "a variable cannot hold the handle of another");
    if (!variable->contents)
        variable->contents = tflite_state(reader, like, variable->name);
    return variable->contents;
}

static Slot slot_of(Scope *scope, int64_t index)
{
    Reader *reader = scope->reader;
    Declared tensor = declared(scope, index);
    Slot *slot = &scope->slots[index];
    if (slot->value || slot->variable)
        return *slot;
    Constant *constant = tensor.is_variable ? NULL : tflite_constant(reader, &tensor);
    if (tensor.is_variable) {
        const char *name = format_string(reader->context, "subgraph %" PRId64 ", tensor %" PRId64,
                                         scope->index, index);
        constant = contents_of(reader, variable_named(reader, name), &tensor);
        constant->is_state = true;
    }
    if (!constant)
        fail(reader->context,
             "the file is damaged: tensor %" PRId64 " ('%s') has no data, and no earlier operator "
             "computes it",
             index, tensor.name);
    slot->value = ir_constant(scope->b, constant);
    return *slot;
}

static SlotList slots_of(Scope *scope, FlatVector tensors, int first)
{
    SlotList slots = {0};
    reader_spend(scope->reader, (int64_t)tensors.count * OPERAND_BYTES);
    for (int i = first; i < tensors.count; i++)
        PUSH(scope->b->context, slots, slot_of(scope, flat_integer_at(tensors, i)));
    return slots;
}

static Slot *output_slot(Scope *scope, const Operation *o, int position)
{
    int64_t index = flat_integer_at(o->outputs, position);
    flat_table_at(scope->tensors, index, "tensor");
    return &scope->slots[index];
}

static Argument value_of(Scope *scope, int64_t tensor)
{
    Slot slot = slot_of(scope, tensor);
    if (!slot.value)
        fail(scope->b->context, "it needs a tensor, but is given the handle of a variable");
    return argument_value(slot.value);
}

static Variable *handle_of(Scope *scope, const Operation *o)
{
    Slot slot = slot_of(scope, flat_integer_at(o->inputs, 0));
    if (!slot.variable)
        fail(scope->b->context, "its first input must be the handle of a variable");
    return slot.variable;
}

/* Each output that is no handle gets a result. `more` are the arguments that are not tensors. */
static void append_call(Scope *scope, const Operation *o, ArgumentList inputs, ArgumentList more)
{
    Builder *b = scope->b;
    ArgumentList arguments = {0}, outputs = {0};
    LIST(Slot *) results = {0};
    for (int i = 0; i < o->outputs.count; i++) {
        Declared tensor = declared(scope, flat_integer_at(o->outputs, i));
        if (tensor.is_handle)
            continue;
        PUSH(b->context, outputs, tflite_declaration(scope->reader, b, &tensor));
        PUSH(b->context, results, output_slot(scope, o, i));
    }
    PUSH(b->context, arguments,
         argument_named("inputs", argument_list(b, inputs.count, inputs.items)));
    PUSH(b->context, arguments,
         argument_named("outputs", argument_list(b, outputs.count, outputs.items)));
    for (int i = 0; i < more.count; i++)
        PUSH(b->context, arguments, more.items[i]);
    Node *call = call_append(b, o->name, arguments.count, arguments.items);
    for (int i = 0; i < results.count; i++)
        *results.items[i] = (Slot){.value = call_add_result(b, call)};
}

#define ARGUMENTS(...) \
    ((ArgumentList){(Argument[]){__VA_ARGS__}, (int)COUNT_OF(((Argument[]){__VA_ARGS__})), 0})

static void import_ordinary(Scope *scope, const Operation *o, FlatTable operation)
{
    Builder *b = scope->b;
    ArgumentList inputs = {0}, scales = {0}, more = {0};
    for (int i = 0; i < o->inputs.count; i++) {
        int64_t index = flat_integer_at(o->inputs, i);
        Declared tensor = index == -1 ? (Declared){0} : declared(scope, index);
        PUSH(b->context, inputs, index == -1 ? (Argument){0} : value_of(scope, index));
        PUSH(b->context, scales,
             index == -1 ? (Argument){0} : tflite_quantization(scope->reader, b, &tensor));
    }
    PUSH(b->context, more,
         argument_named("quantization", argument_list(b, scales.count, scales.items)));
    tflite_add_options(b, operation, o->name, &more);
    append_call(scope, o, inputs, more);
}

/* Its types are left unread, so that `decompose` gets to list it with the others. It may have an
 * effect, so it stays even if nothing uses its outputs. */
static void import_unsupported(Scope *scope, const Operation *o)
{
    call_append(scope->b, o->name, 0, NULL);
    Value *nothing = ir_array(scope->b, array_new(scope->b->context, DTYPE_F32, 1, &(int64_t){0}));
    for (int i = 0; i < o->outputs.count; i++)
        *output_slot(scope, o, i) = (Slot){.value = nothing};
}

static void import_handle(Scope *scope, const Operation *o)
{
    const char *container = flat_string(o->options, 0);
    const char *name =
        format_string(scope->b->context, "%.*s%s%.*s", LONGEST_VARIABLE, container,
                      *container ? "/" : "", LONGEST_VARIABLE, flat_string(o->options, 1));
    *output_slot(scope, o, 0) = (Slot){.variable = variable_named(scope->reader, name)};
}

static void import_read(Scope *scope, const Operation *o)
{
    Declared tensor = declared(scope, flat_integer_at(o->outputs, 0));
    Constant *contents = contents_of(scope->reader, handle_of(scope, o), &tensor);
    append_call(scope, o, ARGUMENTS(argument_value(ir_constant(scope->b, contents))),
                (ArgumentList){0});
}

static void import_assignment(Scope *scope, const Operation *o)
{
    int64_t source = flat_integer_at(o->inputs, 1);
    Declared tensor = declared(scope, source);
    Constant *contents = contents_of(scope->reader, handle_of(scope, o), &tensor);
    contents->is_state = true;
    append_call(scope, o,
                ARGUMENTS(argument_value(ir_constant(scope->b, contents)), value_of(scope, source)),
                (ArgumentList){0});
}

/* With float16 weights, the converter gives an LSTM's state its first value by a DEQUANTIZE, which
 * LiteRT runs only once. Gives whether this is one. */
static bool import_first_state(Scope *scope, const Operation *o)
{
    int64_t index = flat_integer_at(o->outputs, 0);
    Declared source = declared(scope, flat_integer_at(o->inputs, 0));
    if (!declared(scope, index).is_variable || source.array.dtype != DTYPE_F16)
        return false;
    const Constant *first = tflite_constant(scope->reader, &source);
    const Value *variable = slot_of(scope, index).value;
    if (!first || !variable || !value_is(variable, OP_CONSTANT))
        return false;
    const Array *state = &variable->node->attributes.constant->array;
    if (state->dtype != DTYPE_F32 || array_count(state) != array_count(&first->array))
        return false;
    reader_spend(scope->reader, (int64_t)array_bytes(state));
    float *data = NEW_ARRAY(scope->b->context, float, array_count(state));
    for (int64_t i = 0; i < array_count(state); i++)
        data[i] = (float)scalar_load(DTYPE_F16, first->array.data, i).real;
    variable->node->attributes.constant->array.data = data;
    return true;
}

static ArgumentList values_among(Context *context, SlotList slots)
{
    ArgumentList values = {0};
    for (int i = 0; i < slots.count; i++)
        if (slots.items[i].value)
            PUSH(context, values, argument_value(slots.items[i].value));
    return values;
}

/* The subgraph that a field of the options names. Its parameters are the inputs that are no
 * handles, and it yields the outputs that are none. */
static Argument import_region(Scope *scope, const Operation *o, int field, const char *name,
                              SlotList inputs, SlotList *outputs)
{
    Context *context = scope->b->context;
    Region *region = region_new(scope->b->program);
    Builder b = builder_at_end(scope->b->program, region);
    SlotList handles = {0};
    for (int i = 0; i < inputs.count; i++)
        PUSH(context, handles, (Slot){.variable = inputs.items[i].variable});
    *outputs =
        import_subgraph(scope->reader, &b, flat_integer(o->options, field, sizeof(int32_t), 0),
                        handles, scope->depth + 1);
    for (int i = 0; i < outputs->count; i++)
        if (outputs->items[i].value)
            PUSH(context, region->yields, outputs->items[i].value);
    return (Argument){.kind = ARGUMENT_REGION, .name = name, .region = region};
}

static void pass_handles(Scope *scope, const Operation *o, SlotList x, SlotList y)
{
    if (x.count != o->outputs.count || y.count != o->outputs.count)
        fail(scope->b->context, "it has %d outputs, but its subgraphs have %d and %d",
             o->outputs.count, x.count, y.count);
    for (int i = 0; i < x.count; i++) {
        if (x.items[i].variable != y.items[i].variable)
            fail(scope->b->context, "it chooses between variables at run time, which is not "
                                    "supported");
        if (x.items[i].variable)
            *output_slot(scope, o, i) = x.items[i];
    }
}

static void import_if(Scope *scope, const Operation *o)
{
    Argument condition =
        argument_named("condition", value_of(scope, flat_integer_at(o->inputs, 0)));
    SlotList inputs = slots_of(scope, o->inputs, 1), outputs[2];
    Argument first = import_region(scope, o, 0, "then", inputs, &outputs[0]);
    Argument second = import_region(scope, o, 1, "else", inputs, &outputs[1]);
    pass_handles(scope, o, outputs[0], outputs[1]);
    append_call(scope, o, values_among(scope->b->context, inputs),
                ARGUMENTS(condition, first, second));
}

static void import_while(Scope *scope, const Operation *o)
{
    SlotList inputs = slots_of(scope, o->inputs, 0), outputs;
    Argument condition = import_region(scope, o, 0, "condition", inputs, &outputs);
    Argument body = import_region(scope, o, 1, "body", inputs, &outputs);
    pass_handles(scope, o, inputs, outputs);
    append_call(scope, o, values_among(scope->b->context, inputs), ARGUMENTS(condition, body));
}

static bool is_call_of(const Node *node, const char *name)
{
    return node->op == OP_CALL && !strcmp(node->attributes.name, name);
}

static Value *call_input(const Node *call, int position)
{
    return call->attributes.arguments[0].items[position].value;
}

/* Whether a region does nothing but assign constants that fit. */
static bool only_initializes(const Region *region)
{
    FOR_EACH_NODE (node, region) {
        if (node->op == OP_CONSTANT)
            continue;
        if (!is_call_of(node, "tflite.ASSIGN_VARIABLE") || !value_array(call_input(node, 1)))
            return false;
        const Value *variable = call_input(node, 0), *value = call_input(node, 1);
        if (variable->dtype != value->dtype || !shape_same(&variable->shape, &value->shape))
            return false;
    }
    return true;
}

/* Converters begin a model with this, to give the variables their first values. Those need no code,
 * and a variable that nothing else assigns is a weight. Anything else runs behind a flag. */
static void import_once(Scope *scope, const Operation *o, bool is_first)
{
    Reader *reader = scope->reader;
    int64_t index = flat_integer(o->options, 0, sizeof(int32_t), 0);
    Variable *flag = variable_named(
        reader, format_string(reader->context, "subgraph %" PRId64 " has run", index));
    if (flag->contents && !flag->contents->is_state)
        return;
    bool is_new = !flag->contents;
    contents_of(reader, flag, &(Declared){.array.dtype = DTYPE_BOOL});
    SlotList outputs;
    Argument body = import_region(scope, o, 0, "body", (SlotList){0}, &outputs);
    if (is_new && is_first && reader->program->functions.count == 1 &&
        only_initializes(body.region)) {
        FOR_EACH_NODE (node, body.region) {
            if (node->op == OP_CONSTANT)
                continue;
            Constant *variable = call_input(node, 0)->node->attributes.constant;
            variable->array = *value_array(call_input(node, 1));
            variable->is_state = false;
        }
        return;
    }
    flag->contents->is_state = true;
    append_call(scope, o, ARGUMENTS(argument_value(ir_constant(scope->b, flag->contents))),
                ARGUMENTS(body));
}

/* A converter joins the names of all that it fused into one tensor with semicolons. */
static void blame(const Scope *scope, int position, const char *output)
{
    Context *context = scope->b->context;
    char *label = format_string(context, "%.*s", LONGEST_LABEL, output);
    label[strcspn(label, ";")] = '\0';
    Location *place = NEW(context, Location);
    place->file = scope->reader->path;
    place->module = format_string(
        context, "%soperator %d%s%s",
        scope->index ? format_string(context, "subgraph %" PRId64 ", ", scope->index) : "",
        position, *label ? ", " : "", label);
    context->location = place;
}

static void import_operator(Scope *scope, FlatVector operators, int position)
{
    enum { TENSOR_NAME = 3 };
    Context *context = scope->b->context;
    context->subject = NULL;
    blame(scope, position, "");
    FlatTable operation = flat_table_at(operators, position, "operator");
    Operation o = {tflite_operator_name(scope->reader, operation),
                   flat_table(operation, OPERATOR_OPTIONS),
                   flat_vector(operation, OPERATOR_INPUTS, sizeof(int32_t)),
                   flat_vector(operation, OPERATOR_OUTPUTS, sizeof(int32_t))};
    reader_spend(scope->reader,
                 OPERATOR_BYTES + ((int64_t)o.inputs.count + o.outputs.count) * OPERAND_BYTES);
    context->subject = o.name;
    if (o.outputs.count) {
        FlatTable output = flat_table_at(scope->tensors, flat_integer_at(o.outputs, 0), "tensor");
        blame(scope, position, flat_string(output, TENSOR_NAME));
    }

    if (!strcmp(o.name, "tflite.DEQUANTIZE") && import_first_state(scope, &o))
        return;
    Form form;
    if (!strcmp(o.name, "tflite_custom.ethos-u"))
        fail(context, "Vela has compiled this model for an Ethos-U. Give Ingot the file that Vela "
                      "was given");
    else if (!strcmp(o.name, "tflite.VAR_HANDLE"))
        import_handle(scope, &o);
    else if (!strcmp(o.name, "tflite.READ_VARIABLE"))
        import_read(scope, &o);
    else if (!strcmp(o.name, "tflite.ASSIGN_VARIABLE"))
        import_assignment(scope, &o);
    else if (!strcmp(o.name, "tflite.IF"))
        import_if(scope, &o);
    else if (!strcmp(o.name, "tflite.WHILE"))
        import_while(scope, &o);
    else if (!strcmp(o.name, "tflite.CALL_ONCE"))
        import_once(scope, &o, !scope->depth && !scope->b->region->first);
    else if (operator_find(o.name, &form) && form == FORM_PLAIN)
        import_ordinary(scope, &o, operation);
    else
        import_unsupported(scope, &o);
}

static SlotList import_subgraph(Reader *reader, Builder *b, int64_t index, SlotList inputs,
                                int depth)
{
    Context *context = reader->context;
    if (depth > MAX_NESTING)
        fail(context, "subgraphs nest deeper than the limit of %d", MAX_NESTING);
    FlatTable subgraph = subgraph_at(reader, index);
    Scope scope = {reader, b, index, depth, flat_tables(subgraph, SUBGRAPH_TENSORS), NULL};
    reader_spend(reader, scope.tensors.count * (int64_t)sizeof(Slot));
    scope.slots = NEW_ARRAY(context, Slot, scope.tensors.count);

    FlatVector parameters = flat_vector(subgraph, SUBGRAPH_INPUTS, sizeof(int32_t));
    if (parameters.count != inputs.count)
        fail(context, "subgraph %" PRId64 " takes %d inputs, but is given %d", index,
             parameters.count, inputs.count);
    for (int i = 0; i < inputs.count; i++) {
        int64_t tensor = flat_integer_at(parameters, i);
        flat_table_at(scope.tensors, tensor, "tensor");
        Slot slot = inputs.items[i];
        if (!slot.value && !slot.variable)
            slot.value = region_add_parameter(b->program, b->region, DTYPE_COUNT, (Shape){0});
        scope.slots[tensor] = slot;
    }

    const Location *location = context->location;
    const char *subject = context->subject;
    FlatVector operators = flat_tables(subgraph, SUBGRAPH_OPERATORS);
    for (int i = 0; i < operators.count; i++)
        import_operator(&scope, operators, i);
    context->location = location;
    context->subject = subject;
    return slots_of(&scope, flat_vector(subgraph, SUBGRAPH_OUTPUTS, sizeof(int32_t)), 0);
}

SlotList tflite_import_subgraph(Reader *reader, Builder *b, int64_t index, SlotList inputs)
{
    return import_subgraph(reader, b, index, inputs, 0);
}
