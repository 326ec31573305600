/* Decides where each tensor of the state lies in the caller's block, and the hash that stamps it.
 *
 * Users keep these blocks in files from one release to the next, so this is a stored format, and
 * tests/compatibility holds it fixed. It is decided before any pass that knows the target, and no
 * schedule may change it: a kernel that wants another order of axes reads a copy. */
#include "schedule/schedule.h"
#include "support/table.h"

#include <string.h>

enum { STATE_ALIGNMENT = 64 };

static void find_unplaced(const Schedule *schedule, const Region *region, ValueList *found)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            find_unplaced(schedule, node->regions[i], found);
        if (node->op == OP_CONSTANT && node->attributes.constant->is_state &&
            !table_get_pointer(schedule->state_offsets, node->attributes.constant))
            PUSH(schedule->program->context, *found, node->results[0]);
    }
}

static void stamp_bytes(Schedule *schedule, const void *bytes, size_t length)
{
    schedule->state_hash = hash_bytes(schedule->state_hash, bytes, length);
}

static void stamp_text(Schedule *schedule, const char *text)
{
    if (text)
        stamp_bytes(schedule, text, strlen(text) + 1);
}

static void place(Schedule *schedule, const Constant *constant)
{
    Context *context = schedule->program->context;
    if (table_get_pointer(schedule->state_offsets, constant))
        return;
    Segment segment = {constant->name, schedule->state_bytes,
                       (int64_t)array_bytes(&constant->array), constant->array.data};
    PUSH(context, schedule->state, segment);
    schedule->state_bytes += round_up(segment.bytes, STATE_ALIGNMENT);
    table_set_pointer(schedule->state_offsets, constant,
                      duplicate(context, &segment.offset, 1, sizeof segment.offset));
    stamp_text(schedule, segment.name);
    stamp_bytes(schedule, &segment.offset, sizeof segment.offset);
    stamp_bytes(schedule, &segment.bytes, sizeof segment.bytes);
}

static void stamp_type(Schedule *schedule, const Value *value)
{
    int8_t row_major[MAX_RANK];
    for (int axis = 0; axis < value->shape.rank; axis++)
        row_major[axis] = (int8_t)axis;
    stamp_text(schedule, dtype_name(value->dtype));
    stamp_text(schedule, shape_text(schedule->program->context, &value->shape));
    stamp_bytes(schedule, row_major, (size_t)value->shape.rank);
}

void lay_out_state(Schedule *schedule)
{
    const Program *program = schedule->program;
    if (!schedule->state_offsets)
        schedule->state_offsets = table_new(program->context);
    ValueList uses = {0}; /* one for each function that uses a tensor */
    for (int i = 0; i < program->functions.count; i++)
        find_unplaced(schedule, program->functions.items[i]->body, &uses);
    for (int i = 0; i < uses.count; i++)
        place(schedule, uses.items[i]->node->attributes.constant);
    for (int i = 0; i < uses.count; i++)
        stamp_type(schedule, uses.items[i]);
}
