/* A table that is also a product's weights, as a language model's embedding is its head, ships
 * once: the lookups read it from the product's panels. */
#include "lower/lower_nest.h"

typedef struct {
    Lowering *lowering;
    Table *looked_up; /* Constants */
    bool packs;       /* on the second walk */
} Search;

static void visit_formula(Search *s, const Formula *formula, bool *has_table)
{
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = formula->terms.items[i];
        if (!term->source || !value_array(term->source))
            continue;
        const Constant *constant = term->source->node->attributes.constant;
        if (is_looked_up(formula, term))
            table_set_pointer(s->looked_up, constant, constant);
        else
            *has_table |= term->is_summed && table_get_pointer(s->looked_up, constant);
    }
}

static void pack_tables(const Search *s, const Kernel *kernel)
{
    Lowering *l = s->lowering;
    NestList nests = kernel_nests(l->context, l->target, kernel);
    for (int i = 0; i < nests.count; i++) {
        Nest *nest = nests.items[i];
        tile_obey(nest);
        for (int k = 0; k < nest->formula->terms.count; k++) {
            const Term *term = term_at(nest, k);
            if (!term->is_summed || !tile_packs(nest, term))
                continue;
            const Constant *constant = term->source->node->attributes.constant;
            if (table_get_pointer(s->looked_up, constant) &&
                !table_get_pointer(l->tables, constant))
                table_set_pointer(l->tables, constant, pack_table(l, nest, term));
        }
    }
}

static void walk(Search *s, const Region *region)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            walk(s, node->regions[i]);
        if (!node_is_kernel(node))
            continue;
        const Kernel *kernel = s->lowering->plan->values[node->results[0]->id].kernel;
        bool has_table = false;
        for (int i = 0; kernel && i < kernel->stage_count; i++)
            visit_formula(s, kernel->stages[i].formula, &has_table);
        if (has_table && s->packs)
            pack_tables(s, kernel);
    }
}

bool is_looked_up(const Formula *formula, const Term *term)
{
    for (int i = 0; i < formula->lookups.count; i++)
        for (int axis = 0; axis < term->map.rank; axis++)
            if (!size_is_constant(formula->lookups.items[i].index) &&
                size_contains(term->map.index[axis], formula->lookups.items[i].index))
                return true;
    return false;
}

void pack_tied_weights(Lowering *l)
{
    const Program *program = l->schedule->program;
    Search s = {l, table_new(l->context), false};
    for (int round = 0; round < 2; round++, s.packs = true)
        for (int i = 0; i < program->functions.count; i++)
            walk(&s, program->functions.items[i]->body);
}
