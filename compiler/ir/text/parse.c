/* Reads the text form by recursive descent. It checks only what building needs, and leaves the
 * rest to the verifier, which it runs last. */
#include "ir/text.h"

#include "ir/text/scanner.h"
#include "ir/text/words.h"
#include "ir/verify.h"

#include <limits.h>
#include <math.h>
#include <string.h>

typedef struct {
    Scanner *s;
    Context *context;
    Program *program;
    Table *values, *constants, *locations; /* by number */
    ConstantLoader load;
    void *load_data;
} Parser;

/* A result or a parameter, read before the value that it describes can be made. */
typedef struct {
    int64_t number;
    DType dtype;
    Shape shape;
    Placement placement;
} Definition;

static int64_t parse_number(Parser *p, char mark)
{
    scan_expect(p->s, mark);
    return scan_integer(p->s);
}

static void *parse_reference(Parser *p, const Table *table, char mark)
{
    int64_t number = parse_number(p, mark);
    void *found = table_get(table, &number, sizeof number);
    if (!found)
        scan_fail(p->s, "%c%lld is not defined", mark, (long long)number);
    return found;
}

static void define(Parser *p, Table *table, char mark, int64_t number, const void *object)
{
    if (table_get(table, &number, sizeof number))
        scan_fail(p->s, "%c%lld is defined twice", mark, (long long)number);
    table_set(table, &number, sizeof number, object);
}

static Value *parse_value(Parser *p)
{
    return parse_reference(p, p->values, '%');
}

static const Location *parse_location_use(Parser *p)
{
    return scan_peek(p->s) == '!' ? parse_reference(p, p->locations, '!') : NULL;
}

static Shape parse_shape(Parser *p)
{
    SizeList dims = scan_sizes(p->s);
    if (dims.count > MAX_RANK)
        scan_fail(p->s, "%d axes are more than the limit of %d", dims.count, MAX_RANK);
    Shape shape = {0};
    for (int i = 0; i < dims.count; i++)
        shape_append(&shape, dims.items[i]);
    return shape;
}

/* Up to MAX_RANK numbers that are not negative. */
static int parse_naturals(Parser *p, int64_t *items)
{
    Shape shape = parse_shape(p);
    for (int i = 0; i < shape.rank; i++) {
        if (!size_is_constant(shape.dims[i]) || shape.dims[i]->value < 0)
            scan_fail(p->s, "expected numbers that are not negative");
        items[i] = shape.dims[i]->value;
    }
    return shape.rank;
}

static Scalar parse_scalar(Parser *p, DType dtype)
{
    if (dtype_is_float(dtype))
        return scalar_from_double(dtype, scan_real(p->s));
    if (scan_accept_word(p->s, "true"))
        return scalar_from_int(dtype, 1);
    return scalar_from_int(dtype, scan_accept_word(p->s, "false") ? 0 : scan_integer(p->s));
}

static void parse_type(Parser *p, Definition *definition)
{
    Scanner *s = p->s;
    Placement *placement = &definition->placement;
    definition->dtype = scan_dtype(p->s);
    definition->shape = parse_shape(p);
    if (p->program->stage < STAGE_PURE)
        return;
    if (scan_accept_word(s, "algorithm"))
        placement->algorithm.kind =
            scan_choice(s, algorithm_words, "direct, banded, winograd, late_winograd or split");
    if (placement->algorithm.kind > ALGORITHM_BANDED)
        placement->algorithm.number = scan_integer_below(s, INT_MAX);
    if (scan_accept_word(s, "order")) {
        placement->has_order = true;
        scan_expect(s, '[');
        for (int i = 0; scan_more(s, i, ']'); i++) {
            if (i == definition->shape.rank)
                scan_fail(s, "the order has too many axes");
            placement->order[i] = (int8_t)scan_integer_below(s, definition->shape.rank);
        }
    }
    placement->is_ring = scan_accept_word(s, "ring");
    placement->storage = placement->is_ring
                             ? STORAGE_BAND
                             : (Storage)max_int(scan_accept_choice(s, storage_words), 0);
    if (scan_accept_word(s, "bands"))
        parse_naturals(p, placement->band);
    if (scan_accept_word(s, "carries"))
        parse_naturals(p, placement->carry);
    if (scan_accept_word(s, "shares"))
        placement->shares = parse_value(p);
    if (scan_accept_word(s, "in")) {
        placement->space = scan_choice(s, space_words, "a memory space");
        placement->offset = scan_integer(s);
        placement->arena = scan_accept_word(s, "of") ? scan_integer_below(s, INT_MAX) : 0;
    }
}

