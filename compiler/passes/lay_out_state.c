/* Decides where each tensor of the state lies in the caller's block, and the hash that stamps it.
 *
 * Users keep these blocks in files from one release to the next, so this is a stored format, and
 * tests/compatibility holds it fixed. It is decided before any pass that knows the target, and no
 * schedule may change it: a kernel that wants another order of axes reads a copy. */
#include "passes/passes.h"
#include "support/table.h"

#include <string.h>

static void find_unplaced(const Program *program, const Region *region, ValueList *found)
{
    FOR_EACH_NODE (node, region) {
        for (int i = 0; i < node->region_count; i++)
            find_unplaced(program, node->regions[i], found);
        if (node->op == OP_CONSTANT && node->attributes.constant->is_state &&
            !node->attributes.constant->is_placed)
            PUSH(program->context, *found, node->results[0]);
    }
}

static void stamp_bytes(Program *program, const void *bytes, size_t length)
{
    program->state_hash = hash_bytes(program->state_hash, bytes, length);
}

static void stamp_text(Program *program, const char *text)
{
    if (text)
        stamp_bytes(program, text, strlen(text) + 1);
}

static void place(Program *program, Constant *constant)
{
    if (constant->is_placed)
        return;
    program_place_state(program, constant);
    int64_t bytes = (int64_t)array_bytes(&constant->array);
    stamp_text(program, constant->name);
    stamp_bytes(program, &constant->state_offset, sizeof constant->state_offset);
    stamp_bytes(program, &bytes, sizeof bytes);
}

static void stamp_type(Program *program, const Value *value)
{
    int8_t row_major[MAX_RANK];
    for (int axis = 0; axis < value->shape.rank; axis++)
        row_major[axis] = (int8_t)axis;
    stamp_text(program, dtype_name(value->dtype));
    stamp_text(program, shape_text(program->context, &value->shape));
    stamp_bytes(program, row_major, (size_t)value->shape.rank);
}

void lay_out_state(Program *program)
{
    ValueList uses = {0}; /* one for each function that uses a tensor */
    for (int i = 0; i < program->functions.count; i++)
        find_unplaced(program, program->functions.items[i]->body, &uses);
    for (int i = 0; i < uses.count; i++)
        place(program, uses.items[i]->node->attributes.constant);
    for (int i = 0; i < uses.count; i++)
        stamp_type(program, uses.items[i]);
}
