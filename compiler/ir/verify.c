/* Checks a program in one walk: that each value and symbol is defined before its uses and in
 * scope, and that each node has the operands, types and attributes that OPS gives it. Two sizes
 * disagree only if that is proved, since a run-time check may stand for their equality. */
#include "ir/verify.h"

#include "ir/fixed_fft.h"
#include "support/table.h"

#include <limits.h>

typedef enum { UNSEEN, VISIBLE, HIDDEN } Visibility;

typedef struct {
    const Program *program;
    const Function *function;
    const Node *node;
    const char *problem;
    uint8_t *visibility; /* by value id */
    Table *symbols;      /* those in scope */
} Verifier;

static bool report(Verifier *v, const char *problem)
{
    if (v->problem)
        return false;
    Context *context = v->program->context;
    const Node *node = v->node;
    if (node && node->result_count)
        problem = format_string(context, "(value %d) %s", node->results[0]->id, problem);
    if (node)
        problem = format_string(context, "%s %s", op_info(node->op)->name, problem);
    if (node && node->location && node->location->file)
        problem = format_string(context, "%s:%d: %s", node->location->file, node->location->line,
                                problem);
    v->problem = format_string(context, "in %s: %s", v->function->name, problem);
    return false;
}

static bool expect(Verifier *v, bool holds, const char *problem)
{
    return holds || report(v, problem);
}

static void check_leaf(Size leaf, void *data)
{
    Verifier *v = data;
    if (leaf->kind == SIZE_SYMBOL && !table_get_pointer(v->symbols, leaf))
        report(v, format_string(v->program->context, "uses the size %s where it is not defined",
                                leaf->symbol->name));
}

static void check_size(Size size, void *data)
{
    size_visit_leaves(size, check_leaf, data);
}

static bool check_use(Verifier *v, const Value *value)
{
    return expect(
        v, value && value->id < v->program->value_count && v->visibility[value->id] == VISIBLE,
        "uses a value where it is not defined");
}

static void define_value(Verifier *v, const Value *value, bool is_typed)
{
    if (!expect(v, value->id < v->program->value_count && v->visibility[value->id] == UNSEEN,
                "defines a value twice"))
        return;
    v->visibility[value->id] = VISIBLE;
    expect(v, !is_typed || value->dtype < DTYPE_COUNT, "has a value without a type");
    uint32_t ordered = 0;
    for (int axis = 0; axis < value->shape.rank; axis++) {
        Size dim = value->shape.dims[axis];
        check_size(dim, v);
        expect(v, !dim->has_index, "has an index in a shape");
        expect(v, v->node || !size_is_constant(dim) || dim->value >= 0, "has a negative size");
        ordered |= 1U << value->placement.order[axis];
    }
    expect(v, !value->placement.has_order || ordered == (1U << value->shape.rank) - 1,
           "has an order that is no permutation");
}

static bool dims_agree(const Shape *a, const Shape *b, int count)
{
    for (int axis = 0; axis < count; axis++)
        if (a->dims[axis] != b->dims[axis] && size_is_constant(a->dims[axis]) &&
            size_is_constant(b->dims[axis]))
            return false;
    return true;
}

static bool shapes_agree(const Value *a, const Value *b)
{
    return a->shape.rank == b->shape.rank && dims_agree(&a->shape, &b->shape, a->shape.rank);
}

static void check_alike(Verifier *v, const Value *a, const Value *b)
{
    expect(v, a->dtype == b->dtype, "mixes element types");
    expect(v, shapes_agree(a, b), "mixes shapes");
}

static void check_sort(Verifier *v, const Node *node)
{
    const Value *x = node->operands[0], *result = node->results[0];
    int last = x->shape.rank - 1;
    if (!expect(v,
                last >= 0 && result->shape.rank == x->shape.rank &&
                    dims_agree(&x->shape, &result->shape, last) && result->dtype == DTYPE_I64,
                "has the wrong type or shape"))
        return;
    if (node->operand_count > 1)
        check_alike(v, node->operands[1], result);
}

static bool is_scalar(const Value *value, DType dtype)
{
    return value->dtype == dtype && value->shape.rank == 0;
}

enum { ANY = INT_MAX };

