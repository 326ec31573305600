/* One walk over the program notes which values are linear in integers, and how. With that,
 *
 *   - a contraction of two such values becomes an integer one (layers.c);
 *   - weights that meet floats stay narrow, in the forms that --weights has (weights.c);
 *   - a quantize takes its result straight from the integers before it (rounding.c, rescale.c).
 *
 * Whatever is not recognised still gives the right result, in float. */
#include "quantize/adopt.h"

#include "passes/passes.h"
#include "quantize/adopt/adopter.h"

static Value *adopt_node(Builder *b, Node *node, void *data)
{
    Adopter *a = data;
    if (node->result_count != 1 || node->region_count)
        return NULL;
    Value *result = node->results[0];
    is_fixed(a, result); /* in order, so that the question never goes deep */
    Value *better = node->op == OP_CONTRACT ? adopt_layer(a, b, node)
                    : node->op == OP_REDUCE ? fold_total(a, b, node)
                    : node->op == OP_GATHER ? adopt_table(a, b, node)
                                            : adopt_rounding(a, b, result);
    if (!better)
        find_linear(a, b, result);
    a->has_changed |= better != NULL;
    return better;
}

static void warn_of_floats(const Adopter *a)
{
    static const char *const reasons[] = {
        [EXCUSE_BLOCKS] = "its weights' scales or zero points change along the sum",
        [EXCUSE_NIBBLES] = "its weights are kept at four bits",
        [EXCUSE_GRID] = "an input does not have one scale and one whole zero point along the sum",
    };
    for (int i = 0; i < EXCUSE_COUNT; i++) {
        int others = a->left_in_float[i].count - 1;
        a->context->location = a->left_in_float[i].first;
        if (others >= 0)
            warn(a->context, "this quantized layer multiplies in float, because %s%s", reasons[i],
                 others ? format_string(a->context, ". The same goes for %d more", others) : "");
    }
    a->context->location = NULL;
}

bool adopt(Program *program, bool is_integer_only, const QuantizeOptions *options)
{
    Adopter a = {
        .options = options, .is_integer_only = is_integer_only, .context = program->context};
    int value_count = program->value_count;
    for (int i = 0; i < program->functions.count; i++)
        region_rewrite(program, program->functions.items[i]->body, adopt_node, &a);
    warn_of_floats(&a);
    if (a.has_changed)
        simplify(program);
    else if (program->value_count != value_count)
        prune(program);
    return a.rounds_activations;
}
