/* Describes a program as JSON, for N.json, the Python package and `ingot inspect`. */
#include "driver/report.h"

#include <stdlib.h>
#include <string.h>

enum { REPORT_FORMAT = 1 };

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *json = json_string(text);
    if (json)
        return json;
    char *ascii = strdup(text);
    ASSERT(ascii);
    for (char *at = ascii; *at; at++)
        if (*at & 0x80)
            *at = '?';
    json = json_string(ascii);
    free(ascii);
    return json;
}

static void release_json(void *json)
{
    json_decref(json);
}

json_t *json_owned(Context *context, json_t *json)
{
    context_defer(context, release_json, json);
    return json;
}

static const char *json_format(Context *context, const json_t *json, size_t flags)
{
    char *text = json_dumps(json, flags | JSON_REAL_PRECISION(9));
    ASSERT(text);
    context_defer(context, free, text);
    return text;
}

const char *json_line(Context *context, const json_t *json)
{
    return json_format(context, json, JSON_COMPACT);
}

const char *json_pretty(Context *context, const json_t *json)
{
    return format_string(context, "%s\n", json_format(context, json, JSON_INDENT(2)));
}

static json_t *report_bound(int64_t bound)
{
    return bound == INT64_MAX || bound == INT64_MIN ? json_null() : json_integer(bound);
}

static json_t *report_port(Port port, const Value *value)
{
    static const char *const kinds[] = {[PORT_TENSOR] = "tensor",
                                        [PORT_COMPLEX] = "complex",
                                        [PORT_INT] = "int",
                                        [PORT_FLOAT] = "float",
                                        [PORT_BOOL] = "bool"};
    json_t *shape = json_array(), *largest = json_array();
    for (int axis = 0; axis < value->shape.rank; axis++) {
        Size dim = value->shape.dims[axis];
        json_array_append_new(shape, size_is_constant(dim) ? json_integer(dim->value)
                                                           : json_text(size_text(dim)));
        json_array_append_new(largest, report_bound(size_capped_range(dim).high));
    }
    return json_pack("{so ss ss so so}", "name", json_text(port.name), "kind", kinds[port.kind],
                     "type", dtype_user_name(value->dtype), "shape", shape, "largest_shape",
                     largest);
}

static json_t *report_function(const Function *function)
{
    json_t *sizes = json_array(), *inputs = json_array(), *outputs = json_array();
    for (int i = 0; i < function->symbols.count; i++) {
        const Symbol *symbol = function->symbols.items[i]->symbol;
        json_array_append_new(sizes, json_pack("{ss so so}", "name", symbol->name, "min",
                                               report_bound(symbol->range.low), "max",
                                               report_bound(symbol->range.high)));
    }
    for (int i = 0; i < function->inputs.count; i++) {
        Port port = function->inputs.items[i];
        json_t *input = report_port(port, function->body->parameters.items[i]);
        json_object_set_new(input, "position", json_integer(port.position));
        json_object_set_new(input, "written", json_boolean(port.is_written));
        json_array_append_new(inputs, input);
    }
    for (int i = 0; i < function->outputs.count; i++)
        json_array_append_new(
            outputs, report_port(function->outputs.items[i], function->body->yields.items[i]));
    return json_pack("{so so so so so}", "name", json_text(function->name), "sizes", sizes,
                     "inputs", inputs, "outputs", outputs, "structure",
                     json_text(function->structure));
}

json_t *report_program(const Compilation *c)
{
    const Program *program = c->model.program;
    json_t *entries = json_array();
    for (int i = 0; i < program->functions.count; i++)
        json_array_append_new(entries, report_function(program->functions.items[i]));
    return json_owned(c->context, json_pack("{si si so}", "format", REPORT_FORMAT, "operators",
                                            c->operator_count, "entries", entries));
}
