/* Reading whole files, replacing outputs atomically, and scratch folders. */
#ifndef INGOT_SUPPORT_FILES_H
#define INGOT_SUPPORT_FILES_H

#include "support/context.h"

#include <stdio.h>

typedef struct Bytes {
    const uint8_t *data;
    size_t length;
} Bytes;

/* Lives as long as the context, and is followed by a NUL. */
Bytes file_read(Context *context, const char *path);

/* Files that replace their namesakes together or not at all. */
typedef struct Outputs Outputs;

Outputs *outputs_new(Context *context);
/* A stream that `outputs` owns. Missing folders are made. Errors surface in outputs_commit(). */
FILE *outputs_open(Outputs *outputs, const char *path);
void outputs_add(Outputs *outputs, const char *path, const void *data, size_t length);
/* One of the files that are built into the compiler. */
void outputs_add_embedded(Outputs *outputs, const char *path, const char *embedded_path);
void outputs_commit(Outputs *outputs);

/* An empty folder that goes, with the files in it, when the context does or when it is removed.
 * Setting INGOT_KEEP_FILES keeps it, for a debugger or a profiler. */
char *scratch_folder(Context *context);
void scratch_folder_remove(void *path);

const char *path_join(Context *context, const char *folder, const char *name);

/* A little-endian unsigned integer of 1 to 8 bytes, at any alignment. */
uint64_t load_little(const uint8_t *at, int bytes);
void store_little(uint8_t *at, int bytes, uint64_t value);

#endif