static Definition parse_definition(Parser *p)
{
    Definition definition = {.number = parse_number(p, '%'), .dtype = DTYPE_COUNT};
    if (scan_accept(p->s, ':'))
        parse_type(p, &definition);
    return definition;
}

static void define_value(Parser *p, const Definition *definition, Value *value)
{
    value->placement = definition->placement;
    define(p, p->values, '%', definition->number, value);
}

static void parse_node(Parser *p, Region *region);

/* After the word "region". */
static void parse_region(Parser *p, Region *region)
{
    Scanner *s = p->s;
    scan_enter(s);
    scan_expect(s, '(');
    for (int i = 0; scan_more(s, i, ')'); i++) {
        Definition d = parse_definition(p);
        define_value(p, &d, region_add_parameter(p->program, region, d.dtype, d.shape));
    }
    scan_expect(s, '{');
    for (scan_blank_lines(s); !scan_accept_word(s, "yield"); scan_blank_lines(s))
        parse_node(p, region);
    for (bool more = scan_peek(s) == '%'; more; more = scan_accept(s, ','))
        PUSH(p->context, region->yields, parse_value(p));
    if (scan_accept_word(s, "sizes"))
        region->sizes = scan_sizes(s);
    scan_blank_lines(s);
    scan_expect(s, '}');
    scan_leave(s);
}

static Argument parse_arguments(Parser *p, char closing);

static Argument parse_size_argument(Parser *p, ArgumentKind kind)
{
    scan_expect(p->s, '(');
    Size size = scan_size(p->s);
    scan_expect(p->s, ')');
    return (Argument){.kind = kind, .size = size};
}

static Argument parse_argument(Parser *p)
{
    static const char *const truths[] = {"false", "true", NULL};
    Scanner *s = p->s;
    if (scan_peek(s) == '%')
        return (Argument){.kind = ARGUMENT_VALUE, .value = parse_value(p)};
    if (scan_peek(s) == '"')
        return (Argument){.kind = ARGUMENT_STRING, .string = scan_string(s)};
    if (scan_accept(s, '['))
        return parse_arguments(p, ']');
    if (scan_sees_integer(s))
        return (Argument){.kind = ARGUMENT_INT, .size = size_constant(p->context, scan_integer(s))};
    if (scan_accept_word(s, "none"))
        return (Argument){.kind = ARGUMENT_NONE};
    int truth = scan_accept_choice(s, truths);
    if (truth >= 0)
        return (Argument){.kind = ARGUMENT_BOOL, .size = size_constant(p->context, truth)};
    if (scan_accept_word(s, "int"))
        return parse_size_argument(p, ARGUMENT_INT);
    if (scan_accept_word(s, "bool"))
        return parse_size_argument(p, ARGUMENT_BOOL);
    if (scan_accept_word(s, "region")) {
        Argument argument = {.kind = ARGUMENT_REGION, .region = region_new(p->program)};
        parse_region(p, argument.region);
        return argument;
    }
    if (scan_accept_word(s, "complex")) {
        scan_expect(s, '(');
        Argument argument = {.kind = ARGUMENT_COMPLEX_NUMBER, .real = scan_real(s)};
        scan_expect(s, ',');
        argument.imaginary = scan_real(s);
        scan_expect(s, ')');
        return argument;
    }
    return (Argument){.kind = ARGUMENT_FLOAT, .real = scan_real(s)};
}

/* After the opening mark. Those in parentheses have names. */
static Argument parse_arguments(Parser *p, char closing)
{
    Scanner *s = p->s;
    LIST(Argument) items = {0};
    scan_enter(s);
    while (scan_more(s, items.count, closing)) {
        const char *name = NULL;
        if (closing == ')') {
            name = scan_peek(s) == '"' ? scan_string(s) : scan_word(s);
            scan_expect(s, '=');
        }
        PUSH(p->context, items, parse_argument(p));
        items.items[items.count - 1].name = name;
    }
    scan_leave(s);
    return (Argument){.kind = ARGUMENT_LIST, .count = items.count, .items = items.items};
}

