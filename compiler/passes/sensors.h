#ifndef INGOT_PASSES_SENSORS_H
#define INGOT_PASSES_SENSORS_H

#include "pipeline/compilation.h"

/* Applies --int16-input and --uint8-input to a pure program. */
void adapt_sensor_inputs(Compilation *c);

#endif
