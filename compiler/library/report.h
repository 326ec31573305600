/* What a compilation found, as JSON. Keys are only ever added. */
#ifndef INGOT_LIBRARY_REPORT_H
#define INGOT_LIBRARY_REPORT_H

#include "library/library.h"

#include <jansson.h>

/* Each function's sizes, inputs and outputs, under "entries". The context owns the result. */
json_t *report_program(const Compilation *c);

/* The same, with the targets, the memory, the kernels and the arena's buffers. */
json_t *report_library(const Library *library);

json_t *report_target(const Target *target);

/* Bytes that are not UTF-8 become question marks. NULL gives null. */
json_t *json_text(const char *text);
/* Gives the context the reference. */
json_t *json_owned(Context *context, json_t *json);
const char *json_line(Context *context, const json_t *json);
const char *json_pretty(Context *context, const json_t *json);

#endif
