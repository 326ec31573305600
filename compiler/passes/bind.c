/* A bound input becomes a constant and leaves the function's signature, as does any size that its
 * shape settles. A bound on an input's size narrows that symbol, so that later passes can prove
 * more. A bound on a size read from data only says how much memory to plan. */
#include "passes/bind.h"

#include "import/input_files.h"
#include "import/tensors.h"
#include "ir/builder.h"
#include "support/table.h"
#include "support/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define REMOVE_AT(list, index)                                                \
    memmove((void *)&(list).items[index], (void *)&(list).items[(index) + 1], \
            (size_t)(--(list).count - (index)) * sizeof(__typeof__(*(list).items)))

/* A symbol and the value that it turned out to have. Both are NULL for none. */
typedef struct {
    Size symbol, value;
} Known;

static Size with_known(Size size, Known known)
{
    return size && known.symbol ? size_substitute(size, known.symbol, known.value) : size;
}

static void update_region(Region *region, Known known);

static void update_arguments(int count, Argument *arguments, Known known)
{
    for (int i = 0; i < count; i++) {
        Argument *argument = &arguments[i];
        argument->size = with_known(argument->size, known);
        if (argument->value)
            argument->value = value_resolve(argument->value);
        if (argument->kind == ARGUMENT_LIST)
            update_arguments(argument->count, argument->items, known);
        if (argument->kind == ARGUMENT_REGION)
            update_region(argument->region, known);
    }
}

/* Substitutes what is known, and resolves replaced values, in calls' arguments too. */
static void update_region(Region *region, Known known)
{
    for (int i = 0; i < region->parameters.count; i++) {
        Shape *shape = &region->parameters.items[i]->shape;
        for (int axis = 0; axis < shape->rank; axis++)
            shape->dims[axis] = with_known(shape->dims[axis], known);
    }
    FOR_EACH_NODE (node, region)
        update_arguments(node->attributes.argument_count, node->attributes.arguments, known);
    region_resolve(region);
}

/* Gives each symbol that `array` settles its value. */
static void settle_sizes(Program *program, Function *function, int input, const Array *array)
{
    Context *context = program->context;
    const Shape *shape = &function->body->parameters.items[input]->shape;
    if (program->stage != STAGE_CALLS && !shape_is_static(shape))
        fail(context, "an input of dynamic shape can be bound only before decomposition");
    for (int axis = 0; axis < shape->rank && axis < array->rank; axis++) {
        for (int i = 0; i < function->symbols.count; i++) {
            Size symbol = function->symbols.items[i];
            Size value =
                solve_for(shape->dims[axis], symbol, size_constant(context, array->dims[axis]));
            Range range = symbol->symbol->range;
            if (!value || !size_is_constant(value) || value->value < range.low ||
                value->value > range.high)
                continue;
            update_region(function->body, (Known){symbol, value});
            REMOVE_AT(function->symbols, i);
            break;
        }
    }
}

/* Among calls, a constant is a real tensor, whereas an input may stand for something else. */
static Value *as_python_value(Builder *b, Value *tensor, PortKind kind)
{
    Argument self = {.kind = ARGUMENT_VALUE, .name = "self", .value = tensor};
    Attributes call = {.name = kind == PORT_COMPLEX ? "aten.view_as_complex" : "aten.item",
                       .argument_count = 1,
                       .arguments = duplicate(b->context, &self, 1, sizeof self)};
    return node_add_result(b->program, ir_node(b, OP_CALL, 0, NULL, call), DTYPE_COUNT, (Shape){0});
}

static void bind_input(Model *model, int function_index, int input, const char *path)
{
    Program *program = model->program;
    Function *function = program->functions.items[function_index];
    Port port = function->inputs.items[input];
    Value *parameter = function->body->parameters.items[input];
    if (port.is_written)
        fail(model->program->context,
             "--constant: the model writes to input '%s', so it cannot be a constant", port.name);
    Array array = input_read(model->program->context, function, input, path);
    settle_sizes(program, function, input, &array);
    Shape shape = shape_from_ints(model->program->context, array.rank, array.dims);
    if (!shape_same(&shape, &parameter->shape))
        fail(model->program->context, "%s: input '%s' has shape %s, but this file holds %s", path,
             port.name, shape_text(model->program->context, &parameter->shape),
             shape_text(model->program->context, &shape));

    Builder b = builder_at_end(program, function->body);
    b.before = function->body->first;
    Value *constant = ir_array(&b, array);
    if (program->stage == STAGE_CALLS && port.kind != PORT_TENSOR)
        constant = as_python_value(&b, constant, port.kind);
    value_replace(parameter, constant);
    update_region(function->body, (Known){0});
    REMOVE_AT(function->inputs, input);
    REMOVE_AT(function->body->parameters, input);
}

static void bind_constant(Model *model, Setting setting)
{
    const Program *program = model->program;
    require_input(program, "--constant", setting.name);
    for (int f = 0; f < program->functions.count; f++) {
        int input = input_named(program->functions.items[f], setting.name);
        if (input >= 0)
            bind_input(model, f, input, setting.value);
    }
    model->examples.count = 0; /* they were computed from other values */
}