/* How many of each part a node has. */
static const struct {
    int least_operands, most_operands, results, maps, symbols, regions;
    bool needs_size;
} forms[OP_COUNT] = {
    [OP_CALL] = {0, ANY, ANY, 0, 0, 0, false},     [OP_CONSTANT] = {0, 0, 1, 0, 0, 0, false},
    [OP_FILL] = {0, 0, 1, 0, 0, 0, false},         [OP_UNDEFINED] = {0, 0, 1, 0, 0, 0, false},
    [OP_IOTA] = {0, 0, 1, 0, 0, 0, true},          [OP_ELEMENTWISE] = {1, 3, 1, 0, 0, 0, false},
    [OP_MAP] = {1, 2, 1, 1, 0, 0, false},          [OP_GATHER] = {1, ANY, 1, 1, 0, 0, false},
    [OP_SCATTER] = {2, ANY, 1, 1, 0, 0, false},    [OP_REDUCE] = {1, 1, 1, 0, 0, 0, false},
    [OP_CONTRACT] = {2, 2, 1, 2, 0, 0, false},     [OP_SCAN] = {1, 1, 1, 0, 0, 0, false},
    [OP_SORT] = {1, 2, 1, 0, 0, 0, false},         [OP_COMPACT] = {1, 1, 1, 0, 1, 0, false},
    [OP_FFT] = {1, 1, 1, 0, 0, 0, false},          [OP_RANDOM] = {0, 0, 1, 0, 0, 0, false},
    [OP_READ] = {1, 1, 0, 0, 1, 0, false},         [OP_CHECK] = {0, 0, 0, 0, 0, 0, true},
    [OP_IF] = {0, 0, ANY, 0, ANY, 2, true},        [OP_LOOP] = {1, ANY, ANY, 0, 1, 1, false},
    [OP_EXTERNAL] = {0, ANY, ANY, 0, 0, 0, false}, [OP_VIEW] = {1, 1, 1, 1, 0, 0, false},
    [OP_RESHAPE] = {1, 1, 1, 0, 0, 0, false},      [OP_CONTIGUOUS] = {1, 1, 1, 0, 0, 0, false},
    [OP_AS_STRIDED] = {1, 1, 1, 0, 0, 0, false},   [OP_FRESH] = {1, ANY, 1, 0, 0, 0, false},
    [OP_WRITE] = {2, 2, 0, 0, 0, 0, false},        [OP_COMMIT] = {2, 2, 0, 0, 0, 0, false},
    [OP_CLONE] = {1, 1, 1, 0, 0, 0, false},        [OP_CORNER] = {1, 1, 1, 0, 0, 0, false},
    [OP_PLACE] = {2, 2, 1, 0, 0, 0, false},        [OP_FACTOR] = {1, 1, 1, 0, 0, 0, false},
    [OP_REINTERPRET] = {1, 1, 1, 0, 0, 0, false},
};

static bool check_form(Verifier *v, const Node *node)
{
    const OpInfo *info = op_info(node->op);
    const Attributes *a = &node->attributes;
    Stage stage = v->program->stage;
    int results = forms[node->op].results;
    int symbols = forms[node->op].symbols;
    return expect(v, info->first_stage <= stage && stage <= info->last_stage,
                  "does not belong in this stage") &&
           expect(v,
                  node->operand_count >= forms[node->op].least_operands &&
                      node->operand_count <= forms[node->op].most_operands,
                  "has the wrong number of operands") &&
           expect(v, results == ANY || node->result_count == results,
                  "has the wrong number of results") &&
           expect(v, symbols == ANY || node->symbol_count == symbols,
                  "defines the wrong number of sizes") &&
           expect(v, node->region_count == forms[node->op].regions,
                  "has the wrong number of regions") &&
           expect(v, !!a->maps[0] + !!a->maps[1] == forms[node->op].maps,
                  "has the wrong number of maps") &&
           expect(v, a->size || !forms[node->op].needs_size, "lacks its size");
}

typedef struct {
    Verifier *verifier;
    int slot_count;
} SlotCheck;

static void check_slot(Size leaf, void *data)
{
    const SlotCheck *check = data;
    expect(check->verifier, leaf->kind != SIZE_INDEX || leaf->value < check->slot_count,
           "uses an index that it does not have");
}

static void check_map(Verifier *v, const Map *map, const Value *source, int slot_count)
{
    SlotCheck check = {v, slot_count};
    expect(v, map->rank == source->shape.rank, "has a map of the wrong rank");
    for (int axis = 0; axis < map->rank; axis++)
        size_visit_leaves(map->index[axis], check_slot, &check);
    if (map->condition)
        size_visit_leaves(map->condition, check_slot, &check);
}

