/* Builds what depends on the run: sizes read from data, checks, branches and loops. */
#include "ir/builder.h"
#include "ir/scopes.h"

Size ir_read(Builder *b, Value *x, Range range)
{
    /* Users bound items by name, so the flags of checks must not shift their numbers. */
    Size symbol = ir_read_named(b, x, range, x->dtype == DTYPE_BOOL ? "flag" : "item");
    if (x->dtype != DTYPE_BOOL)
        size_label_from_code(symbol);
    return symbol;
}

Size ir_read_named(Builder *b, Value *x, Range range, const char *name)
{
    if (x->dtype == DTYPE_BOOL)
        range = (Range){max_int(range.low, 0), min_int(range.high, 1)};
    x = ir_cast(b, ir_reshape(b, x, (Shape){0}), DTYPE_I64);
    Size symbol = size_symbol(b->context, name, range);
    symbol->symbol->location = b->context->location;
    node_add_symbol(b->program, ir_node(b, OP_READ, 1, &x, (Attributes){0}), symbol);
    return symbol;
}

bool ir_size_needs_name(Size size)
{
    enum { MOST_TERMS = 8 };
    return size->kind == SIZE_SUM && size->count > MOST_TERMS;
}

Size ir_name_size(Builder *b, Size size)
{
    if (!ir_size_needs_name(size))
        return size;
    Size name = ir_read(b, ir_from_size(b, size), size_range(size));
    Symbol *symbol = name->symbol;
    int64_t cap = size_capped_range(size).high;
    symbol->cap = cap < symbol->range.high ? max_int(cap, 1) : 0;
    symbol->has_example = size_example(size, &symbol->example);
    return name;
}

/* Narrows a symbol by a condition of the form symbol >= k or symbol <= k, where that is sure to be
 * checked whenever the symbol is defined. */
static void narrow_by(Builder *b, Size condition)
{
    if (condition->kind != SIZE_NONNEGATIVE)
        return;
    Size size = condition->operands[0];
    bool is_sum = size->kind == SIZE_SUM;
    Size symbol = is_sum && size->count == 1 ? size->operands[0] : size;
    if (symbol->kind != SIZE_SYMBOL ||
        (symbol->symbol->region ? symbol->symbol->region != b->region : b->region->owner != NULL))
        return;
    int64_t offset = is_sum ? size->value : 0;
    if (is_sum && size->coefficients[0] < 0)
        size_narrow(symbol, (Range){INT64_MIN, offset});
    else if (offset != INT64_MIN)
        size_narrow(symbol, (Range){-offset, INT64_MAX});
}

void ir_refute(Builder *b, CheckKind kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *message = format_string_list(b->context, format, arguments);
    va_end(arguments);
    Attributes check = {.size = ir_size(b, 0), .check = kind, .name = message};
    if (b->region->ends_at_failure)
        b->region->failure = ir_node(b, OP_CHECK, 0, NULL, check);
    fail(b->context, "%s", message);
}

void ir_check(Builder *b, Size condition, CheckKind kind, const char *format, ...)
{
    Truth truth = size_truth(condition);
    if (truth == PROVED)
        return;
    va_list arguments;
    va_start(arguments, format);
    const char *message = format_string_list(b->context, format, arguments);
    va_end(arguments);
    if (truth == REFUTED && (!b->region->owner || b->region->ends_at_failure))
        ir_refute(b, kind, "%s", message);

    /* A narrowed symbol fails as a size out of bounds, so other kinds keep their own check. */
    if (kind == CHECK_SIZE_BOUND || (kind == CHECK_ASSERTION && !b->region->is_attempt)) {
        int count = condition->kind == SIZE_PRODUCT ? condition->count : 1;
        for (int i = 0; i < count; i++)
            narrow_by(b, condition->kind == SIZE_PRODUCT ? condition->operands[i] : condition);
        if (size_truth(condition) == PROVED)
            return;
    }
    ir_node(b, OP_CHECK, 0, NULL, (Attributes){.size = condition, .check = kind, .name = message});
}