static int64_t bound_value(Setting setting)
{
    return strtoll(setting.value, NULL, 10);
}

static bool is_input_size(const Program *program, Size symbol)
{
    for (int f = 0; f < program->functions.count; f++) {
        const SizeList *symbols = &program->functions.items[f]->symbols;
        for (int i = 0; i < symbols->count; i++)
            if (symbols->items[i] == symbol)
                return true;
    }
    return false;
}

static bool may_be(Size dim, int64_t length)
{
    return size_is_constant(dim) ? length == dim->value : length <= size_range(dim).high;
}

static bool is_within_bounds(const Program *program, const Example *example)
{
    const ValueList *inputs = &program->functions.items[example->function]->body->parameters;
    for (int i = 0; i < inputs->count && i < example->inputs.count; i++)
        for (int axis = 0; axis < inputs->items[i]->shape.rank; axis++)
            if (!may_be(inputs->items[i]->shape.dims[axis], example->inputs.items[i].dims[axis]))
                return false;
    return true;
}

/* An example may depend on the state that earlier ones left, so all after an unfit one go too. */
static void drop_unfit_examples(Model *model)
{
    int kept = 0;
    while (kept < model->examples.count &&
           is_within_bounds(model->program, &model->examples.items[kept]))
        kept++;
    model->examples.count = kept;
}

void replace_input_size(Model *model, Function *function, int index, Size value)
{
    update_region(function->body, (Known){function->symbols.items[index], value});
    function->symbols.items[index] = value;
    if (size_is_constant(value))
        REMOVE_AT(function->symbols, index);
    drop_unfit_examples(model);
}

static double growth_of(const Model *model, int function)
{
    const ValueList *inputs = &model->program->functions.items[function]->body->parameters;
    double most = 1;
    for (int i = 0; i < inputs->count; i++) {
        for (int axis = 0; axis < inputs->items[i]->shape.rank; axis++) {
            Size dim = inputs->items[i]->shape.dims[axis];
            int64_t seen, bound = size_range(dim).high;
            if (!size_example(dim, &seen) || bound >= INT32_MAX)
                continue;
            for (int k = 0; k < model->examples.count; k++) {
                const Example *example = &model->examples.items[k];
                if (example->function == function && i < example->inputs.count)
                    seen = max_int(seen, example->inputs.items[i].dims[axis]);
            }
            most = fmax(most, (double)bound / (double)max_int(seen, 1));
        }
    }
    return most;
}

void bind_inputs(Model *model, const BindOptions *options)
{
    for (int f = 0; f < model->program->functions.count; f++) {
        Function *function = model->program->functions.items[f];
        for (int i = 0; i < function->inputs.count; i++)
            function->inputs.items[i].position = i;
    }
    for (int i = 0; i < options->constants.count; i++)
        bind_constant(model, options->constants.items[i]);
    for (int i = 0; i < options->bounds.count; i++) {
        Setting setting = options->bounds.items[i];
        Size symbol = size_find_symbol(model->program->context, setting.name);
        if (!symbol || !is_input_size(model->program, symbol)) {
            PUSH(model->program->context, model->program->bounds,
                 (Bound){setting.name, bound_value(setting)});
            continue;
        }
        if (bound_value(setting) < symbol->symbol->range.low)
            fail(model->program->context,
                 "--max %s=%s: the model needs that size to be at least %lld", setting.name,
                 setting.value, (long long)symbol->symbol->range.low);
        size_narrow(symbol, (Range){INT64_MIN, bound_value(setting)});
    }
    if (options->bounds.count)
        drop_unfit_examples(model);
    for (int f = 0; f < model->program->functions.count; f++)
        model->program->growth = fmax(model->program->growth, growth_of(model, f));
}

static void list_symbols(const Region *region, Table *seen, Text *names)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->symbol_count; i++) {
            const Symbol *symbol = node->symbols[i]->symbol;
            bool is_counter = node->op == OP_LOOP && !symbol->cap;
            if (!is_counter && symbol->range.high > 1 && !table_get_string(seen, symbol->label))
                text_print(names, " %s", symbol->label);
            table_set_string(seen, symbol->label, symbol);
        }
        for (int i = 0; i < node->region_count; i++)
            list_symbols(node->regions[i], seen, names);
    }
}

static NORETURN void fail_unknown_size(Model *model, const char *name)
{
    Text names = text_new(model->program->context);
    text_print(&names, "%s", model->open_sizes ? model->open_sizes : "");
    for (int f = 0; f < model->program->functions.count; f++) {
        const Function *function = model->program->functions.items[f];
        for (int i = 0; i < function->symbols.count; i++)
            text_print(&names, " %s", function->symbols.items[i]->symbol->name);
        list_symbols(function->body, table_new(model->program->context), &names);
    }
    fail(model->program->context, "--max: the model has no size '%s'. %s%s", name,
         names.length ? "Its dynamic sizes are:" : "All its sizes are fixed.", names.data);
}

void bind_data_sizes(Model *model, const BindOptions *options)
{
    for (int i = 0; i < options->bounds.count; i++)
        if (!size_find_symbol(model->program->context, options->bounds.items[i].name))
            fail_unknown_size(model, options->bounds.items[i].name);
    program_apply_bounds(model->program);
}
