#include "ir/checkpoint.h"

#include <string.h>

typedef struct {
    void *place;
    const void *copy;
    size_t bytes;
} Piece;

struct Checkpoint {
    Context *context;
    LIST(Piece) pieces;
};

static void keep(Checkpoint *c, void *place, size_t bytes)
{
    if (bytes)
        PUSH(c->context, c->pieces, (Piece){place, duplicate(c->context, place, 1, bytes), bytes});
}

static void keep_region(Checkpoint *c, Region *region)
{
    keep(c, region, sizeof *region);
    keep(c, (void *)region->yields.items, (size_t)region->yields.count * sizeof(Value *));
    for (int i = 0; i < region->parameters.count; i++)
        keep(c, region->parameters.items[i], sizeof(Value));
    FOR_EACH_NODE (node, region) {
        keep(c, node, sizeof *node);
        keep(c, (void *)node->operands, (size_t)node->operand_count * sizeof(Value *));
        for (int i = 0; i < node->result_count; i++)
            keep(c, node->results[i], sizeof(Value));
        for (int i = 0; i < node->region_count; i++)
            keep_region(c, node->regions[i]);
    }
}

const Checkpoint *checkpoint_take(Program *program)
{
    Checkpoint *c = NEW(program->context, Checkpoint);
    c->context = program->context;
    keep(c, &program->stage, sizeof program->stage);
    keep(c, &program->value_count, sizeof program->value_count);
    for (int i = 0; i < program->functions.count; i++)
        keep_region(c, program->functions.items[i]->body);
    return c;
}

void checkpoint_restore(const Checkpoint *checkpoint)
{
    for (int i = 0; i < checkpoint->pieces.count; i++) {
        const Piece *piece = &checkpoint->pieces.items[i];
        memcpy(piece->place, piece->copy, piece->bytes);
    }
}