void ir_check_all(Builder *b, Value *condition, CheckKind kind, const char *message)
{
    if (value_is(condition, OP_FILL) && condition->node->attributes.scalar.integer)
        return;
    Value *all = ir_reduce(b, ELEMENT_MIN, condition, (1U << condition->shape.rank) - 1);
    Size holds = ir_read(b, all, (Range){0, 1});
    ir_node(b, OP_CHECK, 0, NULL, (Attributes){.size = holds, .check = kind, .name = message});
}

void ir_require_equal(Builder *b, Size x, Size y, const char *what)
{
    if (x != y)
        ir_check(b, size_equal(x, y), CHECK_SIZE_MISMATCH, "%s must be equal, but are %s and %s",
                 what, size_text(x), size_text(y));
}

bool ir_decide(Builder *b, Size condition, bool usual, const char *question)
{
    Truth truth = size_truth(condition);
    if (truth != UNKNOWN)
        return truth == PROVED;
    int64_t example;
    bool answer = size_example(condition, &example) ? example != 0 : usual;
    ir_check(b, answer ? condition : size_not(condition), CHECK_PATH,
             "the library was compiled for the answer \"%s\" to: %s", answer ? "yes" : "no",
             question);
    return answer;
}

Node *ir_if_begin(Builder *b, Size condition)
{
    Node *node = ir_node(b, OP_IF, 0, NULL, (Attributes){.size = condition});
    node_add_region(node, region_new(b->program));
    node_add_region(node, region_new(b->program));
    return node;
}

/* What each side knows of its size, given its condition. */
static Range range_on_sides(const Node *node, const Size *sizes, Range (*range_of)(Size))
{
    Range both = {INT64_MAX, INT64_MIN};
    for (int side = 0; side < 2; side++) {
        Size condition = node->attributes.size;
        Assumption assumption = size_assume(side ? size_not(condition) : condition);
        Range range = range_of(sizes[side]);
        size_retract(&assumption);
        both = (Range){min_int(both.low, range.low), max_int(both.high, range.high)};
    }
    return both;
}

static Size add_merged_symbol(Builder *b, Node *node, Size x, Size y)
{
    Size sizes[] = {x, y};
    Size merged = size_symbol(b->context, "size", range_on_sides(node, sizes, size_range));
    Symbol *symbol = merged->symbol;
    symbol->location = b->context->location;
    Size most[] = {size_bound_outside(x, node, false), size_bound_outside(y, node, false)};
    if (most[0] && most[1])
        symbol->limit = size_max(most[0], most[1]);
    int64_t cap = range_on_sides(node, sizes, size_capped_range).high, taken;
    if (cap < symbol->range.high)
        symbol->cap = max_int(cap, 1);
    if (size_example(node->attributes.size, &taken))
        symbol->has_example = size_example(taken ? x : y, &symbol->example);
    /* One side may broadcast where the other does not. Allowing for that costs speed, so an example
     * that takes the longer side is trusted. */
    symbol->starts_as_one =
        (size_is(x, 1) || size_is(y, 1)) && (!symbol->has_example || symbol->example == 1);
    PUSH(b->context, node->regions[0]->sizes, x);
    PUSH(b->context, node->regions[1]->sizes, y);
    node_add_symbol(b->program, node, merged);
    return merged;
}

/* Sizes that are the same distance apart on both sides stay so. */
Size ir_if_merge_size(Builder *b, Node *node, Size x, Size y)
{
    if (x == y)
        return x;
    for (int i = 0; i < node->symbol_count; i++) {
        Size p = node->regions[0]->sizes.items[i], q = node->regions[1]->sizes.items[i];
        if (p == x && q == y)
            return node->symbols[i];
        if (size_is_constant(x) && size_is_constant(y))
            continue; /* they may be far enough apart to overflow */
        Size gap = size_sub(x, p);
        if (size_is_constant(gap) && gap == size_sub(y, q))
            return size_add(node->symbols[i], gap);
    }
    return add_merged_symbol(b, node, x, y);
}

