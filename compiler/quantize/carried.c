/* Has loops carry integers. Each form is one more carried value beside the float one, which is
 * pruned once nothing reads it. */
#include "quantize/quantizer.h"

/* The new value's first and next contents are placeholders. */
static Value *add_carried(Program *program, Node *loop, DType dtype, Shape shape)
{
    Builder b = builder_before(program, loop);
    Value *parameter = region_add_parameter(program, loop->regions[0], dtype, shape);
    node_add_operand(program, loop, ir_undefined(&b, dtype, shape));
    PUSH(program->context, loop->regions[0]->yields, parameter);
    node_add_result(program, loop, dtype, shape);
    return parameter;
}

void start_carrying(Quantizer *q, Node *loop)
{
    Region *body = loop->regions[0];
    for (int i = 0, count = loop->result_count; i < count; i++) {
        Value *parameter = body->parameters.items[i];
        Note *inside = note_of(q, parameter), *next = note_of(q, body->yields.items[i + 1]);
        Note *after = note_of(q, loop->results[i]);
        Statistics *both =
            statistics_joined(q->program->context, inside->statistics, next->statistics);
        if (!inside->is_gate || after->is_kept || !statistics_are_finite(both) ||
            statistics_are_constant(both))
            continue;
        inside->statistics = next->statistics = after->statistics = both;
        inside->is_integral = after->is_integral = true;
        Grid grid = choose_wide_grid(both, WORD_BITS);
        Value *integers = add_carried(q->program, loop, DTYPE_I32, parameter->shape);
        give_form(q, parameter, FORM_WIDE, (Form){integers, grid});
        give_form(q, loop->results[i], FORM_WIDE,
                  (Form){loop->results[loop->result_count - 1], grid});
    }
}

void finish_carrying(Quantizer *q, Node *loop)
{
    Region *body = loop->regions[0];
    q->program->context->location = loop->location;
    for (int i = 0; i < loop->result_count && loop->results[i]->id < q->note_count; i++) {
        const Note *inside = note_of(q, body->parameters.items[i]);
        if (!inside->is_integral)
            continue;
        Form form = inside->forms[FORM_WIDE];
        int twin = value_result_index(note_of(q, loop->results[i])->forms[FORM_WIDE].integers) + 1;
        Value *first = loop->operands[i + 1], *next = body->yields.items[i + 1];
        if (note_of(q, next)->is_integral)
            own_form(q, next);
        Builder before = builder_before(q->program, loop), last = builder_at_end(q->program, body);
        first = requantize(q, &before, first, form.grid);
        next = requantize(q, &last, next, form.grid);
        loop->operands[twin] = first;
        body->yields.items[twin] = next;
    }
}

Value *collected_part(const Quantizer *q, const Value *result)
{
    if (!value_is(result, OP_LOOP) || result->id >= q->note_count ||
        !statistics_are_finite(note_of(q, result)->statistics))
        return NULL;
    int index = value_result_index(result);
    const Region *body = result->node->regions[0];
    const Value *next = body->yields.items[index + 1];
    bool is_collected = value_is(result->node->operands[index + 1], OP_UNDEFINED) &&
                        value_is(next, OP_SCATTER) && !next->node->attributes.combines &&
                        !next->node->attributes.size_count &&
                        next->node->operands[0] == body->parameters.items[index];
    return is_collected ? next->node->operands[1] : NULL;
}

Form collect_integers(Quantizer *q, const Value *result, Form part)
{
    Node *loop = result->node;
    Region *body = loop->regions[0];
    const Map *map = body->yields.items[value_result_index(result) + 1]->node->attributes.maps[0];
    Value *buffer = add_carried(q->program, loop, part.integers->dtype, result->shape);
    Builder b = builder_at_end(q->program, body);
    body->yields.items[loop->result_count] =
        ir_scatter(&b, buffer, part.integers, map, SCATTER_REPLACE, 0, NULL, NULL);
    return (Form){loop->results[loop->result_count - 1], part.grid};
}
