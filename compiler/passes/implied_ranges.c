/* Works out what a function's checks and arithmetic imply about the sizes that it reads from data.
 *
 * Intervals flow forwards through tensors, so that the sum of a mask is at most its length. A check
 * then shaves each of its symbols: it supposes that the symbol is at least H, and searches for the
 * least H at which interval arithmetic refutes the check. That sees through any min, max or
 * division without a rule to invert it. What is learnt of a symbol flows back to the tensor that it
 * was read from, and forwards again in the next round. */
#include "ir/interval.h"
#include "passes/bound.h"
#include "support/table.h"

enum { ROUNDS = 3, LONGEST_CHAIN = 16, LARGEST_SCANNED_CONSTANT = 4096 };

typedef struct {
    Size symbol;
    Range range;
} Supposition;

typedef LIST(Supposition) SuppositionList;

typedef struct {
    Context *context;
    Interval *elements;   /* by value id: what holds of every element */
    SuppositionList undo; /* the ranges to put back */
    Table *implied;
    Table *read_from; /* from a symbol to the value */
} Analysis;

static const Interval is_true = {1, 1}, is_false = {0, 0};

static Interval intersect(Interval a, Interval b)
{
    return (Interval){fmax(a.low, b.low), fmin(a.high, b.high)};
}

static Interval unite(Interval a, Interval b)
{
    return (Interval){fmin(a.low, b.low), fmax(a.high, b.high)};
}

static Range unite_ranges(Range a, Range b)
{
    return (Range){min_int(a.low, b.low), max_int(a.high, b.high)};
}

/* False if no value would be left. */
static bool suppose(Analysis *a, Size symbol, Range range)
{
    Range old = symbol->symbol->range;
    range = (Range){max_int(range.low, old.low), min_int(range.high, old.high)};
    if (range.low <= range.high && (range.low > old.low || range.high < old.high))
        PUSH(a->context, a->undo, (Supposition){symbol, size_suppose(symbol, range)});
    return range.low <= range.high;
}

static void undo_to(Analysis *a, int mark)
{
    while (a->undo.count > mark) {
        Supposition last = a->undo.items[--a->undo.count];
        size_suppose(last.symbol, last.range);
    }
}

static Interval elements_of(const Analysis *a, const Value *value)
{
    Interval known = a->elements[value->id];
    return value->dtype == DTYPE_BOOL ? intersect(known, (Interval){0, 1}) : known;
}

static Interval of_constant(const Array *array)
{
    if (!array || array_count(array) < 1 || array_count(array) > LARGEST_SCANNED_CONSTANT)
        return INTERVAL_ANY;
    Interval all = {INFINITY, -INFINITY};
    for (int64_t i = 0; i < array_count(array); i++) {
        double x = scalar_to_double(array->dtype, scalar_load(array->dtype, array->data, i));
        all = unite(all, (Interval){x, x});
    }
    return all;
}

static Interval of_elementwise(const Analysis *a, const Node *node)
{
    ElementOp op = node->attributes.element;
    Interval x = elements_of(a, node->operands[0]);
    Interval last = elements_of(a, node->operands[node->operand_count - 1]);
    if (op == ELEMENT_SELECT)
        return unite(elements_of(a, node->operands[1]), last);
    return op == ELEMENT_CAST ? x : interval_apply(op, x, last);
}

static Interval of_accumulation(const Node *node, Interval x, uint32_t axes)
{
    ElementOp op = node->attributes.element;
    if (op != ELEMENT_ADD)
        return op == ELEMENT_MUL ? INTERVAL_ANY : x;
    const Shape *shape = &node->operands[0]->shape;
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (axes >> axis & 1)
            count *= fmax(interval_from_range(size_range(shape->dims[axis])).high, 1);
    return (Interval){x.low < 0 ? count * x.low : 0, x.high > 0 ? count * x.high : 0};
}