static void parse_named_arguments(Parser *p, Attributes *a)
{
    scan_expect(p->s, '(');
    Argument list = parse_arguments(p, ')');
    a->argument_count = list.count;
    a->arguments = list.items;
}

static void parse_size_list(Parser *p, Attributes *a)
{
    SizeList sizes = scan_sizes(p->s);
    a->size_count = sizes.count;
    a->sizes = sizes.items;
}

static void parse_own_attributes(Parser *p, Node *node)
{
    Scanner *s = p->s;
    Attributes *a = &node->attributes;
    if (scan_accept_word(s, "by")) {
        a->element = scan_accept_element(p->s);
        a->combines = node->op == OP_SCATTER;
        if (a->element == ELEMENT_COUNT)
            scan_fail(s, "expected an elementwise operation");
    }
    if (scan_accept_word(s, "axes")) {
        scan_expect(s, '[');
        for (int i = 0; scan_more(s, i, ']'); i++)
            a->axes |= 1U << scan_integer_below(s, MAX_RANK);
    }
    a->descending = scan_accept_word(s, "descending");
    if (scan_accept_word(s, "format"))
        a->format = scan_choice(s, format_words, "a memory format");
    if (scan_accept_word(s, "transform"))
        a->fft = scan_choice(s, fft_words, "a kind of transform");
    if (scan_accept_word(s, "into"))
        a->factors = scan_choice(s, factor_words, "a kind of factorization");
    if (scan_accept_word(s, "kind"))
        a->check = scan_choice(s, check_words, "a kind of check");
}

/* Lets the sizes that follow use the axes of `shape`, and then `extra`, as indices. */
static void open_slots(Parser *p, const Shape *shape, int extra_count, const Size *extra)
{
    Size *slots = NEW_ARRAY(p->context, Size, shape->rank + extra_count);
    for (int i = 0; i < shape->rank + extra_count; i++)
        slots[i] = i < shape->rank ? shape->dims[i] : extra[i - shape->rank];
    p->s->slots = slots;
    p->s->slot_count = shape->rank + extra_count;
}

static void parse_indexing(Parser *p, Node *node, const Shape *result)
{
    Scanner *s = p->s;
    Attributes *a = &node->attributes;
    if (scan_accept_word(s, "size")) {
        if (node->op == OP_IOTA)
            open_slots(p, result, 0, NULL);
        a->size = scan_size(s);
        s->slot_count = 0;
    }
    if (scan_accept_word(s, "sizes"))
        parse_size_list(p, a);
    bool is_scatter = node->op == OP_SCATTER && node->operand_count > 1;
    for (int i = 0; i < 2 && scan_accept_word(s, "at"); i++) {
        open_slots(p, is_scatter ? &node->operands[1]->shape : result, a->size_count, a->sizes);
        Shape index = parse_shape(p);
        Map *map = NEW(p->context, Map);
        map->rank = index.rank;
        memcpy(map->index, index.dims, sizeof map->index);
        if (scan_accept_word(s, "where"))
            map->condition = scan_size(s);
        a->maps[i] = map;
        s->slot_count = 0;
    }
}

static void parse_primitive(Parser *p, Node *node, const Shape *result)
{
    Scanner *s = p->s;
    scan_expect(s, '(');
    while (scan_more(s, node->operand_count, ')'))
        node_add_operand(p->program, node, parse_value(p));
    parse_own_attributes(p, node);
    if (scan_accept_word(s, "name"))
        node->attributes.name = scan_string(s);
    if (scan_accept_word(s, "with"))
        parse_named_arguments(p, &node->attributes);
    parse_indexing(p, node, result);
    SizeList symbols = scan_accept_word(s, "defines") ? scan_sizes(s) : (SizeList){0};
    while (node->region_count < 2 && scan_accept_word(s, "region")) {
        Region *region = region_new(p->program);
        node_add_region(node, region);
        parse_region(p, region);
    }
    for (int i = 0; i < symbols.count; i++) {
        if (symbols.items[i]->kind != SIZE_SYMBOL)
            scan_fail(s, "a node can define only symbols");
        node_add_symbol(p->program, node, symbols.items[i]);
        bool is_counter = node->op == OP_LOOP && node->region_count;
        symbols.items[i]->symbol->region = is_counter ? node->regions[0] : node->parent;
    }
}

