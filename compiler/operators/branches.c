/* Builds an `if` whose sides give Python's values. Integers leave it as sizes, so that they keep
 * their ranges. Where one side's value is unused, the other's decides the type and the sizes. */
#include "ir/scopes.h"
#include "operators/regions.h"

bool argument_is_size(Argument argument)
{
    return argument.kind == ARGUMENT_INT || argument.kind == ARGUMENT_BOOL;
}

Size argument_truth(Builder *b, Argument argument, const char *name)
{
    if (argument.kind == ARGUMENT_UNUSED)
        ir_refute(b, CHECK_PATH, "it tests a value that this path does not give");
    if (argument.kind == ARGUMENT_TENSOR)
        argument.value = ir_cast(b, argument.value, DTYPE_BOOL);
    return size_not(size_equal(argument_size(b, argument, name), ir_size(b, 0)));
}

static const char *type_text(Builder *b, Argument argument)
{
    if (!argument_is_tensor(argument))
        return argument_description(argument);
    Shape shape = argument_shape(argument);
    return format_string(b->context, "%s%s%s", argument.kind == ARGUMENT_COMPLEX ? "complex " : "",
                         dtype_user_name(argument.value->dtype), shape_text(b->context, &shape));
}

void require_alike(Builder *b, Argument x, Argument y, const char *what)
{
    if (!argument_is_tensor(x) && !argument_is_number(x))
        fail(b->context, "%s must be tensors or real numbers, but one is %s", what,
             argument_description(x));
    if (x.kind != y.kind || (argument_is_tensor(x) && (x.value->dtype != y.value->dtype ||
                                                       x.value->shape.rank != y.value->shape.rank)))
        fail(b->context, "%s must agree in type and rank, but are %s and %s", what, type_text(b, x),
             type_text(b, y));
}

static Argument none_as_unused(Builder *b, Argument list)
{
    list = argument_list(b, list.count, list.items);
    for (int i = 0; i < list.count; i++)
        if (list.items[i].kind == ARGUMENT_NONE)
            list.items[i].kind = ARGUMENT_UNUSED;
    return list;
}

typedef struct {
    Builder *b;
    RegionBuilder build;
    Argument parameters;
    void *data;
    Argument *yields;
} Attempt;

static void attempt_region(void *data)
{
    const Attempt *a = data;
    *a->yields = none_as_unused(a->b, a->build(a->b, a->parameters, a->data));
}

bool build_region(Builder *b, RegionBuilder build, Argument parameters, void *data,
                  Argument *yields)
{
    Region *region = b->region;
    region->ends_at_failure = true;
    Status status =
        context_try(b->context, attempt_region, &(Attempt){b, build, parameters, data, yields});
    region->ends_at_failure = false;
    if (status == STATUS_OK)
        return true;
    if (!region->failure)
        fail_verbatim(b->context, b->context->error);
    FOR_EACH_NODE (node, region)
        if (node != region->failure)
            node_remove(node);
    return false;
}

void fail_like_region(Builder *b, const Region *region)
{
    b->context->location = region->failure->location;
    ir_refute(b, region->failure->attributes.check, "%s", region->failure->attributes.name);
}

typedef struct {
    Builder *b;
    Node *node;
    int side;       /* whose value is used */
    bool is_filler; /* for the other side, rather than for what follows the branch */
} Export;

/* On the other side a symbol takes any value that widens no range. */
static Size export_symbol(Size leaf, void *data)
{
    const Export *export = data;
    if (!size_is_inside(leaf, export->node))
        return NULL;
    Range range = size_range(leaf);
    Size filler = ir_size(export->b, max_int(range.low, min_int(0, range.high)));
    if (export->is_filler)
        return filler;
    return ir_if_merge_size(export->b, export->node, export->side ? filler : leaf,
                            export->side ? leaf : filler);
}

/* A size may rest on its side's condition, and be negative elsewhere. */
static Shape export_shape(Export export, Shape shape)
{
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = size_max_int(size_rewrite(shape.dims[axis], export_symbol, &export), 0);
    return shape;
}

