/* Hands convolutions and fully connected layers to XNNPACK, each with its bias and its clamp. Any
 * contraction that does not plainly have one of those forms stays generated. */
#include "ir/evaluate.h"
#include "ir/value_facts.h"
#include "passes/passes.h"
#include "restructure/rewrites.h"
#include "runtime/xnnpack_layer.h"
#include "support/table.h"

#include <math.h>
#include <string.h>

/* A contraction in XNNPACK's terms. */
typedef struct {
    IngotXnnpackLayer layer;
    Shape input, output;
    Map read;         /* from `input` to the first operand */
    Map result;       /* from the contraction's result to `output` */
    int channel_axis; /* of that result */
    int channel_slot; /* summed; -1 if each group has one channel */
    int tap_slots[2]; /* likewise */
} Match;

/* What may still be folded into a layer whose result has one use. */
typedef struct {
    IngotXnnpackLayer *layer;
    int channel_axis;
} Tail;

typedef struct {
    const int *uses;
    Table *tails; /* by value */
    uint32_t count;
} Delegation;

static bool fits(Size size, int64_t lowest, uint32_t *number)
{
    bool holds = size && size_is_constant(size) && size->value >= lowest && size->value < INT32_MAX;
    *number = holds ? (uint32_t)size->value : 0;
    return holds;
}

/* The one summed slot that `index` uses: -1 if none, and -2 if several. */
static int summed_slot(Size index, int rank)
{
    uint32_t slots = size_slots(index) >> rank;
    return !slots ? -1 : slots & (slots - 1) ? -2 : rank + __builtin_ctz(slots);
}

static Size slot_index(Builder *b, const Node *node, int slot)
{
    const Shape *shape = &node->results[0]->shape;
    if (slot < 0)
        return ir_size(b, 0);
    return size_index(slot, slot < shape->rank ? shape->dims[slot]
                                               : node->attributes.sizes[slot - shape->rank]);
}

static Size slot_extent(Builder *b, const Node *node, int slot)
{
    return slot < 0 ? ir_size(b, 1) : slot_index(b, node, slot)->operands[0];
}

static bool match_linear(const Node *node, Match *m)
{
    const Attributes *a = &node->attributes;
    const Shape *shape = &node->results[0]->shape;
    int last = shape->rank - 1;
    if (a->size_count != 1 || last < 0 || a->maps[0]->condition ||
        map_slots(a->maps[0]) >> last & 1 || !fits(a->sizes[0], 2, &m->layer.inputs))
        return false;
    m->layer.is_fully_connected = true;
    m->channel_axis = last;
    m->channel_slot = shape->rank;
    m->input = m->output = *shape;
    m->input.dims[last] = a->sizes[0];
    Size point[MAX_RANK + 1];
    for (int axis = 0; axis <= shape->rank; axis++)
        point[axis] = size_index((int)min_int(axis, last), m->input.dims[min_int(axis, last)]);
    m->read = map_at(a->maps[0], point);
    m->result = map_identity(shape);
    return true;
}

/* Axis `axis` of the result becomes XNNPACK's height (0) or width (1). */
static bool match_window(Builder *b, const Node *node, int axis, int side, Match *m)
{
    IngotXnnpackLayer *l = &m->layer;
    Size index = node->attributes.maps[0]->index[axis], one = ir_size(b, 1);
    Size length = node->operands[0]->shape.dims[axis], count = node->results[0]->shape.dims[axis];
    int slot = m->tap_slots[side] = summed_slot(index, node->results[0]->shape.rank);
    Size at = slot_index(b, node, axis), tap = slot_index(b, node, slot);
    Size stride = size_is_constant(at) ? one : size_coefficient(index, at);
    Size dilation = slot < 0 ? one : size_coefficient(index, tap);
    if (slot < -1 || !fits(stride, 1, &l->stride[side]) || !fits(dilation, 1, &l->dilation[side]) ||
        !fits(slot_extent(b, node, slot), 1, &l->taps[side]) || size_range(length).low < 1 ||
        !fits(size_sub(size_add(size_mul(stride, at), size_mul(dilation, tap)), index), 0,
              &l->before[side]))
        return false;
    int64_t span = (int64_t)(l->taps[side] - 1) * l->dilation[side] + 1;
    m->input.dims[1 + side] = length;
    m->output.dims[1 + side] = count;
    m->read.index[axis] = size_index(1 + side, length);
    m->result.index[1 + side] = at;
    for (; l->after[side] <= span + l->before[side]; l->after[side]++) {
        Size room = size_add_int(length, (int64_t)l->before[side] + l->after[side] - span);
        if (size_range(room).low >= 0 &&
            size_is_equal(size_add_int(size_div(room, stride), 1), count) == PROVED)
            return true;
    }
    return false;
}