static Interval of_result(const Analysis *a, const Node *node)
{
    const Attributes *attributes = &node->attributes;
    const Value *result = node->results[0],
                *first = node->operand_count ? node->operands[0] : result;
    Interval x = elements_of(a, first);
    switch (node->op) {
    case OP_CONSTANT:
        return of_constant(value_array(result));
    case OP_FILL: {
        double number = scalar_to_double(result->dtype, attributes->scalar);
        return (Interval){number, number};
    }
    case OP_IOTA:
        return interval_from_range(size_range(attributes->size));
    case OP_ELEMENTWISE:
        return of_elementwise(a, node);
    case OP_MAP:
        return unite(x, elements_of(a, node->operands[node->operand_count - 1]));
    case OP_GATHER:
        return x;
    case OP_SCATTER:
        return attributes->combines ? INTERVAL_ANY : unite(x, elements_of(a, node->operands[1]));
    case OP_REDUCE:
        return of_accumulation(node, x, attributes->axes);
    case OP_SCAN:
        return of_accumulation(node, x, 1U << (first->shape.rank - 1));
    case OP_SORT:
    case OP_COMPACT: {
        Range length = size_range(first->shape.dims[first->shape.rank - 1]);
        return (Interval){0, fmax(interval_from_range(length).high - 1, 0)};
    }
    default:
        return INTERVAL_ANY;
    }
}

/* Narrow types wrap, and bool saturates. An overflow of a wide type only makes a run fail. */
static Interval in_type(DType dtype, Interval x)
{
    if (!(x.low <= x.high))
        return INTERVAL_ANY;
    if (dtype_is_float(dtype))
        return x;
    x = (Interval){floor(x.low), ceil(x.high)};
    bool fits = x.low >= scalar_to_double(dtype, scalar_lowest(dtype)) &&
                x.high <= scalar_to_double(dtype, scalar_highest(dtype));
    return fits || dtype_bytes(dtype) >= 4 ? x : INTERVAL_ANY;
}

static bool shape_is_single(const Shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (!size_is(shape->dims[axis], 1))
            return false;
    return true;
}

/* The only operand that varies, if `value` is one number and a function of that. */
static const Value *argument_of(const Analysis *a, const Value *value)
{
    const Value *found = NULL;
    if (!value_is(value, OP_ELEMENTWISE) && !value_is(value, OP_MAP))
        return NULL;
    for (int i = 0; i < value->node->operand_count; i++) {
        const Value *operand = value->node->operands[i];
        Interval x = elements_of(a, operand);
        if (x.low < x.high && found)
            return NULL;
        found = x.low < x.high ? operand : found;
    }
    return found && shape_is_single(&found->shape) && shape_is_single(&value->shape) ? found : NULL;
}

/* The first integer of which a symbol is a function, as n is for both (n + 1).item() and
 * n.item(). NULL if it is not read. */
static const Value *root_of(const Analysis *a, Size symbol)
{
    const Value *root = NULL, *x = table_get_pointer(a->read_from, symbol);
    for (int i = 0; x && i < LONGEST_CHAIN; i++, x = argument_of(a, x))
        root = dtype_is_integer(x->dtype) ? x : root;
    return root;
}

static Interval given_root(Analysis *a, const Value *value, const Value *root, Interval x)
{
    if (value == root)
        return x;
    const Value *argument = argument_of(a, value);
    Interval known = a->elements[argument->id];
    a->elements[argument->id] = given_root(a, argument, root, x);
    Interval result = in_type(value->dtype, of_result(a, value->node));
    a->elements[argument->id] = known;
    return result;
}

/* That a condition has an outcome, and what is being shaved: a symbol, or the root of several. */
typedef struct {
    Analysis *analysis;
    Size condition;
    bool outcome;
    SizeList symbols; /* those in the condition */
    Size symbol;
    const Value *root;
} Claim;

static bool is_refuted(const Claim *claim)
{
    return size_truth(claim->condition) == (claim->outcome ? REFUTED : PROVED);
}

static bool suppose_subject(const Claim *claim, Range range)
{
    Analysis *a = claim->analysis;
    if (!claim->root)
        return suppose(a, claim->symbol, range);
    bool is_possible = true;
    for (int i = 0; i < claim->symbols.count; i++) {
        Size symbol = claim->symbols.items[i];
        if (root_of(a, symbol) == claim->root)
            is_possible &=
                suppose(a, symbol,
                        interval_to_range(given_root(a, table_get_pointer(a->read_from, symbol),
                                                     claim->root, interval_from_range(range))));
    }
    return is_possible;
}

