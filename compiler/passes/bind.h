/* Applies --constant and --max. */
#ifndef INGOT_PASSES_BIND_H
#define INGOT_PASSES_BIND_H

#include "import/import.h"

/* NAME=VALUE on the command line. */
typedef struct Setting {
    const char *name, *value;
} Setting;

typedef LIST(Setting) SettingList;

typedef struct BindOptions {
    SettingList bounds, constants;
} BindOptions;

/* Before decomposition: turns bound inputs into constants, and narrows the inputs' sizes. */
void bind_inputs(Model *model, const BindOptions *options);

/* Also before it: replaces the function's size number `index` by a constant or a new symbol. */
void replace_input_size(Model *model, Function *function, int index, Size value);

/* After it: caps the sizes that are read from data. Fails on a name that matches no size. */
void bind_data_sizes(Model *model, const BindOptions *options);

#endif
