/* Names a kernel for what it does, so that a profile reads like the model. */
#include "lower/lowering.h"
#include "support/text.h"

#include <inttypes.h>
#include <string.h>

static bool has_element(const Formula *formula, ElementOp op)
{
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = formula->terms.items[i];
        if (term->kind == TERM_ELEMENT && term->element == op && !term->is_summed)
            return true;
    }
    return false;
}

/* The extents of the summed axes that slide over the first operand, as "3x3". */
static const char *product_name(Context *context, const Formula *formula)
{
    if (formula->block_sum)
        return "matmul";
    Text window = text_new(context);
    int window_axes = 0;
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = formula->terms.items[i];
        if (term->source && value_array(term->source) &&
            term->source->node->attributes.constant->is_sparse)
            return "winograd";
        for (int axis = 0; term->is_summed && term->source && axis < term->map.rank; axis++) {
            Size index = term->map.index[axis];
            for (int k = 0; k < formula->summed.count && index->kind == SIZE_SUM; k++) {
                Size tap = formula->summed.items[k];
                if (index->count > 1 && size_contains(index, tap) && !value_array(term->source) &&
                    size_is_constant(tap->operands[0]) && axis >= 2 &&
                    term->map.rank == formula->domain->shape.rank)
                    text_print(&window, "%s%" PRId64, window_axes++ ? "x" : "",
                               tap->operands[0]->value);
            }
        }
    }
    if (!window_axes)
        return "matmul";
    return format_string(context, "%sconv%s", window_axes == formula->summed.count ? "dw" : "",
                         window.data);
}

static void add_word(Text *name, const char *word)
{
    if (word && !strstr(name->data, word))
        text_print(name, "%s_", word);
}

static void add_stage(Text *name, const Formula *formula)
{
    static const struct {
        ElementOp op;
        const char *word;
    } notable[] = {{ELEMENT_ERF, "gelu"},      {ELEMENT_TANH, "tanh"}, {ELEMENT_EXP, "exp"},
                   {ELEMENT_QUICK_EXP, "exp"}, {ELEMENT_LOG, "log"},   {ELEMENT_SQRT, "norm"},
                   {ELEMENT_MAX, "relu"}};
    const Term *summand = formula->sum ? formula->sum->operands[0] : NULL;
    if (value_is(formula->root, OP_FFT))
        add_word(name, "fft");
    else if (summand && summand->kind == TERM_ELEMENT && summand->element == ELEMENT_MUL &&
             summand->operands[0] != summand->operands[1])
        add_word(name, product_name(name->context, formula));
    else if (summand)
        add_word(name, formula->sum->element == ELEMENT_ADD
                           ? "sum"
                           : element_info(formula->sum->element)->name);
    for (size_t i = 0; i < COUNT_OF(notable); i++)
        add_word(name, has_element(formula, notable[i].op) ? notable[i].word : NULL);
}

const char *kernel_name(Context *context, const Kernel *kernel)
{
    Text name = text_new(context);
    const Formula *root = kernel->stages[0].formula;
    for (int i = kernel->stage_count - 1; i >= 0; i--)
        add_stage(&name, kernel->stages[i].formula);
    if (!name.length && root->is_padding)
        add_word(&name, "pad");
    else if (!name.length && root->lookups.count)
        add_word(&name, value_is(root->root, OP_SCATTER) ? "scatter" : "gather");
    else if (!name.length && root->result->kind == TERM_ELEMENT)
        add_word(&name, element_info(root->result->element)->name);
    else if (!name.length)
        add_word(&name, root->result->kind == TERM_LOAD ? "copy" : "fill");

    const char *separator = "";
    for (int i = 0; i < root->domain->shape.rank; i++) {
        Size dim = root->domain->shape.dims[i];
        if (size_is(dim, 1))
            continue;
        text_print(&name, "%s%s", separator, size_is_constant(dim) ? size_text(dim) : "N");
        separator = "x";
    }
    text_print(&name, "%s", *separator ? "" : "1");
    return name.data;
}