static bool is_refuted_between(const Claim *claim, int64_t from, int64_t to)
{
    int mark = claim->analysis->undo.count;
    bool answer =
        !suppose_subject(claim, (Range){min_int(from, to), max_int(from, to)}) || is_refuted(claim);
    undo_to(claim->analysis, mark);
    return answer;
}

/* The last value from `near` towards `end` that the claim may allow. */
static int64_t last_allowed(const Claim *claim, int64_t near, int64_t end)
{
    int64_t far = max_int(min_int(end, INT32_MAX), -INT32_MAX);
    near = max_int(min_int(near, INT32_MAX), -INT32_MAX);
    if (!is_refuted_between(claim, far, end))
        return end;
    while (near - far > 1 || far - near > 1) {
        int64_t middle = (near + far) / 2;
        *(is_refuted_between(claim, middle, end) ? &far : &near) = middle;
    }
    return near;
}

static void shave(const Claim *claim, Range range)
{
    if (range.low < range.high)
        suppose_subject(claim, (Range){last_allowed(claim, range.high, range.low),
                                       last_allowed(claim, range.low, range.high)});
}

static void list_symbol(Size leaf, void *data)
{
    Claim *claim = data;
    if (leaf->kind == SIZE_SYMBOL)
        PUSH(leaf->context, claim->symbols, leaf);
}

/* False if the condition cannot have that outcome. */
static bool assume(Analysis *a, Size condition, bool outcome)
{
    Claim claim = {.analysis = a, .condition = condition, .outcome = outcome};
    if (is_refuted(&claim))
        return false;
    size_visit_leaves(condition, list_symbol, &claim);
    for (int i = 0; i < claim.symbols.count; i++) {
        claim.symbol = claim.symbols.items[i];
        claim.root = NULL;
        shave(&claim, size_range(claim.symbol));
        claim.root = root_of(a, claim.symbol);
        if (claim.root && claim.symbols.count > 1)
            shave(&claim, interval_to_range(elements_of(a, claim.root)));
    }
    return true;
}

static bool note(Analysis *a, const Value *value, Interval x)
{
    Interval old = elements_of(a, value), both = intersect(old, x);
    bool is_news = both.low <= both.high && (both.low > old.low || both.high < old.high);
    if (is_news)
        a->elements[value->id] = both;
    return is_news;
}

static void learn(Analysis *a, const Region *region, const Value *value, Interval x);

/* That each element of `less` is at least `gap` below its fellow in `more`. */
static void learn_order(Analysis *a, const Region *region, const Value *less, const Value *more,
                        int gap)
{
    learn(a, region, less, (Interval){-INFINITY, elements_of(a, more).high - gap});
    learn(a, region, more, (Interval){elements_of(a, less).low + gap, INFINITY});
}

static void learn_outcome(Analysis *a, const Region *region, const Node *node, bool outcome)
{
    ElementOp op = node->attributes.element;
    const Value *x = node->operands[0], *y = node->operands[node->operand_count - 1];
    if (op == ELEMENT_NOT) {
        learn(a, region, x, outcome ? is_false : is_true);
    } else if (op == (outcome ? ELEMENT_AND : ELEMENT_OR)) {
        learn(a, region, x, outcome ? is_true : is_false);
        learn(a, region, y, outcome ? is_true : is_false);
    } else if (op == (outcome ? ELEMENT_EQ : ELEMENT_NE)) {
        learn_order(a, region, x, y, 0);
        learn_order(a, region, y, x, 0);
    } else if (op == ELEMENT_LT || op == ELEMENT_LE) {
        bool is_strict = outcome == (op == ELEMENT_LT) && dtype_is_integer(x->dtype);
        learn_order(a, region, outcome ? x : y, outcome ? y : x, is_strict);
    }
}