static Node *parse_op(Parser *p)
{
    Op op = 0;
    while (op < OP_COUNT && !scan_accept_word(p->s, op_info(op)->name))
        op++;
    ElementOp element = op == OP_COUNT ? scan_accept_element(p->s) : 0;
    if (element == ELEMENT_COUNT)
        scan_fail(p->s, "expected an operation");
    Node *node = node_new(p->program, op == OP_COUNT ? OP_ELEMENTWISE : op, 0, NULL);
    node->attributes.element = element;
    return node;
}

/* After the word "tile". Whether it suits the value is for choose_tiles() to say. */
static void parse_tile(Parser *p)
{
    enum { LARGEST = 1 << 16 };
#define X(name, otherwise) #name,
    static const char *const words[] = {"border", TILE_FIELDS(X) NULL};
#undef X
#define X(name, otherwise) .name = otherwise,
    TileChoice tile = {TILE_FIELDS(X)};
#undef X
#define X(name, otherwise) &tile.name,
    int *fields[] = {&tile.border, TILE_FIELDS(X)};
#undef X
    scan_peek(p->s);
    const char *start = p->s->at;
    Placement *placement = &parse_value(p)->placement;
    tile.label = format_string(p->context, "%.*s", (int)(p->s->at - start), start);
    while (!scan_accept(p->s, '\n')) {
        int field = scan_choice(p->s, words, "a field of a tile, such as lanes, vectors or rows");
        *fields[field] = scan_integer_below(p->s, LARGEST);
    }
    for (int i = 0; i < placement->tiles.count; i++)
        if (placement->tiles.items[i].border == tile.border)
            scan_fail(p->s, "the tile on the line before is given twice");
    PUSH(p->context, placement->tiles, tile);
}

static void parse_node(Parser *p, Region *region)
{
    Scanner *s = p->s;
    if (p->program->stage >= STAGE_FUSED && scan_accept_word(s, "tile")) {
        parse_tile(p);
        return;
    }
    LIST(Definition) results = {0};
    for (bool more = scan_peek(s) == '%'; more; more = scan_accept(s, ','))
        PUSH(p->context, results, parse_definition(p));
    if (results.count)
        scan_expect(s, '=');

    Node *node = parse_op(p);
    Attributes *a = &node->attributes;
    node_insert(node, region, NULL);
    if (node->op == OP_CALL) {
        a->name = scan_string(s);
        parse_named_arguments(p, a);
        if (scan_accept_word(s, "observed"))
            parse_size_list(p, a);
    } else if (node->op == OP_CONSTANT && results.count == 1) {
        a->constant = parse_reference(p, p->constants, '@');
        const Array *array = &a->constant->array;
        results.items[0].dtype = array->dtype;
        results.items[0].shape = shape_from_ints(p->context, array->rank, array->dims);
    } else if (node->op == OP_FILL && results.count == 1 && results.items[0].dtype != DTYPE_COUNT) {
        a->scalar = parse_scalar(p, results.items[0].dtype);
    } else {
        parse_primitive(p, node, results.count ? &results.items[0].shape : &(Shape){0});
    }
    node->location = parse_location_use(p);
    for (int i = 0; i < results.count; i++) {
        const Definition *d = &results.items[i];
        define_value(p, d, node_add_result(p->program, node, d->dtype, d->shape));
    }
    scan_expect(s, '\n');
}

typedef struct {
    Context *context;
    Function *function;
    Table *seen;
} SymbolFinder;

static void add_function_symbol(Size leaf, void *data)
{
    SymbolFinder *finder = data;
    if (table_get_pointer(finder->seen, leaf))
        return;
    table_set_pointer(finder->seen, leaf, leaf);
    PUSH(finder->context, finder->function->symbols, leaf);
}

static void parse_scale(Parser *p, Port *port)
{
    if (!scan_accept_word(p->s, "scale"))
        return;
    port->scale = (float)scan_real(p->s);
    if (!isfinite(port->scale))
        fail(p->program->context, "the scale of '%s' is not finite", port->name);
    port->zero_point = scan_accept_word(p->s, "zero_point") ? (int32_t)scan_integer(p->s) : 0;
}