Argument branch_take_one_side(Builder *b, Node *node, int side, Argument x)
{
    Export export = {b, node, side, false};
    if (argument_is_size(x))
        x.size = size_rewrite(x.size, export_symbol, &export);
    if (!x.value)
        return x;
    Builder other = builder_at_end(b->program, node->regions[!side]);
    Shape filler = export_shape((Export){b, node, side, true}, x.value->shape);
    PUSH(b->context, node->regions[side]->yields, x.value);
    PUSH(b->context, other.region->yields, ir_undefined(&other, x.value->dtype, filler));
    x.value =
        node_add_result(b->program, node, x.value->dtype, export_shape(export, x.value->shape));
    return x;
}

static Argument merge_sides(Builder *b, Node *node, Argument x, Argument y)
{
    if (x.kind == ARGUMENT_UNUSED || y.kind == ARGUMENT_UNUSED) {
        int side = x.kind == ARGUMENT_UNUSED;
        if (x.kind != y.kind)
            require_alike(b, side ? y : x, side ? y : x, "the results of its branches");
        return branch_take_one_side(b, node, side, side ? y : x);
    }
    require_alike(b, x, y, "the results of its branches");
    if (argument_is_size(x)) {
        /* A choice between small numbers stays the condition, so that a test of it is that too. */
        bool is_choice = size_is_constant(x.size) && x.size->value == (int16_t)x.size->value &&
                         size_is_constant(y.size) && y.size->value == (int16_t)y.size->value;
        x.size = is_choice ? size_select(node->attributes.size, x.size, y.size)
                           : ir_if_merge_size(b, node, x.size, y.size);
        return x;
    }
    if (x.value == y.value && (x.value || (Scalar){x.real}.integer == (Scalar){y.real}.integer))
        return x;
    for (int side = 0; side < 2; side++) {
        Builder branch = builder_at_end(b->program, node->regions[side]);
        PortKind kind;
        PUSH(b->context, branch.region->yields, argument_to_port(&branch, side ? y : x, &kind));
    }
    x.value = ir_if_merge_value(b, node);
    return x;
}

typedef struct {
    Node *node;
    RegionBuilder build;
    void *data;
    Builder b;
    int side;
    bool is_live[2];
    Argument yields[2];
} Sides;

static void build_side_of(void *data)
{
    Sides *s = data;
    s->b.region = s->node->regions[s->side];
    s->is_live[s->side] = build_region(&s->b, s->build, argument_int(ir_size(&s->b, s->side)),
                                       s->data, &s->yields[s->side]);
}

Argument build_branch(Builder *b, Size condition, RegionBuilder build_side, void *data)
{
    Truth truth = size_truth(size_refresh(condition));
    if (truth != UNKNOWN)
        return none_as_unused(b, build_side(b, argument_int(ir_size(b, truth == REFUTED)), data));

    Sides s = {.node = ir_if_begin(b, condition),
               .build = build_side,
               .data = data,
               .b = builder_at_end(b->program, NULL)};
    for (s.side = 0; s.side < 2; s.side++) {
        Assumption assumption = size_assume(s.side ? size_not(condition) : condition);
        Status status = context_try(b->context, build_side_of, &s);
        size_retract(&assumption);
        if (status != STATUS_OK)
            fail_verbatim(b->context, b->context->error);
    }
    if (!s.is_live[0] && !s.is_live[1])
        fail_like_region(b, s.node->regions[0]);
    if (s.is_live[0] && s.is_live[1] && s.yields[0].count != s.yields[1].count)
        fail(b->context, "its two branches give different numbers of results");

    Argument results = s.yields[!s.is_live[0]], unused = {.kind = ARGUMENT_UNUSED};
    for (int i = 0; i < results.count; i++)
        results.items[i] = merge_sides(b, s.node, s.is_live[0] ? s.yields[0].items[i] : unused,
                                       s.is_live[1] ? s.yields[1].items[i] : unused);
    return results;
}
