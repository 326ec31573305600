/* Prints a program. Values, constants and locations are numbered in order of appearance, so that
 * equal programs give equal text. Declarations are collected while the functions print. */
#include "ir/text.h"

#include "ir/text/words.h"
#include "support/table.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INLINE_ELEMENTS = 32 };

typedef struct {
    Context *context;
    bool all_data;
    Text locations, constants, body;
    SizeList symbols;
    ConstantList declared;
    Table *numbers; /* of what has been declared, by address */
    Table *location_numbers;
    int location_count, value_count;
    int *value_numbers; /* by id, plus one */
    int depth;
} Printer;

static const char *comma(int64_t index)
{
    return index ? ", " : "";
}

static void print_string(Text *out, const char *string)
{
    if (!string) {
        text_print(out, "none");
        return;
    }
    text_append(out, "\"", 1);
    for (const char *c = string; *c; c++) {
        if (*c == '"' || *c == '\\')
            text_print(out, "\\%c", *c);
        else if ((unsigned char)*c < ' ')
            text_print(out, "\\u%04x", *c);
        else
            text_append(out, c, 1);
    }
    text_append(out, "\"", 1);
}

/* With the fewest digits, from six up, that read back as the same `dtype`. */
static void print_real(Text *out, DType dtype, double real)
{
    if (isnan(real)) {
        text_print(out, signbit(real) ? "-nan" : "nan");
        return;
    }
    char digits[32];
    for (int precision = 6; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, real);
        if (scalar_from_double(dtype, strtod(digits, NULL)).real == real)
            break;
    }
    text_print(out, "%s%s", digits, strpbrk(digits, ".en") ? "" : ".0");
}

static void print_scalar(Text *out, DType dtype, Scalar scalar)
{
    if (dtype_is_float(dtype))
        print_real(out, dtype, scalar.real);
    else
        text_print(out, "%" PRId64, scalar.integer);
}

static void print_integers(Text *out, int count, const int64_t *items)
{
    text_print(out, "[");
    for (int i = 0; i < count; i++)
        text_print(out, "%s%" PRId64, comma(i), items[i]);
    text_print(out, "]");
}

static void print_location(Printer *p, Text *out, const Location *location)
{
    if (!location)
        return;
    const char *number = table_get_pointer(p->numbers, location);
    if (!number) {
        Text line = text_new(p->context);
        print_string(&line, location->file);
        text_print(&line, " %d ", location->line);
        print_string(&line, location->code);
        text_print(&line, " ");
        print_string(&line, location->module);
        number = table_get_string(p->location_numbers, line.data);
        if (!number) {
            number = format_string(p->context, "!%d", p->location_count++);
            table_set_string(p->location_numbers, line.data, number);
            text_print(&p->locations, "location %s %s\n", number, line.data);
        }
        table_set_pointer(p->numbers, location, number);
    }
    text_print(out, " %s", number);
}

static const char *bound_text(Context *context, int64_t bound)
{
    if (bound == INT64_MIN || bound == INT64_MAX)
        return bound < 0 ? "-inf" : "inf";
    return format_string(context, "%" PRId64, bound);
}

/* Keeps the symbols in order of creation, on which the order of a size's terms depends, except that
 * each follows those in its limit. */
static void declare_symbol(Size leaf, void *data)
{
    Printer *p = data;
    if (leaf->kind != SIZE_SYMBOL || table_get_pointer(p->numbers, leaf))
        return;
    table_set_pointer(p->numbers, leaf, leaf->symbol->name);
    Size limit = leaf->symbol->limit;
    if (limit)
        size_visit_leaves(limit, declare_symbol, p);
    PUSH(p->context, p->symbols, leaf);
    Size *at = &p->symbols.items[p->symbols.count - 1];
    for (;
         at > p->symbols.items && at[-1]->id > leaf->id && !(limit && size_contains(limit, at[-1]));
         at--)
        at[0] = at[-1];
    *at = leaf;
}

