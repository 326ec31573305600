#include "ir/snapshot.h"

#include <string.h>

Snapshot snapshot_of(const Program *program)
{
    ConstantList constants;
    Snapshot snapshot = {.text = program_text_apart(program, &constants)};
    for (int i = 0; i < constants.count; i++)
        PUSH(program->context, snapshot.data, constants.items[i]->array.data);
    return snapshot;
}

static void share_data(Context *context, int64_t number, Constant *constant, void *snapshot)
{
    (void)context;
    constant->array.data = ((const Snapshot *)snapshot)->data.items[number];
}

Program *snapshot_copy(Context *context, const Snapshot *snapshot)
{
    return program_parse(context, snapshot->text, strlen(snapshot->text), share_data,
                         (void *)snapshot);
}