/* For a map, a view, a gather or a scatter, which visits each point of `domain`. */
static void check_indexing(Verifier *v, const Node *node, const Value *domain, int first_index)
{
    const Attributes *a = &node->attributes;
    check_map(v, a->maps[0], node->operands[0], domain->shape.rank + a->size_count);
    expect(v, domain->dtype == node->operands[0]->dtype, "mixes element types");
    expect(v, node->operand_count == first_index + a->size_count,
           "has operands that do not match its map");
    for (int i = first_index; i < node->operand_count; i++)
        expect(v, node->operands[i]->dtype == DTYPE_I64 && shapes_agree(node->operands[i], domain),
               "has indices of the wrong type or shape");
    expect(v, node->op == OP_MAP || node->op == OP_SCATTER || !a->maps[0]->condition,
           "may not have a condition");
}

static void check_elementwise(Verifier *v, const Node *node)
{
    ElementOp op = node->attributes.element;
    const Value *result = node->results[0];
    DType dtype = node->operands[node->operand_count - 1]->dtype;
    expect(v, node->operand_count == element_info(op)->arity, "has the wrong number of operands");
    expect(v, element_accepts(op, dtype), "does not accept this element type");
    for (int i = 0; i < node->operand_count; i++) {
        bool is_condition = op == ELEMENT_SELECT && i == 0;
        expect(v, node->operands[i]->dtype == (is_condition ? DTYPE_BOOL : dtype),
               "mixes element types");
        expect(v, shapes_agree(node->operands[i], result), "mixes shapes");
    }
    if (op == ELEMENT_BITCAST)
        expect(v, dtype_bytes(result->dtype) == dtype_bytes(dtype), "changes the width");
    else if (op != ELEMENT_CAST)
        expect(v, result->dtype == (element_info(op)->gives_bool ? DTYPE_BOOL : dtype),
               "has the wrong result type");
}

static void check_combiner(Verifier *v, ElementOp op)
{
    expect(v, op == ELEMENT_ADD || op == ELEMENT_MUL || op == ELEMENT_MIN || op == ELEMENT_MAX,
           "must combine by add, mul, min or max");
}

static void check_reduce(Verifier *v, const Node *node)
{
    Value expected = *node->operands[0];
    for (int axis = 0; axis < expected.shape.rank; axis++)
        if (node->attributes.axes >> axis & 1)
            expected.shape.dims[axis] = size_constant(v->program->context, 1);
    check_alike(v, &expected, node->results[0]);
    check_combiner(v, node->attributes.element);
    expect(v, !(node->attributes.axes >> expected.shape.rank), "has an axis past the rank");
}

static void check_fft(Verifier *v, const Value *x, const Value *result, FftKind kind)
{
    int rank = result->shape.rank;
    bool is_real = kind == FFT_REAL_FORWARD;
    expect(v,
           rank >= 2 && x->shape.rank == rank - is_real &&
               size_is(result->shape.dims[rank - 1], 2) &&
               dims_agree(&x->shape, &result->shape, is_real ? rank - 2 : rank),
           "has the wrong shape");
    bool is_fixed = x->dtype == DTYPE_I32 && rank >= 2 && x->shape.rank >= rank - 1 &&
                    fixed_fft_takes(x->shape.dims[rank - 2], kind);
    expect(v, x->dtype == result->dtype && (dtype_is_float(x->dtype) || is_fixed),
           "needs one float type, or i32 and a length that suits it");
}

static void check_factor(Verifier *v, const Value *x, const Value *result, const Attributes *a)
{
    int batch = result->shape.rank - 1;
    expect(v,
           batch >= 0 && x->shape.rank == batch + 3 &&
               dims_agree(&x->shape, &result->shape, batch) &&
               (size_is(x->shape.dims[batch + 2], 1) || size_is(x->shape.dims[batch + 2], 2)),
           "has the wrong shape");
    expect(v, a->size_count == 2, "needs the numbers of left and right vectors");
    expect(v, x->dtype == result->dtype && (x->dtype == DTYPE_F32 || x->dtype == DTYPE_F64),
           "needs f32 or f64");
}

static void check_if(Verifier *v, const Node *node)
{
    for (int r = 0; r < 2; r++) {
        const Region *region = node->regions[r];
        if (!expect(v,
                    region->yields.count == node->result_count && !region->parameters.count &&
                        region->sizes.count == node->symbol_count,
                    "has a branch that does not match its results"))
            return;
        for (int i = 0; i < node->result_count; i++)
            check_alike(v, region->yields.items[i], node->results[i]);
    }
}

