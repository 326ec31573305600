#include "ir/graph.h"
#include "support/text.h"

#include <string.h>

const OpInfo *op_info(Op op)
{
    static const OpInfo table[] = {
#define X(id, name, first, last, has_effect) {name, STAGE_##first, STAGE_##last, has_effect},
        OPS(X)
#undef X
    };
    return &table[op];
}

Program *program_new(Context *context)
{
    Program *program = NEW(context, Program);
    program->growth = 1;
    program->context = context;
    return program;
}

void program_place_state(Program *program, Constant *constant)
{
    enum { ALIGNMENT = 64 }; /* part of a stored format */
    constant->is_placed = true;
    constant->state_offset = program->state_bytes;
    program->state_bytes += round_up((int64_t)array_bytes(&constant->array), ALIGNMENT);
    PUSH(program->context, program->state, constant);
}

void program_apply_bounds(const Program *program)
{
    for (int i = 0; i < program->bounds.count; i++) {
        Bound bound = program->bounds.items[i];
        Size size = size_find_symbol(program->context, bound.name);
        Symbol *symbol = size && size->symbol->node ? size->symbol : NULL;
        for (; symbol; symbol = strcmp(symbol->label, bound.name) ? NULL : symbol->fellow) {
            symbol->cap = bound.most;
            symbol->cap_origin = CAP_GIVEN;
        }
    }
}

Function *function_new(Program *program, const char *name)
{
    Function *function = NEW(program->context, Function);
    function->name = name;
    function->body = region_new(program);
    PUSH(program->context, program->functions, function);
    return function;
}

Value *function_add_input(Program *program, Function *function, Port port, DType dtype, Shape shape)
{
    PUSH(program->context, function->inputs, port);
    return region_add_parameter(program, function->body, dtype, shape);
}

void function_add_output(Program *program, Function *function, Port port, Value *value)
{
    PUSH(program->context, function->outputs, port);
    PUSH(program->context, function->body->yields, value);
}

Region *region_new(Program *program)
{
    return NEW(program->context, Region);
}

static Value *value_new(Program *program, Node *node, DType dtype, Shape shape)
{
    Value *value = NEW(program->context, Value);
    *value = (Value){.id = program->value_count++, .node = node, .dtype = dtype, .shape = shape};
    return value;
}

Value *region_add_parameter(Program *program, Region *region, DType dtype, Shape shape)
{
    Value *value = value_new(program, NULL, dtype, shape);
    PUSH(program->context, region->parameters, value);
    return value;
}

/* A node's arrays keep no capacity: each is as long as the next power of two. */
static void *make_room(Program *program, void *items, int count)
{
    int capacity = count & (count - 1) ? count + 1 : count;
    return list_reserve(program->context, items, count, &capacity, sizeof(void *));
}

Node *node_new(Program *program, Op op, int operand_count, Value *const *operands)
{
    Node *node = NEW(program->context, Node);
    node->op = op;
    node->location = program->context->location;
    for (int i = 0; i < operand_count; i++)
        node_add_operand(program, node, operands[i]);
    return node;
}

Value *node_add_result(Program *program, Node *node, DType dtype, Shape shape)
{
    node->results = (Value **)make_room(program, (void *)node->results, node->result_count);
    return node->results[node->result_count++] = value_new(program, node, dtype, shape);
}

void node_add_operand(Program *program, Node *node, Value *operand)
{
    node->operands = (Value **)make_room(program, (void *)node->operands, node->operand_count);
    node->operands[node->operand_count++] = operand;
}

void node_add_symbol(Program *program, Node *node, Size symbol)
{
    node->symbols = (Size *)make_room(program, (void *)node->symbols, node->symbol_count);
    node->symbols[node->symbol_count++] = symbol;
    symbol->symbol->node = node;
    if (node->parent)
        symbol->symbol->region = node->parent;
}

void node_add_region(Node *node, Region *region)
{
    ASSERT(node->region_count < (int)COUNT_OF(node->regions));
    node->regions[node->region_count++] = region;
    region->owner = node;
}

void node_insert(Node *node, Region *region, Node *before)
{
    node->parent = region;
    node->next = before;
    node->previous = before ? before->previous : region->last;
    *(node->previous ? &node->previous->next : &region->first) = node;
    *(before ? &before->previous : &region->last) = node;
    for (int i = 0; i < node->symbol_count; i++)
        node->symbols[i]->symbol->region = region;
}

void node_remove(Node *node)
{
    *(node->previous ? &node->previous->next : &node->parent->first) = node->next;
    *(node->next ? &node->next->previous : &node->parent->last) = node->previous;
    node->parent = NULL;
}

