/* A program as it was at one moment, from which copies can be made in other contexts. */
#ifndef INGOT_IR_SNAPSHOT_H
#define INGOT_IR_SNAPSHOT_H

#include "ir/text.h"

typedef struct Snapshot {
    const char *text;  /* NULL if none was taken */
    LIST(void *) data; /* of each constant */
} Snapshot;

Snapshot snapshot_of(const Program *program);

/* The copy has the same nodes in the same order. It shares the contents of constants, so it may not
 * outlive the original's context. */
Program *snapshot_copy(Context *context, const Snapshot *snapshot);

#endif
