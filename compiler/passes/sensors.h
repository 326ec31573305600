#ifndef INGOT_PASSES_SENSORS_H
#define INGOT_PASSES_SENSORS_H

#include "import/import.h"

typedef enum { LAYOUT_OF_FILE, LAYOUT_NCHW, LAYOUT_NHWC } ImageLayout;

typedef struct SensorOptions {
    const char *int16_input, *uint8_input; /* names of inputs that take a sensor's data */
    const char *mean, *deviation;          /* for uint8_input: numbers, separated by commas */
    const char *channel_order;
    ImageLayout layout; /* of the model's own input */
} SensorOptions;

/* Applies --int16-input and --uint8-input to a pure program. */
void adapt_sensor_inputs(Model *model, const SensorOptions *options);

#endif
