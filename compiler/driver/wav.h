/* Uncompressed WAV files. */
#ifndef INGOT_DRIVER_WAV_H
#define INGOT_DRIVER_WAV_H

#include "driver/files.h"
#include "ir/dtype.h"

bool is_wav(Bytes file);
/* The samples as float64 [channels, frames], with full scale at 1. */
Array wav_parse(Context *context, Bytes file);

#endif