static void check_loop(Verifier *v, const Node *node)
{
    const Region *body = node->regions[0];
    int count = node->result_count;
    if (!expect(v,
                node->operand_count == count + 1 && body->parameters.count == count &&
                    body->yields.count == count + 1,
                "has a body that does not match what it carries"))
        return;
    expect(v,
           is_scalar(node->operands[0], DTYPE_BOOL) && is_scalar(body->yields.items[0], DTYPE_BOOL),
           "needs a bool scalar as its condition");
    for (int i = 0; i < count; i++) {
        check_alike(v, node->operands[i + 1], node->results[i]);
        check_alike(v, body->parameters.items[i], node->results[i]);
        check_alike(v, body->yields.items[i + 1], node->results[i]);
    }
}

static void check_commit(Verifier *v, const Node *node)
{
    const Value *target = node->operands[0];
    check_alike(v, target, node->operands[1]);
    expect(v, node->parent == v->function->body && (!node->next || node->next->op == OP_COMMIT),
           "is not at the end of its function");
    expect(v,
           !target->node ||
               (value_is(target, OP_CONSTANT) && target->node->attributes.constant->is_state),
           "needs an input or state as its target");
}

/* For a node with one result and at least one operand. */
static void check_computation(Verifier *v, const Node *node, const Value *x, const Value *result)
{
    const Attributes *a = &node->attributes;
    switch (node->op) {
    case OP_ELEMENTWISE:
        check_elementwise(v, node);
        break;
    case OP_MAP:
        check_indexing(v, node, result, a->maps[0]->condition ? 2 : 1);
        if (node->operand_count == 2)
            check_alike(v, node->operands[1], result);
        break;
    case OP_VIEW:
    case OP_GATHER:
        check_indexing(v, node, result, 1);
        break;
    case OP_SCATTER:
        check_indexing(v, node, node->operands[1], 2);
        check_alike(v, x, result);
        expect(v, !a->combines || element_info(a->element)->arity == 2, "cannot combine that way");
        break;
    case OP_REDUCE:
        check_reduce(v, node);
        break;
    case OP_CONTRACT:
        for (int i = 0; i < 2; i++) {
            check_map(v, a->maps[i], node->operands[i], result->shape.rank + a->size_count);
            expect(v, dtype_is_float(node->operands[i]->dtype) == dtype_is_float(result->dtype),
                   "mixes floats and integers");
        }
        break;
    case OP_SCAN:
        check_alike(v, x, result);
        check_combiner(v, a->element);
        expect(v, x->shape.rank > 0 && !(a->axes >> x->shape.rank) && !(a->axes & (a->axes - 1)),
               "needs an axis");
        break;
    case OP_SORT:
        check_sort(v, node);
        break;
    case OP_COMPACT:
        expect(v,
               x->dtype == DTYPE_BOOL && x->shape.rank == 1 && result->dtype == DTYPE_I64 &&
                   result->shape.rank == 1,
               "has the wrong type or shape");
        break;
    case OP_FFT:
        check_fft(v, x, result, a->fft);
        break;
    case OP_FACTOR:
        check_factor(v, x, result, a);
        break;
    case OP_REINTERPRET:
        expect(v,
               x->shape.rank == result->shape.rank &&
                   (x->shape.rank || dtype_bytes(x->dtype) == dtype_bytes(result->dtype)),
               "has the wrong shape");
        break;
    case OP_AS_STRIDED:
    case OP_RESHAPE:
        expect(v, node->op == OP_RESHAPE || a->size_count == result->shape.rank,
               "needs a stride for each axis");
        expect(v, x->dtype == result->dtype, "mixes element types");
        break;
    case OP_CORNER:
    case OP_PLACE:
        expect(v, x->dtype == result->dtype && x->shape.rank == result->shape.rank,
               "has the wrong type or rank");
        if (node->op == OP_PLACE && expect(v, a->name, "lacks its name"))
            check_alike(v, node->operands[1], result);
        break;
    case OP_FRESH:
    case OP_CONTIGUOUS:
    case OP_CLONE:
        check_alike(v, x, result);
        expect(v, a->format != FORMAT_EXPLICIT || a->size_count == result->shape.rank,
               "needs a stride for each axis");
        break;
    default:
        break;
    }
}

