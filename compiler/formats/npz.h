/* NumPy's .npz format: a zip archive of .npy files. */
#ifndef INGOT_FORMATS_NPZ_H
#define INGOT_FORMATS_NPZ_H

#include "support/files.h"

typedef struct NpzArray {
    const char *name; /* as it was given to numpy.savez, or arr_0, arr_1, ... */
    Bytes npy;
} NpzArray;

typedef LIST(NpzArray) NpzArrays;

bool is_zip(Bytes file);
/* Fails if the archive is damaged or holds no array. It does not stay open. */
NpzArrays npz_read(Context *context, const char *path);

#endif
