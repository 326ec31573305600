/* Turns `corner` into a slice and `place` into scatters, so that a tensor that grows stays where it
 * is. If what is placed was made from the room's own corner by appending or by scatters, those are
 * done to the room itself, inside the branches that do them. Anything else is copied in. */
#include "passes/grow_in_place.h"

#include "ir/builder.h"
#include "ir/scopes.h"
#include "support/table.h"

typedef struct {
    Value *whole; /* that has the value in its corner */
    Value *room;  /* of which `whole` is a later state */
} Corner;

typedef struct {
    Program *program;
    Table *corners; /* by value */
    /* Of the `place` at hand. */
    const Node *node;
    Value *room;
} Placer;

static Value *slice_corner(Placer *p, Builder *b, Corner corner, Shape shape)
{
    Map map = map_identity(&shape);
    Value *slice =
        ir_value(b, OP_MAP, 1, &corner.whole, (Attributes){.maps = {ir_keep_map(b, &map)}},
                 corner.whole->dtype, shape);
    table_set_pointer(p->corners, slice, duplicate(b->context, &corner, 1, sizeof corner));
    return slice;
}

static Size fits(const Placer *p, const Value *x)
{
    Size holds = size_constant(p->program->context, 1);
    for (int axis = 0; axis < x->shape.rank; axis++)
        holds = size_and(holds, size_less_equal(x->shape.dims[axis], p->room->shape.dims[axis]));
    return holds;
}

/* A loop's room was made for the bounds of its sizes, which may be easier to compare. */
static bool surely_fits(const Placer *p, const Value *x)
{
    for (int axis = 0; axis < x->shape.rank; axis++) {
        Size dim = x->shape.dims[axis], room = p->room->shape.dims[axis];
        Size most = p->room->node ? NULL : size_bound_outside(dim, p->node->parent->owner, false);
        if (size_is_less_equal(dim, room) != PROVED &&
            (!most || size_is_less_equal(most, room) != PROVED))
            return false;
    }
    return true;
}

static bool defines_part_of(const Node *node, Size size)
{
    for (int i = 0; i < node->symbol_count; i++)
        if (size_contains(size, node->symbols[i]))
            return true;
    return false;
}

/* The check goes as early as it can, out of branches too, so that a run fails before it has done
 * any work. */
static void require_fit(const Placer *p, Builder b, const Value *x)
{
    if (surely_fits(p, x))
        return;
    Size holds = fits(p, x);
    for (;;) {
        Node *node = b.before ? b.before->previous : b.region->last, *owner = b.region->owner;
        if (node ? defines_part_of(node, holds) : !owner || owner->op != OP_IF)
            break;
        if (!node) {
            Size condition = owner->attributes.size;
            holds = size_or(holds, b.region == owner->regions[0] ? size_not(condition) : condition);
        }
        b = builder_before(p->program, node ? node : owner);
    }
    b.context->location = p->node->location;
    ir_node(
        &b, OP_CHECK, 0, NULL,
        (Attributes){.size = holds,
                     .check = value_is(p->room, OP_CONSTANT) ? CHECK_STATE_BOUND : CHECK_SIZE_BOUND,
                     .name = p->node->attributes.name});
}

static bool starts_with_updates(const Node *scatter)
{
    const Attributes *a = &scatter->attributes;
    Map same = map_identity(&scatter->operands[1]->shape);
    return value_is(value_resolve(scatter->operands[0]), OP_UNDEFINED) && !a->size_count &&
           !a->combines && map_same(a->maps[0], &same);
}

static bool can_see_room(const Placer *p, const Node *node)
{
    return p->room->node ? value_is(p->room, OP_CONSTANT)
                         : region_is_inside(node->parent, p->node->parent->owner);
}

static Value *place(Placer *p, Builder *b, Value *x, const Region *certain);
static Value *find_in_room(Placer *p, Value *x, const Region *certain);

static Value *adopt(Placer *p, Value *x, Value *whole)
{
    Builder after = builder_at_end(p->program, x->node->parent);
    after.before = x->node->next;
    value_replace(x, slice_corner(p, &after, (Corner){whole, p->room}, x->shape));
    return whole;
}

static Value *scatter_in_room(Placer *p, Value *x)
{
    Node *node = x->node;
    bool is_first_part = starts_with_updates(node);
    Value *base = find_in_room(p, node->operands[is_first_part], node->parent);
    if (!base)
        return NULL;
    Builder b = builder_before(p->program, node);
    if (is_first_part) {
        require_fit(p, b, x);
        return base;
    }
    b.context->location = node->location;
    Value *whole = ir_value(&b, OP_SCATTER, node->operand_count, node->operands, node->attributes,
                            base->dtype, base->shape);
    whole->node->operands[0] = base;
    return adopt(p, x, whole);
}

static Value *branch_in_room(Placer *p, Value *x)
{
    Node *node = x->node;
    int index = value_result_index(x);
    for (int r = 0; r < 2; r++) {
        Region *region = node->regions[r];
        Builder b = builder_at_end(p->program, region);
        Value *whole = place(p, &b, region->yields.items[index], region);
        PUSH(b.context, region->yields, whole);
    }
    return adopt(p, x, node_add_result(p->program, node, x->dtype, p->room->shape));
}

/* The room with `x` in its corner, if that takes no copy here. Whatever is made in the region
 * `certain` must fit, so the run may fail as soon as it does not. */
static Value *find_in_room(Placer *p, Value *x, const Region *certain)
{
    x = value_resolve(x);
    const Corner *corner = table_get_pointer(p->corners, x);
    if (corner)
        return corner->room == p->room ? corner->whole : NULL;
    Node *node = x->node;
    if (!node || !can_see_room(p, node))
        return NULL;
    if (node->op == OP_MAP && node->operand_count == 1 &&
        map_is_identity(node->attributes.maps[0], &node->operands[0]->shape, &x->shape))
        return find_in_room(p, node->operands[0], certain);
    if ((node->op != OP_SCATTER && node->op != OP_IF) ||
        (node->parent != certain && !surely_fits(p, x)))
        return NULL;
    return node->op == OP_IF ? branch_in_room(p, x) : scatter_in_room(p, x);
}

static Value *place(Placer *p, Builder *b, Value *x, const Region *certain)
{
    Value *whole = find_in_room(p, x, certain);
    if (whole)
        return whole;
    x = value_resolve(x);
    b->context->location = p->node->location;
    if (value_is(x, OP_UNDEFINED) && !p->room->node)
        return ir_undefined(b, x->dtype, p->room->shape);
    require_fit(p, *b, x);
    Map map = map_identity(&x->shape);
    return ir_scatter(b, p->room, x, &map, SCATTER_REPLACE, 0, NULL, NULL);
}

static Value *rewrite(Builder *b, Node *node, void *data)
{
    Placer *p = data;
    if (node->op == OP_CORNER)
        return slice_corner(p, b, (Corner){node->operands[0], node->operands[0]},
                            node->results[0]->shape);
    if (node->op != OP_PLACE)
        return NULL;
    p->node = node;
    p->room = node->operands[1];
    return place(p, b, node->operands[0], node->parent);
}

void grow_in_place(Program *program, Function *function)
{
    region_rewrite(program, function->body, rewrite,
                   &(Placer){.program = program, .corners = table_new(program->context)});
    region_resolve(function->body);
}
