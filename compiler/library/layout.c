/* Puts a stamp before the state and before the weights, and the first state after the weights.
 *
 * A stamp's hash covers what the code assumes, and not the values. For the weights that includes
 * the code itself, because a small constant may have been folded into it. */
#include "library/library.h"
#include "support/table.h"

#include <string.h>

static uint64_t hash_int(uint64_t hash, int64_t value)
{
    return hash_bytes(hash, &value, sizeof value);
}

static uint64_t hash_string(uint64_t hash, const char *string)
{
    return string ? hash_bytes(hash, string, strlen(string) + 1) : hash;
}

static uint64_t hash_segments(uint64_t hash, SegmentList segments)
{
    for (int i = 0; i < segments.count; i++) {
        const Segment *segment = &segments.items[i];
        hash =
            hash_int(hash_int(hash_string(hash, segment->name), segment->offset), segment->bytes);
    }
    return hash;
}

static bool is_zero(const Segment *segment)
{
    const char *data = segment->data;
    return !data || !segment->bytes ||
           (!data[0] && !memcmp(data, data + 1, (size_t)segment->bytes - 1));
}

static IngotStamp stamp(const char *magic, uint64_t layout)
{
    return (IngotStamp){load_little((const uint8_t *)magic, 8), layout};
}

/* Adds the variant's first state to the weights, and gives the hash of what its code assumes. */
static uint64_t lay_out_variant(Variant *variant, Image *weights, Context *context)
{
    const Lowered *lowered = &variant->compilation->lowered;
    IngotLayout *layout = &variant->layout;
    for (int i = 0; i < lowered->plan->state.count; i++) {
        const Segment *segment = &lowered->plan->state.items[i];
        if (is_zero(segment))
            continue;
        int64_t at = image_append(context, weights, segment->data, (size_t)segment->bytes);
        PUSH(context, variant->spans,
             (IngotSpan){(uint64_t)segment->offset + INGOT_ALIGNMENT, (uint64_t)at,
                         (uint64_t)segment->bytes});
    }

    uint64_t state_hash = variant->compilation->model.program->state_hash;
    layout->state_stamp = stamp("INGOTST1", state_hash);
    uint64_t hash = hash_bytes(hash_segments(state_hash, lowered->weights), variant->spans.items,
                               (size_t)variant->spans.count * sizeof(IngotSpan));
    for (int i = 0; i < lowered->module->functions.count; i++)
        hash = hash_string(hash, loop_function_text(context, lowered->module->functions.items[i]));
    for (int i = 0; i < lowered->module->data.count; i++)
        hash = hash_bytes(hash, lowered->module->data.items[i]->contents,
                          lowered->module->data.items[i]->bytes);

    if (lowered->plan->state_bytes)
        layout->state_bytes =
            (uint64_t)round_up(lowered->plan->state_bytes, INGOT_ALIGNMENT) + INGOT_ALIGNMENT;
    layout->worker_bytes = (uint64_t)lowered->plan->scratch_bytes;
    layout->scratch_arena = (uint64_t)lowered->plan->scratch_arena;
    for (int i = 1; i < lowered->plan->arena_count; i++)
        layout->later_arena_bytes[i - 1] = (uint64_t)lowered->plan->arena_bytes[i];
    layout->span_count = (uint64_t)variant->spans.count;
    return hash;
}

void lay_out_variants(Variant *variants, int count)
{
    const Compilation *last = variants[count - 1].compilation;
    Context *context = variants[0].compilation->context;
    Image weights = {0};
    IngotStamp *weights_stamp = NEW(context, IngotStamp);
    image_append(context, &weights, weights_stamp, sizeof *weights_stamp);
    image_align(&weights, INGOT_ALIGNMENT);
    image_append_segments(context, &weights, last->lowered.weights, last->lowered.weight_bytes);
    uint64_t hash = lay_out_variant(variants, &weights, context);
    for (int i = 1; i < count; i++)
        hash = hash_int(hash, (int64_t)lay_out_variant(&variants[i], &weights, context));
    if (image_align(&weights, INGOT_ALIGNMENT) == INGOT_ALIGNMENT)
        weights = (Image){0};
    *weights_stamp = stamp("INGOTWT1", hash);
    for (int i = 0; i < count; i++) {
        variants[i].weights = weights;
        variants[i].owner = variants;
        variants[i].layout.weights_stamp = *weights_stamp;
        variants[i].layout.weights_bytes = (uint64_t)weights.bytes;
    }
}

const char *weights_symbol(const Variant *variant)
{
    return format_string(variant->compilation->context, "%s_weights", variant->owner->prefix);
}
