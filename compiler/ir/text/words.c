/* The spelling of each enum in the text form. */
#include "ir/text/words.h"

#include <stddef.h>

const char *const stage_words[] = {"calls", "primitive", "strided", "pure",
                                   "fused", "planned",   NULL};
const char *const port_words[] = {"tensor", "complex", "int", "float", "bool", NULL};
const char *const check_words[] = {"size_bound", "size_mismatch", "index",    "division",
                                   "path",       "assertion",     "capacity", "cancelled",
                                   "external",   "state_bound",   NULL};
const char *const format_words[] = {"contiguous", "channels_last", "pointwise", "preserve",
                                    "suggested",  "explicit",      NULL};
const char *const fft_words[] = {"forward", "inverse", "real_forward", NULL};
const char *const factor_words[] = {"qr", "eigen", "singular", NULL};
const char *const algorithm_words[] = {"undecided",     "direct", "banded", "winograd",
                                       "late_winograd", "split",  NULL};
const char *const storage_words[] = {"undecided", "inline", "band", "buffer", NULL};
const char *const space_words[] = {"nowhere", "arena", "input", "output", "state", NULL};
