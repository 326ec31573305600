/* Shows reports to people. */
#ifndef INGOT_TOOL_PRINT_H
#define INGOT_TOOL_PRINT_H

#include "library/report.h"

const char *text_at(const json_t *object, const char *key); /* empty if absent */
int64_t integer_at(const json_t *object, const char *key);
double real_at(const json_t *object, const char *key);

/* The lines that end `ingot compile`. */
void print_summary(const Library *library);
/* What measure() returned. */
void print_measurement(const json_t *measurement);

#endif