/* What holds whenever `region` runs holds always of the values that it makes itself. */
static void learn(Analysis *a, const Region *region, const Value *value, Interval x)
{
    const Node *node = value->node;
    if ((node ? node->parent != region : region->owner != NULL) || !note(a, value, x) || !node ||
        !node->operand_count)
        return;
    const Value *source = node->operands[0];
    ElementOp op = node->attributes.element;
    x = elements_of(a, value);
    if (node->op == OP_REDUCE && op == ELEMENT_MAX)
        learn(a, region, source, (Interval){-INFINITY, x.high});
    else if (node->op == OP_REDUCE && op == ELEMENT_MIN)
        learn(a, region, source, (Interval){x.low, INFINITY});
    else if (value_is_element(value, ELEMENT_CAST) && value->dtype == DTYPE_I64)
        learn(a, region, source, dtype_is_float(source->dtype) ? INTERVAL_ANY : x);
    else if (node->op == OP_ELEMENTWISE && value->dtype == DTYPE_BOOL && x.low == x.high)
        learn_outcome(a, region, node, x.low != 0);
    else if (node->op == OP_MAP && node->operand_count == 1 && shape_is_single(&value->shape) &&
             shape_is_single(&source->shape))
        learn(a, region, source, x);
}

static bool analyse_region(Analysis *a, const Region *region);

/* What both branches learn of a symbol holds after them. A branch that must fail does not count. */
static bool analyse_if(Analysis *a, const Node *node)
{
    SuppositionList after = {0};
    int mark = a->undo.count;
    bool can_end = false;
    for (int r = 0; r < 2; r++) {
        const Region *branch = node->regions[r];
        if (assume(a, node->attributes.size, r == 0) && analyse_region(a, branch)) {
            for (int i = 0; !can_end && i < node->symbol_count; i++)
                PUSH(a->context, after, (Supposition){node->symbols[i], RANGE_ANY});
            for (int i = mark; !can_end && i < a->undo.count; i++)
                PUSH(a->context, after, a->undo.items[i]);
            for (int i = 0; i < after.count; i++) {
                Supposition *item = &after.items[i];
                Range range =
                    size_range(i < node->symbol_count ? branch->sizes.items[i] : item->symbol);
                item->range = can_end ? unite_ranges(item->range, range) : range;
            }
            can_end = true;
        }
        undo_to(a, mark);
    }
    for (int i = 0; i < after.count; i++)
        suppose(a, after.items[i].symbol, after.items[i].range);
    for (int i = 0; i < node->result_count; i++)
        note(a, node->results[i],
             unite(elements_of(a, node->regions[0]->yields.items[i]),
                   elements_of(a, node->regions[1]->yields.items[i])));
    return can_end;
}

static bool analyse_node(Analysis *a, const Node *node)
{
    for (int i = 0; i < node->symbol_count; i++) {
        const Range *earlier = table_get_pointer(a->implied, node->symbols[i]);
        if (earlier)
            suppose(a, node->symbols[i], *earlier);
    }
    if (node->op == OP_CHECK)
        return assume(a, node->attributes.size, true);
    if (node->op == OP_IF)
        return analyse_if(a, node);
    if (node->op == OP_LOOP) {
        int mark = a->undo.count;
        analyse_region(a, node->regions[0]);
        undo_to(a, mark);
    } else if (node->op == OP_READ) {
        table_set_pointer(a->read_from, node->symbols[0], node->operands[0]);
        suppose(a, node->symbols[0], interval_to_range(elements_of(a, node->operands[0])));
    } else if (node->result_count == 1) {
        note(a, node->results[0], in_type(node->results[0]->dtype, of_result(a, node)));
    }
    return true;
}

/* False if it cannot run to its end. */
static bool analyse_region(Analysis *a, const Region *region)
{
    FOR_EACH_NODE (node, region)
        if (!analyse_node(a, node))
            return false;
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->symbol_count && node->op != OP_LOOP; i++) {
            Range range = size_range(node->symbols[i]);
            table_set_pointer(a->implied, node->symbols[i],
                              duplicate(a->context, &range, 1, sizeof range));
            if (node->op == OP_READ)
                learn(a, region, node->operands[0], interval_from_range(range));
        }
    }
    return true;
}

Table *implied_ranges(const Program *program, const Function *function)
{
    Context *context = program->context;
    Analysis a = {context,
                  NEW_ARRAY(context, Interval, program->value_count),
                  {0},
                  table_new(context),
                  table_new(context)};
    for (int i = 0; i < program->value_count; i++)
        a.elements[i] = INTERVAL_ANY;
    for (int round = 0; round < ROUNDS; round++) {
        analyse_region(&a, function->body);
        undo_to(&a, 0);
    }
    return a.implied;
}