static void parse_input(Parser *p, SymbolFinder *finder)
{
    Definition d = {.number = parse_number(p, '%')};
    Port port = {.name = scan_string_or_none(p->s)};
    port.kind = scan_choice(p->s, port_words, "tensor, complex, int, float or bool");
    parse_type(p, &d);
    port.is_written = scan_accept_word(p->s, "written");
    port.position = scan_accept_word(p->s, "position") ? scan_integer_below(p->s, INT_MAX)
                                                       : finder->function->inputs.count;
    parse_scale(p, &port);
    for (int axis = 0; axis < d.shape.rank; axis++)
        size_visit_leaves(d.shape.dims[axis], add_function_symbol, finder);
    define_value(p, &d, function_add_input(p->program, finder->function, port, d.dtype, d.shape));
}

static void parse_output(Parser *p, Function *function)
{
    Port port = {.name = scan_string_or_none(p->s)};
    port.kind = (PortKind)max_int(scan_accept_choice(p->s, port_words), 0);
    parse_scale(p, &port);
    function_add_output(p->program, function, port, parse_value(p));
}

static void parse_function(Parser *p)
{
    Scanner *s = p->s;
    Function *function = function_new(p->program, scan_string(s));
    SymbolFinder finder = {p->context, function, table_new(p->context)};
    p->values = table_new(p->context);
    SizeList symbols = scan_accept_word(s, "symbols") ? scan_sizes(s) : (SizeList){0};
    for (int i = 0; i < symbols.count; i++)
        size_visit_leaves(symbols.items[i], add_function_symbol, &finder);
    if (scan_accept_word(s, "structure"))
        function->structure = scan_string(s);
    scan_expect(s, '{');
    for (scan_blank_lines(s); !scan_accept(s, '}'); scan_blank_lines(s)) {
        if (scan_accept_word(s, "input"))
            parse_input(p, &finder);
        else if (scan_accept_word(s, "output"))
            parse_output(p, function);
        else
            parse_node(p, function->body);
    }
}

static void parse_symbol(Parser *p)
{
    Scanner *s = p->s;
    const char *name = scan_word(s);
    if (table_get_string(s->symbols, name))
        scan_fail(s, "the size '%s' is declared twice", name);
    Range range;
    scan_expect(s, '[');
    range.low = scan_accept_word(s, "-inf") ? INT64_MIN : scan_integer(s);
    scan_expect(s, ',');
    range.high = scan_accept_word(s, "inf") ? INT64_MAX : scan_integer(s);
    scan_expect(s, ']');
    if (range.low > range.high)
        scan_fail(s, "the size '%s' has an empty range", name);

    Size size = size_symbol(p->context, name, range);
    Symbol *symbol = size->symbol;
    symbol->has_example = scan_accept_word(s, "example");
    if (symbol->has_example)
        symbol->example = scan_integer(s);
    if (scan_accept_word(s, "cap")) {
        symbol->cap = max_int(scan_integer(s), 0);
        symbol->cap_origin = scan_accept_word(s, "guessed") ? CAP_GUESSED : CAP_GIVEN;
        if (scan_accept_word(s, "observed")) {
            symbol->cap_origin = CAP_PROVISIONAL;
            symbol->observed = max_int(scan_integer(s), 0);
        }
        symbol->is_capped = scan_accept_word(s, "enforced");
    }
    symbol->is_implied = p->program->stage > STAGE_CALLS && scan_accept_word(s, "implied");
    if (p->program->stage > STAGE_CALLS && scan_accept_word(s, "label"))
        symbol->label = scan_word(s);
    if (p->program->stage > STAGE_CALLS && scan_accept_word(s, "limit"))
        symbol->limit = scan_size(s);
    symbol->location = parse_location_use(p);
    table_set_string(s->symbols, name, size);
}

static void parse_location(Parser *p)
{
    Location *location = NEW(p->context, Location);
    define(p, p->locations, '!', parse_number(p, '!'), location);
    location->file = scan_string_or_none(p->s);
    location->line = scan_integer_below(p->s, INT_MAX);
    location->code = scan_string_or_none(p->s);
    location->module = scan_string_or_none(p->s);
}