static void print_symbol(Printer *p, Text *out, const Symbol *symbol)
{
    text_print(out, "symbol %s [%s, %s]", symbol->name, bound_text(p->context, symbol->range.low),
               bound_text(p->context, symbol->range.high));
    if (symbol->has_example)
        text_print(out, " example %" PRId64, symbol->example);
    if (symbol->cap) {
        text_print(out, " cap %" PRId64, symbol->cap);
        if (symbol->cap_origin == CAP_PROVISIONAL)
            text_print(out, " observed %" PRId64, symbol->observed);
        text_print(out, "%s%s", symbol->cap_origin == CAP_GUESSED ? " guessed" : "",
                   symbol->is_capped ? " enforced" : "");
    }
    if (symbol->is_implied)
        text_print(out, " implied");
    if (strcmp(symbol->label, symbol->name) != 0)
        text_print(out, " label %s", symbol->label);
    if (symbol->limit)
        text_print(out, " limit %s", size_text(symbol->limit));
    print_location(p, out, symbol->location);
    text_print(out, "\n");
}

static void print_size(Printer *p, const char *prefix, Size size)
{
    size_visit_leaves(size, declare_symbol, p);
    text_print(&p->body, "%s%s", prefix, size_text(size));
}

static void print_sizes(Printer *p, const char *prefix, int count, const Size *sizes)
{
    text_print(&p->body, "%s[", prefix);
    for (int i = 0; i < count; i++)
        print_size(p, comma(i), sizes[i]);
    text_print(&p->body, "]");
}

static const char *declare_constant(Printer *p, const Constant *constant)
{
    const char *number = table_get_pointer(p->numbers, constant);
    if (number)
        return number;
    number = format_string(p->context, "@%d", p->declared.count);
    PUSH(p->context, p->declared, constant);
    table_set_pointer(p->numbers, constant, number);

    Text *out = &p->constants;
    const Array *array = &constant->array;
    text_print(out, "constant %s ", number);
    print_string(out, constant->name);
    text_print(out, " %s", dtype_name(array->dtype));
    print_integers(out, array->rank, array->dims);
    if (constant->strides) {
        text_print(out, " strides ");
        print_integers(out, array->rank, constant->strides);
    }
    if (constant->is_state)
        text_print(out, " state");
    if (constant->is_packed)
        text_print(out, " packed");
    if (constant->is_sparse)
        text_print(out, " sparse");
    int64_t count = array_count(array);
    if (p->all_data || count <= INLINE_ELEMENTS) {
        text_print(out, " = [");
        for (int64_t i = 0; i < count; i++) {
            text_print(out, "%s", comma(i));
            print_scalar(out, array->dtype, scalar_load(array->dtype, array->data, i));
        }
        text_print(out, "]");
    }
    text_print(out, "\n");
    return number;
}

static void print_value(Printer *p, const char *prefix, const Value *value)
{
    if (!p->value_numbers[value->id])
        p->value_numbers[value->id] = ++p->value_count;
    text_print(&p->body, "%s%%%d", prefix, p->value_numbers[value->id] - 1);
}

static void print_type(Printer *p, const Value *value)
{
    Text *out = &p->body;
    print_sizes(p, dtype_name(value->dtype), value->shape.rank, value->shape.dims);
    const Placement *placement = &value->placement;
    if (placement->algorithm.kind != ALGORITHM_UNDECIDED)
        text_print(out, " algorithm %s", algorithm_words[placement->algorithm.kind]);
    if (placement->algorithm.kind > ALGORITHM_BANDED)
        text_print(out, " %d", placement->algorithm.number);
    if (placement->has_order) {
        text_print(out, " order [");
        for (int i = 0; i < value->shape.rank; i++)
            text_print(out, "%s%d", comma(i), placement->order[i]);
        text_print(out, "]");
    }
    if (placement->storage != STORAGE_UNDECIDED)
        text_print(out, " %s", placement->is_ring ? "ring" : storage_words[placement->storage]);
    int band_rank = 0;
    for (int i = 0; i < MAX_RANK; i++)
        band_rank = placement->band[i] ? (int)max_int(i + 1, value->shape.rank) : band_rank;
    if (band_rank) {
        text_print(out, " bands ");
        print_integers(out, band_rank, placement->band);
    }
    for (int i = 0; i < MAX_RANK; i++) {
        if (placement->carry[i]) {
            text_print(out, " carries ");
            print_integers(out, i + 1, placement->carry);
            break;
        }
    }
    if (placement->shares)
        print_value(p, " shares ", placement->shares);
    if (placement->space != SPACE_NONE)
        text_print(out, " in %s %" PRId64, space_words[placement->space], placement->offset);
    if (placement->arena)
        text_print(out, " of %d", placement->arena);
}

