/* Chooses which layers to quantize, has each one built, and then redirects the float program's uses
 * to what was built. */
#include "quantize/quantizer.h"

#include "cost/estimate.h"
#include "quantize/block_rows.h"

#include <fnmatch.h>

typedef struct {
    Quantizer quantizer;
    bool *was_matched; /* for each --keep-float pattern */
} Pass;

static void survey(Pass *p, Region *region)
{
    Quantizer *q = &p->quantizer;
    for (int i = 0; i < region->parameters.count; i++)
        note_of(q, region->parameters.items[i])->region = region;
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->operand_count; i++) {
            Note *operand = note_of(q, node->operands[i]);
            operand->uses++;
            operand->is_read_in_loop |=
                operand->region != region && region->owner && region->owner->op == OP_LOOP;
        }
        for (int i = 0; i < node->region_count; i++)
            survey(p, node->regions[i]);
        for (int i = 0; i < node->result_count; i++)
            note_of(q, node->results[i])->region = region;
        if (is_table_lookup(node))
            PUSH(q->program->context, q->tables, node->operands[0]);
        PUSH(q->program->context, q->nodes, node);
    }
    for (int i = 0; i < region->yields.count; i++)
        note_of(q, region->yields.items[i])->is_output = true;
}

/* A logarithm magnifies the error of small numbers, as in a mel spectrogram. So the contraction
 * before one stays float, and so does one whose square or magnitude that one sums. */
static void protect_from_logarithm(Quantizer *q, const Value *value, bool is_magnified, int budget)
{
    const Node *node = value->node;
    if (!node || !budget || value_is_element(value, ELEMENT_EXP) ||
        value_is_element(value, ELEMENT_TANH))
        return;
    if (node->op == OP_CONTRACT) {
        if (!is_magnified)
            return;
        note_of(q, value)->is_delicate = true;
        is_magnified = false;
    }
    is_magnified |=
        value_is_element(value, ELEMENT_ABS) || value_is_element(value, ELEMENT_POW) ||
        (value_is_element(value, ELEMENT_MUL) && node->operands[0] == node->operands[1]);
    for (int i = 0; i < node->operand_count && i < 2; i++)
        if (!i || node->operands[i] != node->operands[0])
            protect_from_logarithm(q, node->operands[i], is_magnified, budget - 1);
}

/* A pattern names a module, and with it every module inside. */
bool pattern_covers(Context *context, const char *pattern, const Location *location)
{
    const char *module = location ? location->module : NULL;
    return module && (!fnmatch(pattern, module, 0) ||
                      !fnmatch(format_string(context, "%s.*", pattern), module, 0));
}

static bool is_kept_float(Pass *p, const Node *node)
{
    const QuantizeOptions *options = p->quantizer.options;
    bool is_affected = node->op == OP_CONTRACT || node->op == OP_GATHER ||
                       (options->mode == QUANTIZE_INT8 && options->is_integer_only);
    bool is_kept = false;
    for (int i = 0; i < options->pattern_count; i++) {
        if (pattern_covers(p->quantizer.program->context, options->keep_float[i], node->location)) {
            is_kept = true;
            p->was_matched[i] |= is_affected;
        }
    }
    return is_kept;
}

/* Blocks make the arithmetic of 8-bit layers a third slower. That shows only in a large model that
 * uses each weight many times, and is worth it even there if errors move the odds of a word. */
static bool wants_blocks(const Quantizer *q)
{
    if (q->options->mode != QUANTIZE_INT8_DYNAMIC || q->options->has_slow_floats)
        return q->options->mode == QUANTIZE_INT4_DYNAMIC;
    double products = 0, weights = 0;
    for (int i = 0; i < q->nodes.count; i++) {
        const Node *node = q->nodes.items[i];
        int side = weight_side(node);
        if (side < 0 || !suits_blocks(node, side))
            continue;
        if (scores_vocabulary(q, node))
            return true;
        products += shape_typical_count(&node->results[0]->shape) * node_summed_count(node);
        weights += shape_typical_count(&node->operands[side]->shape);
    }
    return products < costs.unblocked_products || products < costs.paired_uses * weights;
}

/* A table may turn out to be a layer's weights too, so it waits for the layers. */
static bool goes_last(const Quantizer *q, const Node *node)
{
    return q->has_blocks && is_table_lookup(node);
}

static void quantize_layer(Quantizer *q, Node *node)
{
    Builder b = builder_before(q->program, node);
    b.context->location = node->location;
    Note *note = note_of(q, node->results[0]);
    note->replacement = q->options->avoids_floats ? quantize_spectrum(q, &b, node) : NULL;
    if (note->replacement && node->op == OP_CONTRACT)
        PUSH(b.context, q->layers, (Layer){node->results[0], note->replacement, node->location});
    if (q->options->mode == QUANTIZE_INT8 && !q->options->is_integer_only)
        roughen_logistic(q, node);
    if (note->replacement || note->is_delicate ||
        (node->op != OP_CONTRACT && node->op != OP_GATHER))
        return;
    Value *after = NULL;
    if (q->options->mode == QUANTIZE_INT8)
        after = quantize_static(q, &b, node);
    if (q->has_blocks)
        after = is_table_lookup(node) ? look_up_in_blocks(q, &b, node)
                                      : quantize_in_blocks(q, &b, node);
    if (!after && is_dynamic_mode(q->options->mode))
        after = quantize_dynamic(q, &b, node);
    if (!after && q->options->has_half_precision)
        after = halve_layer(q, &b, node);
    if (!after && (q->options->weights != WEIGHTS_FLOAT ||
                   (q->options->mode == QUANTIZE_INT4_DYNAMIC && is_table_lookup(node))))
        after = narrow_weights(q, &b, node);
    note->replacement = after;
    if (after)
        PUSH(b.context, q->layers, (Layer){node->results[0], after, node->location});
}

