/* Finds what the rings hold before the first call, by evaluating the whole model on zeros: all of a
 * window, and of a sequence the columns that come of padding alone. */
#include "ir/copy.h"
#include "ir/evaluate.h"
#include "stream/signals.h"

static bool needs_priming(const Signal *signal)
{
    return span_length(signal->history) && signal->history.end > 0 && signal->kind != SIGNAL_INPUT;
}

/* No ring depends on what varies, so operands are all that there is to follow. */
static bool *find_needed(const Stream *s)
{
    bool *is_needed = NEW_ARRAY(s->context, bool, s->program->value_count);
    for (int i = 0; i < s->signals.count; i++)
        if (needs_priming(s->signals.items[i]))
            is_needed[s->signals.items[i]->value->id] = true;
    FOR_EACH_NODE_BACKWARDS (node, s->whole->body)
        for (int i = 0; node->result_count && i < node->operand_count; i++)
            is_needed[node->operands[i]->id] |= is_needed[node->results[0]->id];
    return is_needed;
}

void prime_rings(Stream *s)
{
    const bool *is_needed = find_needed(s);
    Function function = {.name = s->whole->name, .body = region_new(s->program)};
    Builder b = builder_at_end(s->program, function.body);
    Copier copier = copier_new(s->context);
    for (const Length *l = s->lengths.items; l < s->lengths.items + s->lengths.count; l++)
        table_set_pointer(copier.symbols, l->symbol,
                          ir_size(&b, l->first + (s->settled + 1) * l->step));
    for (int i = 0; i < s->feeds.count; i++) {
        const Value *input = s->signals.items[i]->value;
        table_set_pointer(
            copier.values, input,
            ir_fill(&b, input->dtype, copy_shape(&copier, &input->shape), (Scalar){0}));
    }
    FOR_EACH_NODE (node, s->whole->body)
        if (node->result_count && is_needed[node->results[0]->id])
            copy_node(&copier, &b, node);
    for (int i = 0; i < s->signals.count; i++)
        if (needs_priming(s->signals.items[i]))
            function_add_output(s->program, &function, (Port){.name = "ring"},
                                copy_of(&copier, s->signals.items[i]->value));
    Array *outputs = NEW_ARRAY(s->context, Array, function.outputs.count);
    evaluator_run(evaluator_new(s->program), &function, NULL, outputs);
    for (int i = 0; i < s->signals.count; i++)
        if (needs_priming(s->signals.items[i]))
            s->signals.items[i]->first_values = outputs++;
}