static void print_definitions(Printer *p, int count, Value *const *values)
{
    for (int i = 0; i < count; i++) {
        print_value(p, comma(i), values[i]);
        if (values[i]->dtype != DTYPE_COUNT) {
            text_print(&p->body, ": ");
            print_type(p, values[i]);
        }
    }
}

static void begin_line(Printer *p)
{
    text_print(&p->body, "%*s", 2 * p->depth, "");
}

static void print_node(Printer *p, const Node *node);

static void print_region(Printer *p, const Region *region)
{
    Text *out = &p->body;
    text_print(out, "region(");
    print_definitions(p, region->parameters.count, region->parameters.items);
    text_print(out, ") {\n");
    p->depth++;
    FOR_EACH_NODE (node, region)
        print_node(p, node);
    begin_line(p);
    text_print(out, "yield");
    for (int i = 0; i < region->yields.count; i++)
        print_value(p, i ? ", " : " ", region->yields.items[i]);
    if (region->sizes.count)
        print_sizes(p, " sizes ", region->sizes.count, region->sizes.items);
    text_print(out, "\n");
    p->depth--;
    begin_line(p);
    text_print(out, "}");
}

static void print_arguments(Printer *p, int count, const Argument *arguments, bool with_names);

static void print_argument(Printer *p, const Argument *argument)
{
    Text *out = &p->body;
    if (argument->value) {
        print_value(p, "", argument->value);
        return;
    }
    switch (argument->kind) {
    case ARGUMENT_INT:
    case ARGUMENT_BOOL:
        if (!size_is_constant(argument->size)) {
            print_size(p, argument->kind == ARGUMENT_INT ? "int(" : "bool(", argument->size);
            text_print(out, ")");
        } else if (argument->kind == ARGUMENT_BOOL) {
            text_print(out, "%s", argument->size->value ? "true" : "false");
        } else {
            text_print(out, "%" PRId64, argument->size->value);
        }
        break;
    case ARGUMENT_FLOAT:
        print_real(out, DTYPE_F64, argument->real);
        break;
    case ARGUMENT_COMPLEX_NUMBER:
        text_print(out, "complex(");
        print_real(out, DTYPE_F64, argument->real);
        text_print(out, ", ");
        print_real(out, DTYPE_F64, argument->imaginary);
        text_print(out, ")");
        break;
    case ARGUMENT_STRING:
        print_string(out, argument->string);
        break;
    case ARGUMENT_LIST:
        text_print(out, "[");
        print_arguments(p, argument->count, argument->items, false);
        text_print(out, "]");
        break;
    case ARGUMENT_REGION:
        print_region(p, argument->region);
        break;
    default:
        text_print(out, "none");
    }
}

static bool is_identifier(const char *name)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    return *name > '9' && !name[strspn(name, letters)];
}

static void print_arguments(Printer *p, int count, const Argument *arguments, bool with_names)
{
    for (int i = 0; i < count; i++) {
        text_print(&p->body, "%s", comma(i));
        if (with_names) {
            const char *name = arguments[i].name ? arguments[i].name : "";
            if (is_identifier(name))
                text_print(&p->body, "%s", name);
            else
                print_string(&p->body, name);
            text_print(&p->body, "=");
        }
        print_argument(p, &arguments[i]);
    }
}

