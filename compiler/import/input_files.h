/* Reads what users keep in .npy, .npz and WAV files as a function's inputs. */
#ifndef INGOT_IMPORT_INPUT_FILES_H
#define INGOT_IMPORT_INPUT_FILES_H

#include "ir/graph.h"

/* One input, in its own type. Fails if the file's shape differs in rank or in a fixed axis, or if a
 * value would change by more than a float's rounding. */
Array input_read(Context *context, const Function *function, int input, const char *path);

/* Every input from one file, or NULL if there are several and it is not a .npz file. */
Array *inputs_read(Context *context, const Function *function, const char *path);

#endif
