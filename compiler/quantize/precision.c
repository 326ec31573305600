/* Marks the values for which bytes are too coarse, and which so get wide forms. That starts from:
 *
 * - a step that meets a statistic of its own row, as in softmax and the norms;
 * - a recurrent cell: what a loop or the state carries, or gates that multiply gated values;
 * - a curve that is too steep for a table of bytes, or whose result is read as a float.
 *
 * From there it spreads through elementwise steps and moves, as far as the layers on either side.
 */
#include "quantize/quantizer.h"

#include "passes/passes.h"

/* What is true of a value through the steps since the last layer. */
typedef struct {
    bool is_statistic; /* it follows from reductions and constants alone */
    bool has_layer, has_curve, has_product;
    bool is_read_as_float;
} Trail;

static bool is_broadcast(const Value *value)
{
    if (!value_is(value, OP_MAP))
        return false;
    uint32_t slots = map_slots(value->node->attributes.maps[0]);
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (!(slots >> axis & 1) && !size_is(value->shape.dims[axis], 1))
            return true;
    return false;
}

static bool is_step(const Node *node)
{
    return node->op == OP_ELEMENTWISE || node->op == OP_MAP || node->op == OP_SCATTER;
}

bool is_product(const Quantizer *q, const Value *value)
{
    return value_is_element(value, ELEMENT_MUL) && !note_of(q, value)->source &&
           !split_constant(NULL, value, NULL);
}

static void mark_gate(const Quantizer *q, const Value *value)
{
    note_of(q, value)->is_fine = note_of(q, value)->is_gate = true;
}

static void follow_step(const Quantizer *q, const Node *node, Trail *trails)
{
    Value *value = node->results[0];
    Trail *trail = &trails[value->id];
    bool meets_statistic = false, is_spread = false;
    for (int i = 0; i < node->operand_count; i++) {
        const Trail *operand = &trails[node->operands[i]->id];
        trail->is_statistic |= operand->is_statistic;
        trail->has_layer |= operand->has_layer;
        trail->has_curve |= operand->has_curve;
        trail->has_product |= operand->has_product;
        is_spread |= is_broadcast(node->operands[i]);
        meets_statistic |= operand->is_statistic && is_broadcast(node->operands[i]);
    }
    if (node->op != OP_ELEMENTWISE)
        return;
    if (meets_statistic)
        note_of(q, value)->is_fine = true;
    if (is_product(q, value) && !is_spread && trail->has_product && trail->has_curve)
        mark_gate(q, value);
    trail->is_statistic &= !meets_statistic;
    trail->has_product |= is_product(q, value) && !is_spread;
    trail->has_curve |= note_of(q, value)->source != NULL;
}

/* A cache of earlier columns is carried too, but is made by moving, not by arithmetic. */
static bool is_next_state(const Trail *trails, const Value *value)
{
    bool is_cell = trails[value->id].has_layer && trails[value->id].has_curve;
    while (value_is(value, OP_MAP))
        value = value->node->operands[0];
    return is_cell && value->dtype == DTYPE_F32 && value_is(value, OP_ELEMENTWISE);
}

static void mark_cells(const Quantizer *q, const Node *node, const Trail *trails)
{
    if (node->op == OP_COMMIT && is_next_state(trails, node->operands[1]))
        mark_gate(q, node->operands[1]);
    for (int i = 0; node->op == OP_LOOP && i < node->result_count; i++) {
        const Region *body = node->regions[0];
        if (!is_next_state(trails, body->yields.items[i + 1]))
            continue;
        mark_gate(q, body->yields.items[i + 1]);
        mark_gate(q, body->parameters.items[i]);
        mark_gate(q, node->results[i]);
    }
}

static bool reads_integers(const Quantizer *q, const Node *node)
{
    const Note *note = node->result_count == 1 ? note_of(q, node->results[0]) : NULL;
    return note && !note->is_kept && !note->is_delicate &&
           (node->op == OP_CONTRACT || node->op == OP_REDUCE || is_step(node));
}

static void spread_backwards(const Quantizer *q, const Node *node, Trail *trails)
{
    Value *value = is_step(node) ? node->results[0] : NULL;
    Note *note = value ? note_of(q, value) : &(Note){0};
    bool is_port = q->options->has_integer_ports && !node->parent->owner;
    bool is_read_as_float =
        value && (trails[value->id].is_read_as_float || (note->is_output && !is_port));
    if (value && is_curve_end(q, value) && (is_read_as_float || !curve_suits_bytes(q, value)))
        note->is_fine = true;
    for (int i = 0; i < node->operand_count; i++) {
        Note *operand = note_of(q, node->operands[i]);
        operand->is_fine |= note->is_fine;
        operand->is_gate |=
            note->is_gate && !value_is(node->operands[i], OP_LOOP) && node->operands[i]->node;
        trails[node->operands[i]->id].is_read_as_float |=
            is_read_as_float || !reads_integers(q, node);
    }
}

static void spread_forwards(const Quantizer *q, const Node *node)
{
    for (int i = 0; (is_step(node) || node->op == OP_REDUCE) && i < node->operand_count; i++)
        if (!read_constant(NULL, node->operands[i], NULL))
            note_of(q, node->results[0])->is_fine |= note_of(q, node->operands[i])->is_fine;
    for (int i = 0; node->op == OP_LOOP && i < node->result_count; i++)
        note_of(q, node->results[i])->is_fine |=
            note_of(q, node->regions[0]->yields.items[i + 1])->is_fine;
}

void mark_fine_values(Quantizer *q)
{
    Trail *trails = NEW_ARRAY(q->program->context, Trail, q->note_count);
    for (int i = 0; i < q->nodes.count; i++) {
        const Node *node = q->nodes.items[i];
        if (node->op == OP_CONTRACT || node->op == OP_REDUCE)
            trails[node->results[0]->id] = (Trail){.has_layer = node->op == OP_CONTRACT,
                                                   .is_statistic = node->op == OP_REDUCE};
        if (is_step(node))
            follow_step(q, node, trails);
        mark_cells(q, node, trails);
    }
    for (int i = q->nodes.count - 1; i >= 0; i--)
        spread_backwards(q, q->nodes.items[i], trails);
    for (int i = 0; i < q->nodes.count; i++)
        spread_forwards(q, q->nodes.items[i]);
}

static Value *multiply_by_inverse(Builder *b, Node *node, void *data)
{
    (void)data;
    Value *y = node->op == OP_ELEMENTWISE && node->attributes.element == ELEMENT_DIV
                   ? node->operands[1]
                   : NULL;
    if (!y || y->dtype != DTYPE_F32 || !is_broadcast(y) || y->node->operand_count > 1 ||
        read_constant(NULL, y, NULL))
        return NULL;
    Value *inverse = ir_div(b, ir_number(b, DTYPE_F32, 1), y->node->operands[0]);
    return ir_mul(b, node->operands[0], ir_map(b, inverse, y->shape, y->node->attributes.maps[0]));
}

void divide_by_multiplying(Program *program)
{
    for (int i = 0; i < program->functions.count; i++)
        region_rewrite(program, program->functions.items[i]->body, multiply_by_inverse, NULL);
    prune(program);
}