/* What follows the operands and belongs to one kind of node alone. */
static void print_own_attributes(Printer *p, const Node *node)
{
    Text *out = &p->body;
    const Attributes *a = &node->attributes;
    if (node->op == OP_REDUCE || node->op == OP_SCAN || a->combines)
        text_print(out, " by %s", element_info(a->element)->name);
    if (node->op == OP_REDUCE || a->axes) {
        text_print(out, " axes [");
        for (int axis = 0, count = 0; axis < MAX_RANK; axis++)
            if (a->axes >> axis & 1)
                text_print(out, "%s%d", comma(count++), axis);
        text_print(out, "]");
    }
    if (a->descending)
        text_print(out, " descending");
    if (node->op == OP_FRESH || node->op == OP_CONTIGUOUS)
        text_print(out, " format %s", format_words[a->format]);
    if (node->op == OP_FFT)
        text_print(out, " transform %s", fft_words[a->fft]);
    if (node->op == OP_FACTOR)
        text_print(out, " into %s", factor_words[a->factors]);
    if (node->op == OP_CHECK)
        text_print(out, " kind %s", check_words[a->check]);
}

static void print_primitive(Printer *p, const Node *node)
{
    Text *out = &p->body;
    const Attributes *a = &node->attributes;
    bool is_element = node->op == OP_ELEMENTWISE;
    text_print(out, "%s(", is_element ? element_info(a->element)->name : op_info(node->op)->name);
    for (int i = 0; i < node->operand_count; i++)
        print_value(p, comma(i), node->operands[i]);
    text_print(out, ")");
    print_own_attributes(p, node);
    if (a->name) {
        text_print(out, " name ");
        print_string(out, a->name);
    }
    if (a->argument_count) {
        text_print(out, " with (");
        print_arguments(p, a->argument_count, a->arguments, true);
        text_print(out, ")");
    }
    if (a->size)
        print_size(p, " size ", a->size);
    if (a->size_count)
        print_sizes(p, " sizes ", a->size_count, a->sizes);
    for (int i = 0; i < 2 && a->maps[i]; i++) {
        print_sizes(p, " at ", a->maps[i]->rank, a->maps[i]->index);
        if (a->maps[i]->condition)
            print_size(p, " where ", a->maps[i]->condition);
    }
    if (node->symbol_count)
        print_sizes(p, " defines ", node->symbol_count, node->symbols);
    for (int i = 0; i < node->region_count; i++) {
        text_print(out, " ");
        print_region(p, node->regions[i]);
    }
}