static bool match_convolution(Builder *b, const Node *node, Match *m)
{
    IngotXnnpackLayer *l = &m->layer;
    const Map *read = node->attributes.maps[0];
    const Shape *x = &node->operands[0]->shape, *y = &node->results[0]->shape;
    if (y->rank < 3 || y->rank > 4 || x->rank != y->rank || x->dims[0] != y->dims[0] ||
        read->index[0] != slot_index(b, node, 0) ||
        (read->condition && read->condition != map_in_bounds(b->context, read, x)))
        return false;
    uint32_t group_inputs;
    m->channel_axis = 1;
    m->channel_slot = summed_slot(read->index[1], y->rank);
    if (m->channel_slot < -1 || !fits(slot_extent(b, node, m->channel_slot), 1, &group_inputs) ||
        !fits(x->dims[1], 1, &l->inputs) || !fits(y->dims[1], 1, &l->outputs) ||
        l->inputs % group_inputs || l->outputs % (l->groups = l->inputs / group_inputs))
        return false;
    Size group = size_div_int(slot_index(b, node, 1), l->outputs / l->groups);
    if (read->index[1] !=
        size_add(size_mul_int(group, group_inputs), slot_index(b, node, m->channel_slot)))
        return false;

    Size one = ir_size(b, 1);
    m->input = (Shape){4, {x->dims[0], one, one, x->dims[1]}};
    m->output = (Shape){4, {y->dims[0], one, one, y->dims[1]}};
    m->read = (Map){x->rank, .index = {read->index[0], size_index(3, x->dims[1])}};
    m->result =
        (Map){4, .index = {read->index[0], ir_size(b, 0), ir_size(b, 0), slot_index(b, node, 1)}};
    for (int axis = 2; axis < y->rank; axis++)
        if (!match_window(b, node, axis, axis + 2 - y->rank, m))
            return false;
    return true;
}

/* As IngotXnnpackLayer orders them, or NULL unless the match accounts for every slot. */
static const Array *filters_of(Builder *b, const Node *node, const Match *m)
{
    const Attributes *a = &node->attributes;
    const int slots[] = {m->channel_axis, m->tap_slots[0], m->tap_slots[1], m->channel_slot};
    int rank = node->results[0]->shape.rank;
    Size point[2 * MAX_RANK] = {0};
    Shape shape = {0};
    uint32_t used = 0;
    for (int axis = 0; axis < 4; axis++) {
        int slot = slots[axis];
        shape_append(&shape,
                     axis ? slot_extent(b, node, slot) : node->results[0]->shape.dims[slot]);
        if (slot >= 0 && point[slot])
            return NULL;
        if (slot >= 0) {
            point[slot] = size_index(axis, shape.dims[axis]);
            used |= 1U << slot;
        }
    }
    for (int i = 0; i < a->size_count; i++)
        if (!size_is(a->sizes[i], 1) && !point[rank + i])
            return NULL;
    if (a->maps[1]->condition || map_slots(a->maps[1]) & ~used)
        return NULL;
    Map map = map_at(a->maps[1], point);
    return evaluate_constant(b->program, ir_map(b, node->operands[1], shape, &map));
}

static Match empty_match(void)
{
    return (Match){{.groups = 1,
                    .taps = {1, 1},
                    .stride = {1, 1},
                    .dilation = {1, 1},
                    .lowest = -INFINITY,
                    .highest = INFINITY},
                   .tap_slots = {-1, -1}};
}

static const Array *match_layer(Builder *b, const Node *node, Match *m)
{

    if (node->op != OP_CONTRACT || !value_array(node->operands[1]) ||
        node->operands[0]->dtype != DTYPE_F32 || node->operands[1]->dtype != DTYPE_F32 ||
        node->results[0]->dtype != DTYPE_F32)
        return NULL;
    for (int is_linear = 0; is_linear < 2; is_linear++) {
        *m = empty_match();
        bool has_form = (is_linear ? match_linear(node, m) : match_convolution(b, node, m)) &&
                        fits(node->results[0]->shape.dims[m->channel_axis], 1, &m->layer.outputs);
        const Array *filters = has_form ? filters_of(b, node, m) : NULL;
        if (filters)
            return filters;
    }
    return NULL;
}