static void check_patterns(const Pass *p)
{
    const QuantizeOptions *options = p->quantizer.options;
    Context *context = p->quantizer.program->context;
    for (int i = 0; i < options->pattern_count; i++) {
        if (p->was_matched[i])
            continue;
        const char *example = NULL;
        for (int k = 0; k < p->quantizer.nodes.count && !example; k++)
            if (p->quantizer.nodes.items[k]->op == OP_CONTRACT &&
                p->quantizer.nodes.items[k]->location)
                example = p->quantizer.nodes.items[k]->location->module;
        fail(context, "--keep-float '%s' matches no layer with weights%s", options->keep_float[i],
             example ? format_string(context, ". A module path looks like '%s'", example) : "");
    }
}

static void note_exceptions(Pass *p)
{
    enum { LOGARITHM_REACH = 12 };
    Quantizer *q = &p->quantizer;
    const bool *is_in_blocks = find_block_sums(q->program);
    for (int i = 0; i < q->nodes.count; i++) {
        const Node *node = q->nodes.items[i];
        for (int k = 0; k < node->result_count; k++)
            note_of(q, node->results[k])->is_kept = is_kept_float(p, node);
        /* An adopted layer's sum over its blocks looks like a layer, with the scales as weights. */
        if (node->op == OP_CONTRACT && is_in_blocks[node->operands[0]->id])
            note_of(q, node->results[0])->is_kept = true;
        if (node->op == OP_ELEMENTWISE && (value_is_element(node->results[0], ELEMENT_LOG) ||
                                           value_is_element(node->results[0], ELEMENT_LOG1P)))
            protect_from_logarithm(q, node->operands[0], true, LOGARITHM_REACH);
    }
    check_patterns(p);
}

/* Layers ask for the integers that they need. These are worth having for floats to read, too. */
static void spare_floats(Quantizer *q, Node *node)
{
    Value *value = node->op == OP_COMMIT ? node->operands[1]
                   : node->result_count  ? node->results[0]
                                         : NULL;
    while (node->op == OP_COMMIT && value_is(value, OP_MAP))
        value = value->node->operands[0];
    const Note *note = value ? note_of(q, value) : NULL;
    if (node->op == OP_LOOP)
        finish_carrying(q, node);
    else if (!note || !note->is_integral || !note->is_fine)
        return;
    else if (node->op == OP_COMMIT
                 ? note->is_gate
                 : note->source && (q->options->avoids_floats || !curve_reads_floats(q, value)))
        own_form(q, value);
}

static void redirect_uses(const Quantizer *q, int count, Value *const *values)
{
    for (int i = 0; i < count; i++)
        if (values[i]->id < q->note_count && note_of(q, values[i])->replacement)
            value_replace(values[i], note_of(q, values[i])->replacement);
}

LayerList quantize(Program *program, const QuantizeOptions *options)
{
    Context *context = program->context;
    bool stays_in_integers = options->mode == QUANTIZE_INT8 && options->is_integer_only;
    if (stays_in_integers)
        divide_by_multiplying(program);
    Pass p = {.quantizer = {.program = program,
                            .options = options,
                            .note_count = program->value_count,
                            .notes = NEW_ARRAY(context, Note, program->value_count),
                            .weights = table_new(context),
                            .balances = table_new(context)},
              .was_matched = NEW_ARRAY(context, bool, options->pattern_count)};
    Quantizer *q = &p.quantizer;
    for (int i = 0; i < program->functions.count; i++)
        survey(&p, program->functions.items[i]->body);
    note_exceptions(&p);
    if (options->has_half_precision)
        choose_half_layers(q);
    q->has_blocks = wants_blocks(q);
    if (options->mode == QUANTIZE_INT8)
        calibrate(q);
    else if (q->has_blocks && options->samples.count)
        measure_powers(q);
    if (stays_in_integers) {
        find_curves(q);
        mark_fine_values(q);
    }
    if (options->has_integer_ports)
        start_integer_ports(q);
    for (int i = 0; stays_in_integers && i < q->nodes.count; i++)
        if (q->nodes.items[i]->op == OP_LOOP)
            start_carrying(q, q->nodes.items[i]);

    for (int i = 0; i < q->nodes.count; i++) {
        Node *node = q->nodes.items[i];
        if (node->result_count == 1 && !note_of(q, node->results[0])->is_kept &&
            !node->region_count && !goes_last(q, node))
            quantize_layer(q, node);
        note_integrality(q, node);
    }
    for (int i = 0; i < q->nodes.count; i++)
        if (goes_last(q, q->nodes.items[i]) && !note_of(q, q->nodes.items[i]->results[0])->is_kept)
            quantize_layer(q, q->nodes.items[i]);
    if (options->has_integer_ports)
        finish_integer_ports(q);
    for (int i = 0; stays_in_integers && i < q->nodes.count; i++)
        spare_floats(q, q->nodes.items[i]);
    context->location = NULL;

    for (int i = 0; i < q->nodes.count; i++) {
        const Node *node = q->nodes.items[i];
        redirect_uses(q, node->result_count, node->results);
        if (node->op == OP_LOOP)
            redirect_uses(q, node->regions[0]->parameters.count,
                          node->regions[0]->parameters.items);
    }
    for (int i = 0; i < program->functions.count; i++)
        region_resolve(program->functions.items[i]->body);
    return q->layers;
}