static void print_tile(Printer *p, const Value *value, const TileChoice *tile)
{
    begin_line(p);
    print_value(p, "tile ", value);
    if (tile->border)
        text_print(&p->body, " border %d", tile->border);
#define X(name, otherwise)       \
    if (tile->name != otherwise) \
        text_print(&p->body, " " #name " %d", tile->name);
    TILE_FIELDS(X)
#undef X
    text_print(&p->body, "%s%s\n", tile->note ? "  # " : "", tile->note ? tile->note : "");
}

static void print_node(Printer *p, const Node *node)
{
    Text *out = &p->body;
    const Attributes *a = &node->attributes;
    begin_line(p);
    if (node->op == OP_CONSTANT && !node->results[0]->placement.storage &&
        !node->results[0]->placement.has_order && !node->results[0]->placement.space)
        print_value(p, "", node->results[0]);
    else
        print_definitions(p, node->result_count, node->results);
    if (node->result_count)
        text_print(out, " = ");

    if (node->op == OP_CONSTANT) {
        text_print(out, "constant %s", declare_constant(p, a->constant));
    } else if (node->op == OP_FILL) {
        text_print(out, "fill ");
        print_scalar(out, node->results[0]->dtype, a->scalar);
    } else if (node->op == OP_CALL) {
        text_print(out, "call ");
        print_string(out, a->name);
        text_print(out, "(");
        print_arguments(p, a->argument_count, a->arguments, true);
        text_print(out, ")");
        if (a->size_count)
            print_sizes(p, " observed ", a->size_count, a->sizes);
    } else {
        print_primitive(p, node);
    }
    print_location(p, out, node->location);
    text_print(out, "\n");
    for (int i = 0; node->result_count && i < node->results[0]->placement.tiles.count; i++)
        print_tile(p, node->results[0], &node->results[0]->placement.tiles.items[i]);
}

static void print_scale(Text *out, const Port *port)
{
    if (port->scale == 0)
        return;
    text_print(out, " scale ");
    print_real(out, DTYPE_F32, port->scale);
    if (port->zero_point)
        text_print(out, " zero_point %d", port->zero_point);
}

static void print_function(Printer *p, const Function *function)
{
    Text *out = &p->body;
    p->value_count = 0;
    text_print(out, "function ");
    print_string(out, function->name);
    if (function->symbols.count)
        print_sizes(p, " symbols ", function->symbols.count, function->symbols.items);
    if (function->structure) {
        text_print(out, " structure ");
        print_string(out, function->structure);
    }
    text_print(out, " {\n");
    for (int i = 0; i < function->inputs.count; i++) {
        const Port *port = &function->inputs.items[i];
        print_value(p, "  input ", function->body->parameters.items[i]);
        text_print(out, " ");
        print_string(out, port->name);
        text_print(out, " %s ", port_words[port->kind]);
        print_type(p, function->body->parameters.items[i]);
        text_print(out, "%s", port->is_written ? " written" : "");
        if (port->position > i)
            text_print(out, " position %d", port->position);
        print_scale(out, port);
        text_print(out, "\n");
    }
    FOR_EACH_NODE (node, function->body)
        print_node(p, node);
    for (int i = 0; i < function->outputs.count; i++) {
        const Port *port = &function->outputs.items[i];
        text_print(out, "  output ");
        print_string(out, port->name);
        if (port->kind != PORT_TENSOR)
            text_print(out, " %s", port_words[port->kind]);
        print_scale(out, port);
        print_value(p, " ", function->body->yields.items[i]);
        text_print(out, "\n");
    }
    text_print(out, "}\n");
}

static void print_state(Printer *p, Text *out, const Program *program)
{
    for (int i = 0; i < program->state.count; i++)
        text_print(out, "%s%s", i ? ", " : "state [", declare_constant(p, program->state.items[i]));
    if (program->state.count)
        text_print(out, "] stamp %" PRId64 "\n", (int64_t)program->state_hash);
}

static const char *print_program(const Program *program, bool all_data, ConstantList *constants)
{
    Context *context = program->context;
    Printer p = {
        .context = context,
        .all_data = all_data,
        .locations = text_new(context),
        .constants = text_new(context),
        .body = text_new(context),
        .numbers = table_new(context),
        .location_numbers = table_new(context),
        .value_numbers = NEW_ARRAY(context, int, program->value_count),
        .depth = 1,
    };
    for (int i = 0; i < program->functions.count; i++)
        print_function(&p, program->functions.items[i]);

    Text symbols = text_new(context), state = text_new(context);
    for (int i = 0; i < p.symbols.count; i++)
        print_symbol(&p, &symbols, p.symbols.items[i]->symbol);
    print_state(&p, &state, program);
    *constants = p.declared;

    Text whole = text_new(context);
    text_print(&whole, "stage %s\n", stage_words[program->stage]);
    const Text *parts[] = {&p.locations, &symbols, &p.constants, &state, &p.body};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        text_append(&whole, parts[i]->data, parts[i]->length);
    return whole.data;
}

const char *program_text(const Program *program, bool all_data)
{
    return print_program(program, all_data, &(ConstantList){0});
}

const char *program_text_apart(const Program *program, ConstantList *constants)
{
    return print_program(program, false, constants);
}