static void visit_each(const Size *sizes, int count, void (*visit)(Size, void *), void *data)
{
    for (int i = 0; i < count; i++)
        if (sizes[i])
            visit(sizes[i], data);
}

void node_visit_sizes(const Node *node, void (*visit)(Size size, void *data), void *data)
{
    const Attributes *attributes = &node->attributes;
    visit_each(&attributes->size, 1, visit, data);
    visit_each(attributes->sizes, attributes->size_count, visit, data);
    for (size_t i = 0; i < COUNT_OF(attributes->maps) && attributes->maps[i]; i++) {
        visit_each(attributes->maps[i]->index, attributes->maps[i]->rank, visit, data);
        visit_each(&attributes->maps[i]->condition, 1, visit, data);
    }
    for (int i = 0; i < node->result_count; i++)
        visit_each(node->results[i]->shape.dims, node->results[i]->shape.rank, visit, data);
    for (int i = 0; i < node->region_count; i++)
        visit_each(node->regions[i]->sizes.items, node->regions[i]->sizes.count, visit, data);
}

void value_replace(Value *old, Value *replacement)
{
    if (value_resolve(replacement) != old)
        old->replacement = replacement;
}

Value *value_resolve(Value *value)
{
    while (value->replacement)
        value = value->replacement;
    return value;
}

static void resolve_arguments(int count, Argument *arguments)
{
    for (int i = 0; i < count; i++) {
        if (arguments[i].kind == ARGUMENT_VALUE)
            arguments[i].value = value_resolve(arguments[i].value);
        else if (arguments[i].kind == ARGUMENT_LIST)
            resolve_arguments(arguments[i].count, arguments[i].items);
        else if (arguments[i].kind == ARGUMENT_REGION)
            region_resolve(arguments[i].region);
    }
}

void node_resolve(Node *node)
{
    resolve_arguments(node->attributes.argument_count, node->attributes.arguments);
    for (int i = 0; i < node->operand_count; i++)
        node->operands[i] = value_resolve(node->operands[i]);
}

void region_resolve(Region *region)
{
    FOR_EACH_NODE (node, region) {
        node_resolve(node);
        for (int i = 0; i < node->region_count; i++)
            region_resolve(node->regions[i]);
    }
    for (int i = 0; i < region->yields.count; i++)
        region->yields.items[i] = value_resolve(region->yields.items[i]);
}

int value_result_index(const Value *result)
{
    int index = 0;
    while (result->node->results[index] != result)
        index++;
    return index;
}

const Array *value_array(const Value *value)
{
    if (!value_is(value, OP_CONSTANT) || value->node->attributes.constant->is_state)
        return NULL;
    return &value->node->attributes.constant->array;
}

Shape shape_of(int rank, const Size *dims)
{
    Shape shape = {0};
    for (int i = 0; i < rank; i++)
        shape_append(&shape, dims[i]);
    return shape;
}

Shape shape_from_ints(Context *context, int rank, const int64_t *dims)
{
    Shape shape = {0};
    for (int i = 0; i < rank; i++)
        shape_append(&shape, size_constant(context, dims[i]));
    return shape;
}

void shape_append(Shape *shape, Size dim)
{
    if (shape->rank == MAX_RANK)
        fail(dim->context, "a tensor needs more than %d axes, which is Ingot's limit", MAX_RANK);
    shape->dims[shape->rank++] = dim;
}

Size shape_count(Context *context, const Shape *shape)
{
    Size count = size_constant(context, 1);
    for (int i = 0; i < shape->rank; i++)
        count = size_mul(count, shape->dims[i]);
    return count;
}

bool shape_same(const Shape *a, const Shape *b)
{
    for (int i = 0; i < a->rank && i < b->rank; i++)
        if (a->dims[i] != b->dims[i])
            return false;
    return a->rank == b->rank;
}

bool shape_is_static(const Shape *shape)
{
    for (int i = 0; i < shape->rank; i++)
        if (!size_is_constant(shape->dims[i]))
            return false;
    return true;
}

bool shape_is_empty(const Shape *shape)
{
    for (int i = 0; i < shape->rank; i++)
        if (size_is(shape->dims[i], 0))
            return true;
    return false;
}

const char *shape_text(Context *context, const Shape *shape)
{
    Text text = text_new(context);
    text_print(&text, "[");
    for (int i = 0; i < shape->rank; i++)
        text_print(&text, "%s%s", i ? ", " : "", size_text(shape->dims[i]));
    text_print(&text, "]");
    return text.data;
}
