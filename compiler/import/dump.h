/* A program after some pass, as a folder that compiles:
 *
 *   dump.json              the release that wrote it, the model's name, the pass and a hash
 *   graph.txt              the program, with every choice made so far
 *   constants.safetensors  the data of each constant, under "@N"
 *   loops.txt              after the last pass only: what the program lowers to */
#ifndef INGOT_IMPORT_DUMP_H
#define INGOT_IMPORT_DUMP_H

#include "import/import.h"

bool is_dump(Context *context, const char *path);
Model import_dump(Context *context, const char *folder);

int64_t dump_hash(const char *text);
void dump_write(const Model *model, const char *folder);

#endif