Value *ir_if_merge_value(Builder *b, Node *node)
{
    const Value *x = node->regions[0]->yields.items[node->result_count];
    const Value *y = node->regions[1]->yields.items[node->result_count];
    if (x->dtype != y->dtype || x->shape.rank != y->shape.rank)
        fail(b->context, "its branches must agree in type and rank, but give %s%s and %s%s",
             dtype_user_name(x->dtype), shape_text(b->context, &x->shape),
             dtype_user_name(y->dtype), shape_text(b->context, &y->shape));
    Shape shape = x->shape;
    for (int k = 0; k < shape.rank; k++) {
        shape.dims[k] = ir_if_merge_size(b, node, x->shape.dims[k], y->shape.dims[k]);
        if (shape.dims[k]->kind == SIZE_SYMBOL && shape.dims[k]->symbol->node == node)
            size_narrow(shape.dims[k], (Range){0, INT64_MAX});
    }
    return node_add_result(b->program, node, x->dtype, shape);
}

void ir_if_finish(Builder *b, Node *node)
{
    if (node->regions[0]->yields.count != node->regions[1]->yields.count)
        fail(b->context, "its two branches give different numbers of results");
    while (node->result_count < node->regions[0]->yields.count)
        ir_if_merge_value(b, node);
}

Node *ir_loop_begin_named(Builder *b, Size limit, Value *go, const char *counter_name)
{
    go = ir_reshape(b, go, (Shape){0});
    Node *node = ir_node(b, OP_LOOP, 1, &go, (Attributes){.size = limit});
    node_add_region(node, region_new(b->program));
    int64_t most = limit ? size_range(limit).high : INT64_MAX;
    Size counter = size_symbol(b->context, counter_name,
                               (Range){0, most == INT64_MAX ? most : max_int(most, 1) - 1});
    if (limit && !size_is_constant(limit))
        counter->symbol->limit = size_add_int(limit, -1);
    counter->symbol->has_example = true;
    node_add_symbol(b->program, node, counter);
    return node;
}

Node *ir_loop_begin(Builder *b, Size limit, Value *go, int carried_count, Value *const *carried)
{
    Node *node = ir_loop_begin_named(b, limit, go, "step");
    for (int i = 0; i < carried_count; i++) {
        node_add_operand(b->program, node, carried[i]);
        region_add_parameter(b->program, node->regions[0], carried[i]->dtype, carried[i]->shape);
    }
    return node;
}

void ir_loop_finish(Builder *b, Node *node)
{
    Region *body = node->regions[0];
    Builder inner = builder_at_end(b->program, body);
    if (body->yields.count != node->operand_count)
        fail(b->context, "its body takes %d values, but gives %d", node->operand_count - 1,
             body->yields.count - 1);
    body->yields.items[0] = ir_reshape(&inner, body->yields.items[0], (Shape){0});
    for (int i = 1; i < node->operand_count; i++) {
        const Value *first = node->operands[i];
        Value **next = &body->yields.items[i];
        if ((*next)->dtype != first->dtype || (*next)->shape.rank != first->shape.rank)
            fail(b->context, "a value that it carries starts as %s%s, but becomes %s%s",
                 dtype_user_name(first->dtype), shape_text(b->context, &first->shape),
                 dtype_user_name((*next)->dtype), shape_text(b->context, &(*next)->shape));
        for (int k = 0; k < first->shape.rank; k++)
            ir_require_equal(&inner, first->shape.dims[k], (*next)->shape.dims[k],
                             "the sizes of a value before and after a step of a loop");
        Map same = map_identity(&first->shape);
        *next = ir_map(&inner, *next, first->shape, &same);
        node_add_result(b->program, node, first->dtype, first->shape);
    }
}
