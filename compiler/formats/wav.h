/* Uncompressed WAV files. */
#ifndef INGOT_FORMATS_WAV_H
#define INGOT_FORMATS_WAV_H

#include "ir/dtype.h"
#include "support/files.h"

bool is_wav(Bytes file);
/* The samples as float64 [channels, frames], with full scale at 1. */
Array wav_parse(Context *context, Bytes file);

#endif