static Value *input_of(Builder *b, const Node *node, const Match *m)
{
    Value *x = node->operands[0];
    if (!value_is(x, OP_MAP) || x->node->operand_count > 1)
        return ir_map(b, x, m->input, &m->read);
    Map both = map_compose(x->node->attributes.maps[0], &m->read);
    return ir_map(b, x->node->operands[0], m->input, &both);
}

static Value *delegate(Delegation *d, Builder *b, const Node *node, Tail *tail)
{
    Match m;
    const Array *filters = match_layer(b, node, &m);
    if (!filters)
        return NULL;
    int64_t header = sizeof m.layer / sizeof(float) + m.layer.outputs;
    Array block = array_new(b->context, DTYPE_U32, 1, &(int64_t){header + array_count(filters)});
    m.layer.number = d->count++;
    memcpy(block.data, &m.layer, sizeof m.layer);
    memcpy((float *)block.data + header, filters->data, array_bytes(filters));
    *tail = (Tail){block.data, m.channel_axis};

    Value *operands[] = {input_of(b, node, &m), ir_array(b, block)};
    Value *y = ir_value(b, OP_EXTERNAL, 2, operands, (Attributes){.name = XNNPACK_FUNCTION},
                        DTYPE_F32, m.output);
    return ir_map(b, y, node->results[0]->shape, &m.result);
}

static bool absorb_bias(Builder *b, const Tail *tail, Value *bias)
{
    const Map *map = value_is(bias, OP_MAP) ? bias->node->attributes.maps[0] : NULL;
    IngotXnnpackLayer *layer = tail->layer;
    if (!map || map->condition || map_slots(map) & ~(1U << tail->channel_axis) ||
        !value_array(bias->node->operands[0]) || layer->lowest > -INFINITY ||
        layer->highest < INFINITY)
        return false;
    Shape channels = shape_of(1, &bias->shape.dims[tail->channel_axis]);
    Size point[MAX_RANK] = {0};
    point[tail->channel_axis] = size_index(0, channels.dims[0]);
    Map each = map_at(map, point);
    const Array *array =
        evaluate_constant(b->program, ir_map(b, bias->node->operands[0], channels, &each));
    for (uint32_t i = 0; array && i < layer->outputs; i++)
        ((float *)(layer + 1))[i] += ((const float *)array->data)[i];
    return array;
}

static bool absorb(Builder *b, const Tail *tail, ElementOp op, Value *other)
{
    IngotXnnpackLayer *layer = tail->layer;
    if (op == ELEMENT_ADD)
        return absorb_bias(b, tail, other);
    if ((op != ELEMENT_MIN && op != ELEMENT_MAX) || !value_is(other, OP_FILL))
        return false;
    float limit = (float)other->node->attributes.scalar.real;
    bool is_within = limit > layer->lowest && limit < layer->highest;
    if (is_within)
        *(op == ELEMENT_MIN ? &layer->highest : &layer->lowest) = limit;
    return is_within;
}

static Value *rewrite_layer(Builder *b, Node *node, void *data)
{
    Delegation *d = data;
    Tail tail;
    Value *y = delegate(d, b, node, &tail);
    for (int i = 0; !y && node->op == OP_ELEMENTWISE && node->operand_count == 2 && i < 2; i++) {
        const Tail *open = table_get_pointer(d->tails, node->operands[i]);
        if (open && absorb(b, open, node->attributes.element, node->operands[!i])) {
            tail = *open;
            y = node->operands[i];
        }
    }
    if (y)
        table_set_pointer(d->tails, y,
                          d->uses[node->results[0]->id] == 1
                              ? duplicate(b->context, &tail, 1, sizeof tail)
                              : NULL);
    return y;
}

void delegate_to_xnnpack(Program *program)
{
    Delegation d = {count_uses(program), table_new(program->context), 0};
    for (int i = 0; i < program->functions.count; i++)
        region_rewrite(program, program->functions.items[i]->body, rewrite_layer, &d);
    prune(program);
}
