/* Typed access to a model file's JSON. Whatever is missing or of the wrong type is a fail() that
 * names it. Every function accepts NULL for its JSON value. */
#ifndef INGOT_FORMATS_JSON_FIELDS_H
#define INGOT_FORMATS_JSON_FIELDS_H

#include <jansson.h>

#include "support/context.h"

/* Both give a value that lives as long as the context. */
json_t *parse_json(Context *context, const char *name, const char *text, size_t length);
json_t *keep_json(Context *context, json_t *value);

NORETURN void fail_damaged(Context *context, const char *format, ...) PRINTF_LIKE(2);

int64_t expect_int(Context *context, const json_t *value, const char *what);
const char *expect_string(Context *context, const json_t *value, const char *what);
json_t *expect_array(Context *context, json_t *value, const char *what);

int64_t field_int(Context *context, const json_t *object, const char *key);
const char *field_string(Context *context, const json_t *object, const char *key);
json_t *field_array(Context *context, const json_t *object, const char *key);
json_t *field_object(Context *context, const json_t *object, const char *key);

/* The value of an object with one key, which goes to `tag`. */
json_t *expect_union(Context *context, json_t *object, const char *what, const char **tag);

#endif