static void check_types(Verifier *v, const Node *node)
{
    if (node->op == OP_IF)
        check_if(v, node);
    else if (node->op == OP_LOOP)
        check_loop(v, node);
    else if (node->op == OP_COMMIT)
        check_commit(v, node);
    else if (node->op == OP_WRITE)
        check_alike(v, node->operands[0], node->operands[1]);
    else if (node->op == OP_READ)
        expect(v, is_scalar(node->operands[0], DTYPE_I64), "needs an i64 scalar");
    else if (node->op == OP_IOTA)
        expect(v, node->results[0]->dtype == DTYPE_I64, "must give i64");
    else if (node->op == OP_CALL || node->op == OP_EXTERNAL || node->op == OP_CHECK)
        expect(v, node->attributes.name, "lacks its name");
    else if (node->operand_count)
        check_computation(v, node, node->operands[0], node->results[0]);
}

static void check_region(Verifier *v, const Region *region);

static void check_arguments(Verifier *v, int count, const Argument *arguments)
{
    for (int i = 0; i < count; i++) {
        const Argument *argument = &arguments[i];
        if (argument->value)
            check_use(v, argument->value);
        if (argument->size)
            check_size(argument->size, v);
        if (argument->kind == ARGUMENT_LIST)
            check_arguments(v, argument->count, argument->items);
        if (argument->kind == ARGUMENT_REGION)
            check_region(v, argument->region);
    }
}

static void show_symbols(Verifier *v, int count, const Size *symbols, bool is_visible)
{
    for (int i = 0; i < count; i++) {
        expect(v, !is_visible || !table_get_pointer(v->symbols, symbols[i]),
               "defines a size twice");
        table_set_pointer(v->symbols, symbols[i], is_visible ? symbols[i] : NULL);
    }
}

static void check_node(Verifier *v, const Node *node)
{
    const Attributes *a = &node->attributes;
    v->node = node;
    if (!check_form(v, node))
        return;
    for (int i = 0; i < node->operand_count; i++)
        check_use(v, node->operands[i]);
    check_arguments(v, a->argument_count, a->arguments);
    if (a->size)
        check_size(a->size, v);

    bool is_loop = node->op == OP_LOOP;
    if (is_loop)
        show_symbols(v, node->symbol_count, node->symbols, true);
    for (int i = 0; i < node->region_count; i++) {
        expect(v, node->regions[i]->owner == node, "has a region that belongs to another node");
        check_region(v, node->regions[i]);
    }
    show_symbols(v, node->symbol_count, node->symbols, !is_loop);
    if (!node->region_count)
        node_visit_sizes(node, check_size, v);
    for (int i = 0; i < node->result_count; i++) {
        expect(v, node->results[i]->node == node, "has a result that belongs to another node");
        define_value(v, node->results[i], node->op != OP_CALL);
        expect(v, node->op != OP_CALL || node->results[i]->dtype == DTYPE_COUNT,
               "may not have a typed result");
    }
    if (!v->problem)
        check_types(v, node);
}

static void check_region(Verifier *v, const Region *region)
{
    const Node *owner = v->node;
    bool is_typed = region->owner || region == v->function->body;
    for (int i = 0; i < region->parameters.count; i++)
        define_value(v, region->parameters.items[i], is_typed);
    for (const Node *node = region->first; node && !v->problem; node = node->next) {
        check_node(v, node);
        expect(v, node->parent == region, "is linked into another region");
    }
    v->node = owner;
    for (int i = 0; i < region->yields.count; i++)
        check_use(v, region->yields.items[i]);
    for (int i = 0; i < region->sizes.count; i++)
        check_size(region->sizes.items[i], v);
    if (v->problem)
        return;

    for (int i = 0; i < region->parameters.count; i++)
        v->visibility[region->parameters.items[i]->id] = HIDDEN;
    FOR_EACH_NODE (node, region) {
        show_symbols(v, node->symbol_count, node->symbols, false);
        for (int i = 0; i < node->result_count; i++)
            v->visibility[node->results[i]->id] = HIDDEN;
    }
}

const char *program_verify(const Program *program)
{
    Verifier v = {.program = program,
                  .visibility = NEW_ARRAY(program->context, uint8_t, program->value_count)};
    if (!program->functions.count)
        return "it has no function";
    for (int i = 0; i < program->functions.count && !v.problem; i++) {
        const Function *function = program->functions.items[i];
        v.function = function;
        v.symbols = table_new(program->context);
        show_symbols(&v, function->symbols.count, function->symbols.items, true);
        expect(&v,
               function->inputs.count == function->body->parameters.count &&
                   function->outputs.count == function->body->yields.count,
               "the ports do not match the body");
        check_region(&v, function->body);
    }
    return v.problem;
}