/* The product of the dims, which must not overflow even with the zeros left out. */
static int64_t checked_count(Parser *p, const Array *array)
{
    int64_t bytes = dtype_bytes(array->dtype);
    for (int axis = 0; axis < array->rank; axis++)
        if (__builtin_mul_overflow(bytes, max_int(array->dims[axis], 1), &bytes))
            scan_fail(p->s, "a constant is too large");
    return array_count(array);
}

static void parse_elements(Parser *p, Array *array, int64_t count)
{
    Scanner *s = p->s;
    if (count > s->end - s->at)
        scan_fail(s, "a constant has fewer elements than its shape");
    *array = array_new(p->context, array->dtype, array->rank, array->dims);
    scan_expect(s, '[');
    int64_t i = 0;
    for (; scan_more(s, i, ']'); i++) {
        if (i == count)
            scan_fail(s, "a constant has more elements than its shape");
        scalar_store(array->dtype, array->data, i, parse_scalar(p, array->dtype));
    }
    if (i < count)
        scan_fail(s, "a constant has fewer elements than its shape");
}

static void parse_constant(Parser *p)
{
    Scanner *s = p->s;
    Constant *constant = NEW(p->context, Constant);
    Array *array = &constant->array;
    int64_t number = parse_number(p, '@');
    define(p, p->constants, '@', number, constant);
    if (scan_peek(s) == '"' || scan_peek(s) == 'n')
        constant->name = scan_string_or_none(s);
    array->dtype = scan_dtype(p->s);
    array->rank = parse_naturals(p, array->dims);
    int64_t count = checked_count(p, array);
    if (scan_accept_word(s, "strides")) {
        int64_t *strides = NEW_ARRAY(p->context, int64_t, MAX_RANK);
        if (parse_naturals(p, strides) != array->rank)
            scan_fail(s, "a constant needs one stride for each axis");
        constant->strides = strides;
    }
    constant->is_state = scan_accept_word(s, "state");
    constant->is_packed = scan_accept_word(s, "packed");
    constant->is_sparse = p->program->stage >= STAGE_PURE && scan_accept_word(s, "sparse");
    if (constant->is_sparse &&
        (array->rank != 2 || !count ||
         (array->dtype != DTYPE_F32 && dtype_kind(array->dtype) != KIND_SIGNED)))
        scan_fail(s, "only a matrix of f32 or of signed integers can be sparse");
    if (scan_accept(s, '='))
        parse_elements(p, array, count);
    else if (p->load)
        p->load(p->context, number, constant, p->load_data);
    else
        scan_fail(s, "a constant has no data. --dump-to writes a program with all of it");
}

static void parse_state(Parser *p)
{
    scan_expect(p->s, '[');
    for (int i = 0; scan_more(p->s, i, ']'); i++) {
        Constant *constant = parse_reference(p, p->constants, '@');
        if (!constant->is_state || constant->is_placed)
            scan_fail(p->s, "the state lists only constants that are state, each once");
        program_place_state(p->program, constant);
    }
    scan_expect_word(p->s, "stamp");
    p->program->state_hash = (uint64_t)scan_integer(p->s);
}

Program *program_parse(Context *context, const char *text, size_t length, ConstantLoader load,
                       void *data)
{
    Scanner scanner = scanner_new(context, text, length);
    Scanner *s = &scanner;
    Parser p = {.s = s,
                .context = context,
                .program = program_new(context),
                .constants = table_new(context),
                .locations = table_new(context),
                .load = load,
                .load_data = data};
    scan_blank_lines(s);
    scan_expect_word(s, "stage");
    p.program->stage = scan_choice(s, stage_words, "the name of a stage");
    for (scan_blank_lines(s); s->at < s->end; scan_blank_lines(s)) {
        if (scan_accept_word(s, "symbol"))
            parse_symbol(&p);
        else if (scan_accept_word(s, "location"))
            parse_location(&p);
        else if (scan_accept_word(s, "constant"))
            parse_constant(&p);
        else if (p.program->stage >= STAGE_PURE && scan_accept_word(s, "state"))
            parse_state(&p);
        else if (scan_accept_word(s, "function"))
            parse_function(&p);
        else
            scan_fail(s, "expected a symbol, a location, a constant or a function");
    }
    const char *problem = program_verify(p.program);
    if (problem)
        fail(context, "the graph is not valid: %s", problem);
    return p.program;
}
