/* Turns priced bands and tiles into questions. Any may be an answer, but only the few that are
 * nearly the cheapest are worth a trial. */
#include "schedule/tune_kernels.h"

#include "cost/estimate.h"
#include "cost/tuning.h"
#include "ir/value_facts.h"
#include "schedule/tile.h"
#include "support/text.h"

#include <math.h>
#include <string.h>

static void add_value(Question *q, const Value *value)
{
    question_add_shape(q, value->dtype, &value->shape);
    question_add_number(q, value_inner_axis(value));
    question_add_number(q, value_array(value) ? -1 : (int)value->placement.storage);
}

static void add_formula(Question *q, const Formula *formula)
{
    add_value(q, formula->root);
    question_add_number(q, (int64_t)formula_summed_count(formula));
    for (int i = 0; i < formula->terms.count; i++) {
        const Term *term = formula->terms.items[i];
        if (term->source) {
            add_value(q, term->source);
            question_add_map(q, &term->map);
        } else if (term->kind == TERM_ELEMENT || term->kind == TERM_SUM) {
            const char *name = element_info(term->element)->name;
            q->hash = hash_bytes(q->hash, name, strlen(name));
        }
    }
}

static const Location *location_of(const Formula *formula)
{
    return formula->sources.count ? formula->sources.items[0] : NULL;
}

static const char *bands_text(Context *context, const Tiling *tiling, int rank)
{
    Text text = text_new(context);
    for (int i = 0; i < rank; i++)
        text_print(&text, "%s%lld", i ? " " : "", (long long)tiling->tile[i]);
    return text.data;
}

static double scratch_bytes(Context *context, Formula *const *formulas, int count,
                            const Tiling *tiling)
{
    KernelStage *stages = NEW_ARRAY(context, KernelStage, count);
    Kernel kernel = kernel_outline(context, stages, formulas[0], tiling);
    double bytes = 0;
    for (int i = 1; i < count; i++)
        bytes += dtype_bytes(formulas[i]->root->dtype) *
                 shape_largest_count(&kernel_add_outline(context, &kernel, formulas[i])->capacity);
    return bytes;
}

/* Trials run on one thread and take no note of memory, so a candidate must leave threads their
 * share of bands, and may not take much more scratch. */
void tune_bands(const Schedule *schedule, Formula *const *formulas, int count, PricedTilings all)
{
    Context *context = schedule->program->context;
    Value *root = formulas[0]->root;
    const Shape *shape = &formulas[0]->domain->shape;
    Question q = {TUNE_BANDS, .location = location_of(formulas[0]), .root = root->id,
                  .about =
                      format_string(context, "%d stages to %s", count, shape_text(context, shape))};
    for (int i = 0; i < count; i++)
        add_formula(&q, formulas[i]);
    Tiling *offered = NEW_ARRAY(context, Tiling, all.count + 1);
    memcpy(offered->tile, root->placement.band, sizeof offered->tile);
    question_offer(context, &q, bands_text(context, offered, shape->rank), false);
    double most_bytes =
        fmax(costs.tuned_scratch_growth * scratch_bytes(context, formulas, count, offered),
             schedule->target->l2_bytes);
    double fewest_bands = 1;
    for (int i = 0; i < all.count; i++)
        if (!memcmp(all.items[i].tiling.tile, offered->tile, sizeof offered->tile))
            fewest_bands = fmin(all.items[i].band_count, costs.tuned_fewest_bands);
    for (int done = 0, tried = 0; done < all.count; done++) {
        PricedTiling *next = all.items;
        for (int i = 1; i < all.count; i++)
            next = all.items[i].cycles < next->cycles ? &all.items[i] : next;
        next->cycles = INFINITY;
        bool is_promising = tried <= costs.tried_bands && next->band_count >= fewest_bands &&
                            scratch_bytes(context, formulas, count, &next->tiling) <= most_bytes;
        tried += is_promising;
        offered[q.candidates.count] = next->tiling;
        question_offer(context, &q, bands_text(context, &next->tiling, shape->rank), is_promising);
    }
    memcpy(root->placement.band, offered[tuning_choose(schedule, q)].tile, sizeof offered->tile);
}

static const char *tile_text(Context *context, const TileChoice *t)
{
    return format_string(context, "row_axis %d rows %d vectors %d unroll %d panels_outside %d",
                         t->row_axis, t->rows, t->vectors, t->unroll, t->panels_outside);
}

static bool has_same_columns(const TileChoice *a, const TileChoice *b)
{
    return a->row_axis == b->row_axis && a->vectors == b->vectors;
}

/* The variations of the usual tile, and the cheapest other tiles, with some of each width. */
static bool is_promising(const PricedTile *tile, const TileChoice *usual, PricedTiles all)
{
    if (tile->is_variation)
        return has_same_columns(&tile->choice, usual) && tile->choice.rows == usual->rows &&
               (tile->choice.unroll == usual->unroll ||
                tile->choice.panels_outside == usual->panels_outside);
    int cheaper = 0, cheaper_alike = 0;
    double least = tile->cycles;
    for (const PricedTile *other = all.items; other < all.items + all.count; other++) {
        bool is_cheaper = !other->is_variation && other->cycles < tile->cycles;
        cheaper += is_cheaper;
        cheaper_alike += is_cheaper && has_same_columns(&other->choice, &tile->choice);
        least = fmin(least, other->cycles);
    }
    return tile->cycles <= costs.tried_tile_spread * least &&
           (cheaper_alike == 0 ? cheaper < costs.tried_tile_rank : cheaper < costs.tried_tiles);
}

static bool keeps_width(const TileChoice *usual, PricedTiles all)
{
    for (int i = 0; i < all.count; i++)
        if (all.items[i].choice.vectors != usual->vectors)
            return false;
    return true;
}

void tune_tile(const Schedule *schedule, const Value *root, Nest *nest, PricedTiles all)
{
    Context *context = nest->context;
    TileChoice *usual = tile_choice_of(nest);
    Question q = {TUNE_TILE, .about = usual->note, .location = location_of(nest->formula),
                  .root = root->id};
    add_formula(&q, nest->formula);
    question_add_number(&q, keeps_width(usual, all) ? usual->vectors : 0);
    question_add_number(&q, usual->vector_axis);
    for (int axis = 0; axis < nest->axis_count; axis++)
        question_add_number(&q, typical_extent(nest, axis));
    question_offer(context, &q, tile_text(context, usual), false);
    for (int i = 0; i < all.count; i++)
        question_offer(context, &q, tile_text(context, &all.items[i].choice),
                       is_promising(&all.items[i], usual, all));
    int answer = tuning_choose(schedule, q);
    if (answer)
        *usual = all.items[answer - 1].choice;
    tile_obey(nest);
}
