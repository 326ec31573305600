/* The checked accessors of json_fields.h, over jansson. */
#include "formats/json_fields.h"

static void release_json(void *value)
{
    json_decref(value);
}

json_t *keep_json(Context *context, json_t *value)
{
    if (!value)
        fail(context, "out of memory");
    context_defer(context, release_json, value);
    return value;
}

void fail_damaged(Context *context, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *message = format_string_list(context, format, arguments);
    va_end(arguments);
    fail(context, "the file is damaged: %s", message);
}

json_t *parse_json(Context *context, const char *name, const char *text, size_t length)
{
    json_error_t error;
    json_t *value = json_loadb(text, length, JSON_DECODE_ANY, &error);
    if (!value)
        fail_damaged(context, "%s, at byte %d: %s", name, error.position, error.text);
    return keep_json(context, value);
}

static void require(Context *context, bool holds, const json_t *value, const char *what,
                    const char *type)
{
    if (!value)
        fail_damaged(context, "`%s` is missing", what);
    if (!holds)
        fail_damaged(context, "`%s` is not %s", what, type);
}

int64_t expect_int(Context *context, const json_t *value, const char *what)
{
    require(context, json_is_integer(value) || json_is_boolean(value), value, what, "an integer");
    return json_is_true(value) ? 1 : json_integer_value(value);
}

const char *expect_string(Context *context, const json_t *value, const char *what)
{
    require(context, json_is_string(value), value, what, "a string");
    return json_string_value(value);
}

json_t *expect_array(Context *context, json_t *value, const char *what)
{
    require(context, json_is_array(value), value, what, "a list");
    return value;
}

int64_t field_int(Context *context, const json_t *object, const char *key)
{
    return expect_int(context, json_object_get(object, key), key);
}

const char *field_string(Context *context, const json_t *object, const char *key)
{
    return expect_string(context, json_object_get(object, key), key);
}

json_t *field_array(Context *context, const json_t *object, const char *key)
{
    return expect_array(context, json_object_get(object, key), key);
}

json_t *field_object(Context *context, const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    require(context, json_is_object(value), value, key, "an object");
    return value;
}

json_t *expect_union(Context *context, json_t *object, const char *what, const char **tag)
{
    require(context, json_object_size(object) == 1, object, what, "an object with one key");
    void *only = json_object_iter(object);
    *tag = json_object_iter_key(only);
    return json_object_iter_value(only);
}
